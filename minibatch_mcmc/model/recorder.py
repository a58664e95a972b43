"""Collects, while a host traces a model, the arrays that describe each site."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import HostArray, Shape
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.model.traced import Site

_HOST_PACKAGES = ("numpyro.distributions.", "pyro.distributions.", "torch.distributions.")
_WRAPPERS = ("Independent", "MaskedDistribution", "ExpandedDistribution")


class SiteRecorder:
    """`outputs` is what the traced function returns; `sites` names the resulting nodes."""

    def __init__(
        self,
        as_array: Callable[[Any], HostArray],
        mask_of: Callable[[Any], HostArray],
        parameters_of: Callable[[Any], dict[str, HostArray]],
        biject_to: Callable[[Any], Any] | None,
    ) -> None:
        self._as_array, self._mask_of, self._parameters_of = as_array, mask_of, parameters_of
        self._biject_to = biject_to
        self._entries: list[tuple[str, bool, bool, str, Shape, list[str], str]] = []
        self.outputs: list[HostArray] = []

    def record(
        self,
        name: str,
        distribution: Any,
        value: HostArray,
        observed: bool,
        weight: HostArray,
        log_prob: Callable[[], HostArray],
        line: str,
    ) -> None:
        """`log_prob` is called last, since it may add derived parameters to the distribution."""
        as_array, base, weight = self._as_array, distribution, self._as_array(weight)
        while (wrapper := _class_name(base)) in _WRAPPERS:
            if wrapper == "Independent":
                weight = weight[(..., *[None] * base.reinterpreted_batch_ndims)]
            elif wrapper == "MaskedDistribution":
                weight = weight * as_array(self._mask_of(base))
            base = base.base_dist
        value = as_array(value)
        shape = np.broadcast_shapes(tuple(value.shape), tuple(distribution.shape()))
        shape = shape[: len(shape) - len(base.event_shape)]
        parameters = self._parameters_of(base)
        in_support = as_array(_in_support(base, value) if observed else True)
        free, is_discrete = value, not observed and bool(base.support.is_discrete)
        if not observed and self._biject_to:
            free = self._biject_to(distribution.support).inv(value)
        elif not observed:
            parameters = {**parameters, **_ends(base)}
        self.outputs += [log_prob(), value, weight, in_support, free]
        self.outputs += map(as_array, parameters.values())
        self._entries.append(
            (name, observed, is_discrete, _class_name(base), shape, list(parameters), line)
        )

    def sites(self, outputs: Iterable[Node]) -> list[Site]:
        nodes, sites = iter(outputs), []
        for (
            name,
            observed,
            is_discrete,
            distribution,
            shape,
            parameter_names,
            line,
        ) in self._entries:
            log_prob, value, weight, in_support, free = itertools.islice(nodes, 5)
            arrays = log_prob, value, weight, in_support, free
            parameters = dict(zip(parameter_names, nodes, strict=False))
            sites.append(
                Site(name, observed, is_discrete, distribution, shape, *arrays, parameters, line)
            )
        return sites


def plate_names(frames: Iterable[Any], distribution: Any, value: Shape) -> list[str]:
    """The names of a site's axes, if it has a plate for every batch axis."""
    names = [frame.name for frame in sorted(frames, key=lambda frame: frame.dim)]
    fits = tuple(value) == tuple(distribution.shape()) and len(names) == len(
        distribution.batch_shape
    )
    return names if fits else []


def _ends(distribution: Any) -> dict[str, HostArray]:
    """Of a support that is an interval, of integers or of reals."""
    support = distribution.support
    if type(support).__name__ == "_Boolean":
        return {"lowest": 0, "highest": 1}
    if (
        distribution.event_shape
        or not hasattr(support, "lower_bound")
        or not hasattr(support, "upper_bound")
    ):
        return {}
    return {"lowest": support.lower_bound, "highest": support.upper_bound}


def _in_support(distribution: Any, value: HostArray) -> HostArray:
    """A user's class need not state its support."""
    try:
        return distribution.support.check(value)
    except AttributeError, NotImplementedError, ValueError:
        return True


def _class_name(distribution: Any) -> str:
    """A user's class keeps its module, so it is never taken for a built-in one of that name."""
    kind = type(distribution)
    is_builtin = kind.__module__.startswith(_HOST_PACKAGES)
    return kind.__name__ if is_builtin else f"{kind.__module__}.{kind.__name__}"
