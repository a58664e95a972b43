"""A model and its data, described in the same way for both hosts."""

import contextlib
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray, HostFunction, Shape
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.layers import has_hidden_layer
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.operations import Basic, Opaque, is_view
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.model.stream import Stream
from minibatch_mcmc.numerics.chunks import digest

_BySite = dict[str, HostArray]
# Latents by site -> each site's terms, and the latents in their supports
AsWritten = Callable[[_BySite], tuple[_BySite, _BySite]]
# (latents, weights by site or None) -> each site's terms, and the gradient of their weighted sum
HostRun = Callable[[Array, Mapping[str, Array] | None], tuple[dict[str, Array], Array | None]]
# The most numbers that a run on all rows may hold: in arrays that depend on the latents, in all
# computed arrays, and in those if the data are on disk.
_MOST_VARYING, _MOST_COMPUTED, _MOST_FROM_DISK = 2**27, 2**29, 2**25
_REACHES = (1.0, -1.0, 10.0, -10.0)


@dataclass(frozen=True, eq=False)
class Site:
    """One term of the log joint. `log_prob` includes the weight and a latent's Jacobian."""

    name: str
    observed: bool
    is_discrete: bool
    distribution: str  # the class's name, with its module if it is not the host's own
    shape: Shape  # of the independent draws from that class; `log_prob` may sum trailing axes
    log_prob: Node
    value: Node
    weight: Node
    in_support: Node
    unconstrained: Node  # of a latent, computed back from `value`
    parameters: Mapping[str, Node]
    line: str = ""  # of the user's model

    @property
    def observations(self) -> int:
        """Its rows, also where it sums them itself."""
        return self.rows if self.rows > 1 else max(self.log_prob.width, 1)

    @property
    def rows(self) -> int:
        return math.prod(self.shape)

    @property
    def nodes(self) -> list[Node]:
        arrays = self.log_prob, self.value, self.weight, self.in_support, self.unconstrained
        return [*arrays, *self.parameters.values()]


@dataclass(frozen=True)
class TracedModel:
    """The log joint as a graph over `latent`, the flat vector of unconstrained latents."""

    engine: Engine
    layout: Layout
    latent: Node
    sites: list[Site]
    dtype: np.dtype[np.floating]
    program: str  # the host's text of the trace
    parts: list[Node]  # the slices of `latent`, in the layout's order
    as_written: AsWritten  # the user's model under the host's own handlers, on host arrays
    host_run: HostRun  # the same on NumPy arrays
    key: Node | None = None  # the source of the model's random numbers
    untraceable: str = ""  # why the graph cannot stand in for the model, if it cannot
    is_raw: bool = False  # `latent` holds the latents as they are, discrete ones included
    stream: Stream | None = None

    def terms(self, sites: Sequence[Site], theta: Array) -> list[Array]:
        """These sites' terms on all rows, in the model's own precision."""
        if not self.untraceable:
            return self.engine.run([site.log_prob for site in sites], theta)
        terms = self.host_run(theta, None)[0]
        return [terms[site.name] for site in sites]

    def site_of(self, node: Node) -> Site:
        """The first that needs it, or else the last."""
        return next((x for x in self.sites if node in ancestors([x.log_prob])), self.sites[-1])

    def log_density(self, sites: Sequence[Site]) -> HostFunction:
        """The sum of these sites' terms as a function of the latents, on host arrays."""
        is_unchecked = len(sites) == len(self.sites) and not self.fits_in_memory
        if self.untraceable or is_unchecked:
            return lambda theta: sum(
                x.sum() for x in self.as_written(self.layout.split(theta))[0].values()
            )
        terms, xp = self.engine.function(self.latent, [s.log_prob for s in sites]), self.engine.xp

        def total(theta: HostArray) -> HostArray:
            first, *rest = map(xp.sum, terms(theta))
            return sum(rest, first)

        return total

    def constrained(self) -> tuple[Layout, HostFunction]:
        """The latents in their supports, as one flat vector."""
        layout = Layout({site.name: site.value.shape for site in self.sites if not site.observed})
        by_site, xp = self.constrained_sites(), self.engine.xp
        return layout, lambda theta: layout.join(xp, by_site(theta))

    def constrained_sites(self) -> Callable[[HostArray], dict[str, HostArray]]:
        """The same by site."""
        if self.untraceable:
            return lambda theta: self.as_written(self.layout.split(theta))[1]
        values = {site.name: site.value for site in self.sites if not site.observed}
        parts = self.engine.function(self.latent, list(values.values()))
        return lambda theta: dict(zip(values, parts(theta), strict=True))

    def unconstrain(self, draw: Mapping[str, Array]) -> Array:
        """The inverse, for one draw."""
        sites = {site.name: site for site in self.sites if not site.observed}
        if lost := sorted(set(sites) - set(draw)):
            raise ValueError(f"The draws of {lost} were not kept.")
        known = {site.value: self.engine.to_host(draw[name]) for name, site in sites.items()}
        values = evaluate([site.unconstrained for site in sites.values()], known)
        return self.flatten(dict(zip(sites, values, strict=True)))

    def flatten(self, values: Mapping[str, HostArray]) -> Array:
        """Starting values by site, as one vector."""
        self.layout.check(values)
        parts = [self.engine.to_numpy(values[name]).ravel() for name in self.layout.shapes]
        return np.concatenate(parts, dtype=np.float64)

    def constants(self, nodes: Iterable[Node]) -> list[Array]:
        """The arrays that enter the computation of `nodes` from outside."""
        return [
            self.engine.constant(node) for node in ancestors(nodes) if node.op is Basic.CONSTANT
        ]

    @cached_property
    def fits_in_memory(self) -> bool:
        """Whether a run on all rows, with its gradient, is small enough to be made as a check."""
        nodes = ancestors(site.log_prob for site in self.sites)
        made = [x for x in nodes if x.inputs and not is_view(x.op)]
        most = _MOST_FROM_DISK if self.engine.on_disk else _MOST_COMPUTED
        varying = sum(node.size for node in made if node.varies)
        return varying <= _MOST_VARYING and sum(node.size for node in made) <= most

    @property
    def is_random(self) -> bool:
        return any(site.log_prob.random for site in self.sites)

    @cached_property
    def is_network(self) -> bool:
        return any(has_hidden_layer(site.log_prob) for site in self.sites if site.observed)

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes with all that a plan may read: sites, supports, weights, operations and data."""
        nodes = ancestors(node for site in self.sites for node in site.nodes)
        arrays = [self.engine.constant(node) for node in nodes if node.op is Basic.CONSTANT]
        arrays += [array for node in nodes for array in self.engine.hidden_constants(node)]
        if self.untraceable or any(isinstance(x.op, Opaque) and x.op.calls_python for x in nodes):
            arrays += self._hidden_terms()
        sites = [(s.name, s.observed, s.distribution, s.shape, *s.parameters) for s in self.sites]
        text = repr((self.program, sites, self.layout.shapes, self.dtype))
        text = re.sub("0x[0-9a-f]+", "", text)  # addresses differ between processes
        return hashlib.sha256("".join([text, *map(digest, arrays)]).encode()).digest()

    def _hidden_terms(self) -> list[Array]:
        """What the graph does not show of a model, its results may: near zero and far from it."""
        found: list[Array] = []
        points = np.random.default_rng(0).random((len(_REACHES), self.layout.size))
        for reach, point in zip(_REACHES, points, strict=True):
            point = np.round(point) if self.is_raw else reach * point
            with contextlib.suppress(*SHAPE_ERRORS):
                found += self.host_run(point.astype(self.dtype), None)[0].values()
        return found
