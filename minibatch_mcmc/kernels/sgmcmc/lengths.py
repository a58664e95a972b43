"""Refuse a model that would take a batch's or a shard's length for that of all the data.

`len(y)` is a Python number, which leaves no mark in a graph. So the model is read twice, on a few
rows and on many copies of them: only the number of per-row terms may change.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.model.arguments import Call, replaced
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.numerics.arrays import is_near
from minibatch_mcmc.targets.rows.target import Target
from minibatch_mcmc.targets.rows.terms import Terms

FEW_ROWS = 37  # any few would do, but a stored run knows its loader by the first so many
_WIDEST = 2**22  # numbers in one array of the longer reading, unless two copies need more
_TOLERANCE = 1e-4  # of an array's largest value, since longer products round differently


def check_length_is_unused(target: Target, bind: Callable[[Call], BoundModel], call: Call) -> None:
    """`call` holds the rows that `target` was traced on. With all the rows there, any use is right."""
    stream, shards = target.model.stream, target.runtime.processes.size
    if not stream and shards == 1:
        return
    part = "batch" if stream else "shard"
    for site in target.model.sites:
        if site.log_prob.streamed and site not in target.terms.row_sites:
            raise InvalidModel(
                f"Site '{site.name}' is computed from the rows of one batch. Compute that value "
                "from all the data beforehand."
            )
    try:
        few = bind(_with_rows(call, target, FEW_ROWS))
        width = max(site.log_prob.extent for site in few.traced.sites)
        rows = FEW_ROWS * max(min(-(-target.rows * shards // FEW_ROWS), _WIDEST // width), 2)
        many = bind(_with_rows(call, target, rows))
    except (KeyError, *SHAPE_ERRORS):
        return  # the model holds some of its rows itself, so they cannot be cut
    if summaries := _summaries(few):
        if stream:
            fewer = bind(_with_rows(call, target, FEW_ROWS, distinct=2))
            _check_summaries(summaries, _summaries(fewer))
        few, many = few.given(summaries), many.given(summaries)
    if not _agree(few, many, rows):
        raise InvalidModel(
            "The model uses the number of its rows, as in `len(y)` or a mean, other than as a "
            f"plate's size, and would get that of one {part}. Pass the number of all rows as an "
            "argument of its own."
        )


def _summaries(model: BoundModel) -> dict[str, Array]:
    """What a zoo model takes from its rows, and keeps as latents with no freedom."""
    traced = model.traced
    if not (names := traced.layout.empty):
        return {}
    theta = model.runtime.arrays.place(np.zeros(traced.layout.size, traced.dtype))
    latents = traced.constrained_sites()(theta)
    return {name: traced.engine.to_numpy(latents[name]) for name in names}


def _check_summaries(first: dict[str, Array], second: dict[str, Array]) -> None:
    """Rough units only shift the priors, but a process is blind outside its points or its box."""
    for name, value in first.items():
        if not name.endswith("_units") and not is_near(value, second[name], _TOLERANCE):
            raise InvalidModel(
                f"The model would take '{name}' from one batch. Give it `basis` or `inducing`, "
                "and `standardise=(X, y)` with rows that cover the range of the data."
            )


def _agree(few: BoundModel, many: BoundModel, rows: int) -> bool:
    traced = few.traced
    theta = traced.layout.near_zero().astype(traced.dtype)
    if many.traced.layout != few.traced.layout:
        return False
    first, second = _values(few, FEW_ROWS, theta), _values(many, rows, theta)
    return len(first) == len(second) and all(
        is_near(x, other, _TOLERANCE) for x, other in zip(first, second, strict=True)
    )


def _with_rows(call: Call, target: Target, rows: int, distinct: int = FEW_ROWS) -> Any:
    """Copies of the first few rows. A number that counts the rows is changed with them."""
    stream, length = target.model.stream, target.terms.rows
    copies = np.arange(rows) % min(distinct, length)

    def resized(value: Any) -> Any:
        if length in (shape := tuple(getattr(value, "shape", ()))):
            return value[(*[slice(None)] * shape.index(length), copies)]
        return rows if isinstance(value, int) and value == length else value

    if stream:  # no other argument holds rows
        return (*map(resized, stream.example), *call[0][len(stream.example) :]), call[1]
    return replaced(call, resized)


def _values(model: BoundModel, rows: int, theta: Array) -> list[Array]:
    """The latents, the terms that they change, and the first few rows' terms."""
    traced, runtime = model.traced, model.runtime
    terms, to_numpy = Terms(traced, runtime, rows), traced.engine.to_numpy

    def whole(theta: Array) -> list[Array]:
        parts = terms.parts(runtime.arrays.place(theta))
        pairs = runtime.random.seeded(lambda: terms.whole(parts, runtime.random.key(0), True))
        return [factor * to_numpy(x) for factor, x in pairs]

    pairs = zip(whole(theta), whole(theta / 2), strict=True)
    values = [x for x, other in pairs if not np.array_equal(x, other, equal_nan=True)]
    values += map(to_numpy, traced.constrained_sites()(runtime.arrays.place(theta)).values())
    values += [np.asarray(factor) for factor, node in terms.per_row if node.latent]
    nodes = [node for _, node in terms.per_row if node.latent and not node.random]
    each = traced.engine.run(nodes, theta) if nodes else []
    return values + [
        x.take(range(FEW_ROWS), terms.axes[n]) for x, n in zip(each, nodes, strict=True)
    ]
