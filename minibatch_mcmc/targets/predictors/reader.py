"""How a family reads an observed site."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.scalars import log, softplus
from minibatch_mcmc.model.traced import Site
from minibatch_mcmc.targets.predictors.affine import Affine
from minibatch_mcmc.targets.predictors.linearize import Linearizer


class Linked(NamedTuple):
    """An argument that is a smooth function of a predictor."""

    predictor: Affine
    function: Callable[[Any], Any]


class RowDensity:
    """A site's log density per row: `density(*arguments)`, with any link applied."""

    def __init__(self, density: Callable[..., Any], *arguments: Array | Affine | Linked) -> None:
        self._density, self.arguments = density, arguments

    def __call__(self, *values: Any) -> Any:
        pairs = zip(self.arguments, values, strict=True)
        return self._density(*(x.function(v) if isinstance(x, Linked) else v for x, v in pairs))


class SiteReader:
    """Gives a site's parameters as data or as predictors, or raises `CannotMinibatch`."""

    def __init__(self, engine: Engine, linearizer: Linearizer, site: Site) -> None:
        self._engine, self._linearizer, self._site = engine, linearizer, site
        self.weight = self._constant(site.weight, "weight or mask")
        y = self._constant(site.value, "observed value")
        # A masked row may hold anything, so it borrows a value that is in the support.
        counts = np.broadcast_to(self.weight != 0, site.shape)
        self.y = y if self.weight.all() else np.where(counts, y, _first(y, counts))

    def has(self, name: str) -> bool:
        return name in self._site.parameters

    def data(self, name: str) -> Array:
        return self._constant(self._site.parameters[name], name)

    def linear(self, name: str, link: str = "identity") -> Affine:
        """`link(parameter)`, one number per row."""
        if not self.has(name):
            raise CannotMinibatch(f"it has no `{name}`")
        return self._linearizer.affine(self._site.parameters[name], link).broadcast(
            self._site.shape
        )

    def vector(self, name: str) -> Affine:
        """A parameter with one vector per row."""
        return self._per_row(self._linearizer.affine(self._site.parameters[name]))

    def logits(self) -> Affine:
        """The log odds, whether the model gave `logits` or `probs`."""
        return self.linear("logits") if self.has("logits") else self.linear("probs", "logit")

    def log_positive(self, name: str) -> Affine | Linked:
        """The log of a parameter that is the exponential or softplus of a predictor, or is one."""
        for link, function in (("inverse_softplus", _log_softplus), ("identity", log)):
            with contextlib.suppress(CannotMinibatch):
                return self.linear(name, "log")
            with contextlib.suppress(CannotMinibatch):
                return Linked(self.linear(name, link), function)
        return self.linear(name, "log")

    def class_logits(self) -> list[Affine]:
        """Each class's log probability, up to a shift common to the classes."""
        name, link = ("logits", "identity") if self.has("logits") else ("probs", "log")
        node = self._site.parameters[name]
        logits = self._per_row(self._linearizer.affine_up_to_shift(node, link))
        return [logits.pick(k) for k in range(logits.shape[-1])]

    def _per_row(self, vectors: Affine) -> Affine:
        return vectors.broadcast((*self._site.shape, vectors.shape[-1]))

    def _constant(self, node: Node, what: str) -> Array:
        if node.latent:
            raise CannotMinibatch(f"its {what} depends on the latents")
        return self._engine.constant(node)


def _log_softplus(x: Any) -> Any:
    return log(softplus(x))


def _first(values: Array, where: Array) -> Array:
    return np.asarray(np.broadcast_to(values, where.shape).flat[np.argmax(where)])
