"""Describe a NumPyro model to the core, without running it on the data."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import compute_log_probs
from numpyro.primitives import Message, Messenger

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.data.mapped import is_on_disk
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.model.arguments import named_arrays
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.model.recorder import SiteRecorder, plate_names
from minibatch_mcmc.model.traced import AsWritten, HostRun, Site, TracedModel
from minibatch_mcmc.model.validation import check_has_latents, check_observed_shape
from minibatch_mcmc.targets.rows.target import FEWEST_ROWS
from numpyro_ext import host_internals
from numpyro_ext.tracing.engine import JaxEngine
from numpyro_ext.tracing.full_model import (
    Model,
    free_shape,
    is_latent,
    is_observed,
    prototype_trace,
)
from numpyro_ext.tracing.jaxpr_graph import has_own_rule, trace_graph

_FIXED_SITES = ("param", "mutable")
RUN_ONCE = {"xla_backend_optimization_level": 0}  # compiles in under half the time


class Outline(NamedTuple):
    """What is known of a model from its shapes alone."""

    layout: Layout
    fixed: dict[str, Any]  # `param` and `mutable` sites, frozen as the host's own kernels do
    rows: int
    lengths: frozenset[int]  # of the observed sites' axes that could hold rows
    plates: dict[str, list[str]]  # of each site that has a plate for every batch axis
    is_raw: bool  # latents are not transformed, and may be discrete
    integers: frozenset[str]  # the discrete latents

    def typed(self, values: dict[str, HostArray]) -> dict[str, HostArray]:
        return {k: x.astype(int if k in self.integers else float) for k, x in values.items()}

    def freeze(self, model: Model) -> Model:
        """`model` with its parameters fixed and a key for whatever else asks for one."""
        return handlers.seed(handlers.substitute(model, data=self.fixed), 0)


class _ShapeCheck(Messenger):
    def postprocess_message(self, msg: Message) -> None:
        if is_observed(msg):
            shape = jnp.shape(msg["value"])
            plates = [frame.size for frame in msg["cond_indep_stack"]]
            batch = shape[: len(shape) - msg["fn"].event_dim]
            check_observed_shape(msg["name"], msg["fn"].batch_shape, batch, plates)


def outline_model(model: Model, args: Any, kwargs: Any, raw: bool) -> Outline:
    sites: dict[str, Message] = {}

    def fixed_values() -> dict[str, Any]:
        sites.update(prototype_trace(_ShapeCheck(model), args, kwargs, raw))
        return {name: site["value"] for name, site in sites.items() if site["type"] in _FIXED_SITES}

    traced = jax.jit(fixed_values).trace()
    shapes = {name: free_shape(site, raw) for name, site in sites.items() if is_latent(site)}
    check_has_latents(shapes)
    plates = {
        name: names
        for name, site in sites.items()
        if site["type"] == "sample"
        and (names := plate_names(site["cond_indep_stack"], site["fn"], jnp.shape(site["value"])))
    }
    observed = [jnp.shape(site["value"]) for site in sites.values() if is_observed(site)]
    return Outline(
        Layout(shapes),
        traced.lower().compile()() if jax.tree.leaves(traced.out_info) else traced.out_info,
        sum(map(math.prod, observed)),
        frozenset(n for shape in observed for n in shape if n >= FEWEST_ROWS),
        plates,
        raw,
        frozenset(name for name in shapes if sites[name]["fn"].support.is_discrete),
    )


def trace_model(model: Model, outline: Outline, args: Any, kwargs: Any) -> TracedModel:
    recorder = SiteRecorder(
        jnp.asarray, host_internals.mask_of, _parameters_of, None if outline.is_raw else biject_to
    )

    def at(parts: dict[str, HostArray], key: HostArray) -> Model:
        fixed = handlers.seed(handlers.substitute(model, data=outline.fixed), key)
        if outline.is_raw:
            return handlers.substitute(fixed, data=outline.typed(parts))
        return host_internals.unconstrained(fixed, parts)

    def as_written(parts: dict[str, HostArray]) -> Any:
        parts = jax.tree.map(jnp.asarray, parts)
        terms, sites = compute_log_probs(at(parts, 0), args, kwargs, {}, sum_log_prob=False)
        return terms, {name: sites[name]["value"] for name in parts}

    def describe(theta: HostArray, key: HostArray) -> list[HostArray]:
        parts = outline.layout.split(theta)
        placed = at(parts, key)
        for name, site in handlers.trace(placed).get_trace(*args, **kwargs).items():
            if site["type"] == "sample":
                weight = 1.0 if site["scale"] is None else site["scale"]
                log_prob = functools.partial(_log_prob, site, weight)
                recorder.record(
                    name,
                    site["fn"],
                    site["value"],
                    site["is_observed"],
                    weight,
                    log_prob,
                    site.get("line", ""),
                )
        return [*parts.values(), *recorder.outputs]

    def keeps_derivative(equation: Any) -> bool:
        """A large array's formula may have to be read, so a rule that adds nothing is left out."""
        shape = equation.outvars[0].aval.shape
        is_small = math.prod(shape) < JaxEngine.fold_above and outline.lengths.isdisjoint(shape)
        return not outline.is_raw and (is_small or has_own_rule(equation))

    dtype = np.dtype(jnp.result_type(float))
    latent = Node(Basic.LATENT, (outline.layout.size,))
    key, example = (
        Node(Basic.RANDOM, ()),
        jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32")),
    )
    inputs = [(latent, np.zeros(latent.shape, dtype)), (key, example)]
    outputs, program = trace_graph(describe, inputs, keeps_derivative)
    count = len(outline.layout.shapes)
    sites = recorder.sites(outputs[count:])
    return TracedModel(
        JaxEngine(is_on_disk(named_arrays(model, args, kwargs).values())),
        outline.layout,
        latent,
        sites,
        dtype,
        program,
        outputs[:count],
        as_written,
        _host_run(as_written, outline.layout, sites, dtype, outline.is_raw),
        key,
        is_raw=outline.is_raw,
    )


def _host_run(
    as_written: AsWritten, layout: Layout, sites: list[Site], dtype: Any, is_raw: bool
) -> HostRun:
    """One program serves with weights and without, since compiling takes longer than running."""

    def total(theta: HostArray, weights: dict[str, HostArray]) -> Any:
        terms = as_written(layout.split(theta))[0]
        return sum(jnp.sum(terms[name] * x) for name, x in weights.items()), terms

    @functools.cache
    def program() -> Any:
        weights = {site.name: jax.ShapeDtypeStruct(site.log_prob.shape, dtype) for site in sites}
        function = total if is_raw else jax.grad(total, has_aux=True)
        jaxpr, like = jax.make_jaxpr(function, return_shape=True)(np.zeros(layout.size), weights)
        # Data go in as arguments: closed over, they would be copied into the program.
        flat = jax.jit(functools.partial(jax.core.eval_jaxpr, jaxpr), compiler_options=RUN_ONCE)
        return functools.partial(flat, jaxpr.consts), jax.tree.structure(like)

    def run(theta: Array, weights: Mapping[str, Array] | None) -> Any:
        given = weights or {site.name: np.zeros(site.log_prob.shape, dtype) for site in sites}
        with host_internals.outside_transformations():
            flat, structure = program()
            results = flat(theta.astype(dtype), *(given[name] for name in sorted(given)))
        gradient, terms = jax.tree.unflatten(structure, map(np.asarray, results))
        return terms, gradient if weights else None

    return run


def has_traced_data(model: TracedModel) -> bool:
    """True when the whole run is inside `jit` or `vmap`, where the data have no values."""
    nodes = ancestors(site.log_prob for site in model.sites)
    return any(isinstance(node.value, jax.core.Tracer) for node in nodes)


def _log_prob(site: Message, weight: HostArray) -> HostArray:
    log_prob = site["fn"].log_prob(site["value"])
    return log_prob if site["scale"] is None else weight * log_prob


def _parameters_of(distribution: Any) -> dict[str, HostArray]:
    """Only what was given: asking for `logits` would derive it from `probs`, with a clamp."""
    given = vars(distribution)
    names = [*distribution.arg_constraints, "rate"]
    return {name: given[name] for name in names if isinstance(given.get(name), _ARRAYS)}


_ARRAYS = (jax.Array, np.ndarray, np.generic, int, float)
