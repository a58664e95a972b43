"""Errors for models and data that cannot be sampled, raised before any sampling."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.model.traced import Site, TracedModel
from minibatch_mcmc.numerics.chunks import parts

_PROBE = 0.01, 0.1  # latents too small to overflow a predictor; zero would hide an infinity's sign


class InvalidModel(ValueError):
    """The model or its data cannot be sampled."""


@contextlib.contextmanager
def explaining_shapes(arguments: Mapping[str, HostArray]) -> Iterator[None]:
    """Adds the arguments' names and lengths to a shape error from deep inside the host."""
    try:
        yield
    except InvalidModel:
        raise
    except SHAPE_ERRORS as error:
        lengths = {name: array.shape[0] for name, array in arguments.items()}
        for name, length in lengths.items():
            if length == 0:
                raise InvalidModel(f"The argument `{name}` is empty.") from error
        if sum(str(length) in str(error) for length in set(lengths.values())) < 2:
            raise
        listed = ", ".join(f"`{name}` has {length} rows" for name, length in lengths.items())
        raise InvalidModel(f"The data's lengths do not match: {listed}. ({error})") from error


def check_model(model: Any, potential_fn: Any) -> None:
    if (model is None) == (potential_fn is None) or not callable(model or potential_fn):
        raise TypeError("The kernel needs one function: a model, or else a `potential_fn`.")


def require_start(start: Any) -> dict[str, HostArray]:
    if not isinstance(start, Mapping):
        raise ValueError("A `potential_fn` needs starting values, as a dict of arrays by name.")
    return dict(start)


def check_latent(name: str, is_discrete: bool) -> None:
    if is_discrete:
        raise InvalidModel(
            f"The latent site '{name}' is discrete, and this kernel moves only continuous latents. "
            "Sum it out (for instance with MixtureSameFamily), or use NUTS, which can enumerate it."
        )


def check_has_latents(names: Collection[str]) -> None:
    if not names:
        raise InvalidModel("The model has no latent site to sample.")


def no_finite_start() -> InvalidModel:
    return InvalidModel(
        "The log density or its gradient is not finite at any starting point that was tried. "
        "Check the model for invalid parameters and the data for NaN, also in masked rows."
    )


def streams_refused(what: str) -> InvalidModel:
    return InvalidModel(
        f"{what} cannot be used with a `DataLoader`, which gives only its own next batch. Pass the "
        "data as tensors, or as `numpy.memmap`s if they are large."
    )


def check_observed_shape(name: str, batch: Shape, value: Shape, plates: Sequence[int]) -> None:
    """Compare a distribution's batch shape with its value's, before they are broadcast."""
    try:
        shape = np.broadcast_shapes(batch, value)
    except ValueError:
        raise InvalidModel(
            f"At site '{name}' the lengths do not match: the distribution has shape {batch} "
            f"and the observed value has shape {value}."
        ) from None
    if 0 in shape:
        raise InvalidModel(f"The observed site '{name}' is empty.")
    for length in set(value) - {1}:
        if shape.count(length) > max(value.count(length), plates.count(length)):
            raise InvalidModel(
                f"At site '{name}' a distribution of shape {batch} meets an observed value of "
                f"shape {value}, which pairs every row with every other. Squeeze the extra axis."
            )


def check_support(name: str, distribution: str, value: Array, in_support: Array) -> None:
    """`in_support` has the leading axes of `value`, and is true for masked rows."""
    if not in_support.all():
        where = _first(~in_support)
        found = value[where[-value.ndim :]] if in_support.shape[-1:] == value.shape[-1:] else None
        raise InvalidModel(
            f"At site '{name}', {_row(where)} is {'' if found is None else f'{found}, '}"
            f"outside the support of {distribution}."
        )


def check_data(model: TracedModel, arguments: Mapping[str, HostArray]) -> None:
    """Refuse data that are not finite or not in the support, unless masked or never used."""
    engine = model.engine
    for site in model.sites:
        if site.observed and not site.log_prob.random:
            _check_finite(model, site, arguments)
            if not (site.in_support.varies or site.weight.varies):
                in_support = engine.constant(site.in_support)
                if not in_support.all():
                    in_support = in_support | (engine.constant(site.weight) == 0)
                    value = engine.constant(site.value)
                    check_support(site.name, site.distribution, value, in_support)
    for site in model.sites:
        try:
            check_lookups(engine, site.name, [site.log_prob])
        except InvalidModel:
            if (
                site.weight.varies or engine.constant(site.weight).all()
            ):  # else the row may be masked
                raise


def check_lookups(engine: Engine, site: str, nodes: Sequence[Node]) -> None:
    for row, index, length in filter(None, map(engine.bad_index, ancestors(nodes))):
        raise InvalidModel(
            f"At site '{site}', row {row} takes entry {index} of an array with {length} "
            "entries. Check the lengths of the data, and that group numbers start at 0."
        )


def check_not_random(model: TracedModel) -> None:
    if model.stream:
        raise streams_refused("An exact kernel")
    for site in model.sites:
        if site.log_prob.random:
            raise InvalidModel(
                f"The log density of site '{site.name}' draws random numbers (dropout, or a "
                "simulation), so an exact kernel has no fixed target. Pass the randomness in as "
                "data, or use a stochastic-gradient kernel."
            )


def _check_finite(model: TracedModel, site: Site, arguments: Mapping[str, HostArray]) -> None:
    suspects = [
        array
        for array in model.constants([site.log_prob])
        if array.ndim
        and array.dtype.kind == "f"
        and not all(np.isfinite(part).all() for part in parts(array, "Checking the data"))
    ]
    if not suspects:
        return
    # Models use NaN and infinity on purpose too, so judge by the effect. An infinite covariate
    # harms its row for one sign of the coefficient only.
    probe = np.random.default_rng(0).uniform(*_PROBE, model.layout.size)
    terms = [model.engine.run([site.log_prob], sign * probe)[0] for sign in (1, -1)]
    harmed = np.atleast_1d(~np.isfinite(terms).all(0))
    for array in suspects:
        bad = ~np.isfinite(array)
        if array.shape[0] == harmed.shape[0]:
            bad[~harmed.reshape(len(harmed), -1).any(1)] = False
        if bad.any() and harmed.any():
            where = _first(bad)
            raise InvalidModel(
                f"{_source(model, array, arguments)} has the value {array[where]} at "
                f"{_row(where)}, which site '{site.name}' reads. Drop, fill or mask that row."
            )


def _source(model: TracedModel, array: Array, arguments: Mapping[str, HostArray]) -> str:
    for name, argument in arguments.items():
        if tuple(argument.shape) == array.shape:
            values = model.engine.to_numpy(argument).astype(array.dtype)
            if np.array_equal(values, array, equal_nan=True):
                return f"The argument `{name}`"
    return f"An array of shape {array.shape}"


def _first(flags: Array) -> Shape:
    return tuple(int(at) for at in np.unravel_index(np.argmax(flags), flags.shape))


def _row(where: Shape) -> str:
    if len(where) > 1:
        return f"row {where[0]} (index {where})"
    return f"row {where[0]}" if where else "the value"
