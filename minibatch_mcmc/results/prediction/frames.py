"""Match a data frame's columns, and a column's categories, to those of the training data by name."""

from typing import Any

import numpy as np

from minibatch_mcmc.model.arguments import Call, named_arrays, replaced
from minibatch_mcmc.model.bound import BoundModel


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def matched_call(model: BoundModel, call: Call) -> Call:
    """A model may read its columns by position, so another order would predict nonsense."""
    trained, new = (named_arrays(model.function, *x) for x in (model.call, call))
    matches = {id(x): matched(model, name, x, trained.get(name)) for name, x in new.items()}
    return replaced(call, lambda x: matches.get(id(x), x))


def matched(model: BoundModel, name: str, new: Any, trained: Any) -> Any:
    """`new` with the columns of `trained`, in their order. That of the observations may be absent."""
    if not (is_frame(new) and is_frame(trained)):
        return _recoded(f"`{name}`", new, trained)
    given, wanted = list(new.columns), list(trained.columns)
    if given != wanted:
        absent = [x for x in wanted if x not in given and not _is_observed(model, trained[x])]
        if absent:
            raise ValueError(
                f"`{name}` lacks the training data's columns {absent}. Its columns are {given}."
            )
        if repeated := [x for x in wanted if max(given.count(x), wanted.count(x)) > 1]:
            raise ValueError(
                f"The columns of `{name}` differ from the training data's, and cannot be matched "
                f"by name, since {repeated[0]!r} is repeated."
            )
        new = new[[x for x in wanted if x in given]]
    for column in list(new.columns):
        values = new[column]
        recoded = _recoded(f"The column {column!r} of `{name}`", values, trained[column])
        if recoded is not values:
            new = new.copy()
            new[column] = recoded
    return new


def _recoded(what: str, new: Any, trained: Any) -> Any:
    """pandas numbers the categories that it finds, so those of new data may have other codes."""
    known = getattr(getattr(trained, "dtype", None), "categories", None)
    found = getattr(getattr(new, "dtype", None), "categories", None)
    if known is None or found is None or known.equals(found):
        return new
    if unseen := [x for x in new.dropna().unique() if x not in known]:
        raise ValueError(f"{what} has the categories {unseen}, which the training data lack.")
    return getattr(new, "cat", new).set_categories(known)


def _is_observed(model: BoundModel, column: Any) -> bool:
    values, traced = np.asarray(column), model.traced
    observed = [site.value for site in traced.sites if site.observed and not site.value.varies]
    return values.dtype.kind in "biuf" and any(
        np.allclose(traced.engine.constant(node), values, 1e-6, 0, equal_nan=True)
        for node in observed
        if node.shape == values.shape
    )
