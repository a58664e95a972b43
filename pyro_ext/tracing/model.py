"""Describe a Pyro model to the core, from one run."""

import contextlib
import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from torch.distributions.utils import lazy_property

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.data.mapped import is_on_disk
from minibatch_mcmc.errors import SHAPE_ERRORS, CannotMinibatch
from minibatch_mcmc.graph.nodes import Node, ancestors
from minibatch_mcmc.graph.operations import Basic, Move, Streamed
from minibatch_mcmc.model.arguments import Call, named_arrays, replaced
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.layout import Layout
from minibatch_mcmc.model.recorder import SiteRecorder, plate_names
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import check_has_latents, check_observed_shape, check_support
from minibatch_mcmc.model.verification import verify_graph
from minibatch_mcmc.numerics.chunks import digest
from pyro_ext import host_internals
from pyro_ext.tracing.aten_ops import kind_of
from pyro_ext.tracing.capture import Capture, TensorLists
from pyro_ext.tracing.engine import TorchEngine
from pyro_ext.tracing.full_model import (
    FullModel,
    Sites,
    device_of,
    log_prob,
    placed_sites,
    sites_at,
)
from pyro_ext.tracing.loader import LoaderStream, opened
from pyro_ext.tracing.lost_gradients import with_lost_gradients
from pyro_ext.tracing.supports import bijection

# Beyond both sizes, latents are traced without values: activations for all rows might not fit.
_MANY_LATENTS, _MUCH_DATA = 1000, 2**20
_MANY_PIXELS = 2**24  # beyond this, or from disk, the data are traced without values too


class Traced(NamedTuple):
    model: TracedModel
    engine: TorchEngine
    plates: dict[str, list[str]]  # of each site that has a plate for every batch axis
    call: Call  # with a short batch in place of a loader


def trace_model(model: FullModel, call: Call, decompose: bool = False, raw: bool = False) -> Traced:
    """`decompose` splits fused operations into those that the core can prove things about.

    With `raw`, latents are not transformed, and may be discrete.
    """
    call, stream = opened(call)
    arguments = named_arrays(model, *call).values()
    on_disk, elements = is_on_disk(arguments), sum(math.prod(x.shape) for x in arguments)
    trace = functools.partial(_trace, model, call, stream, on_disk, decompose, raw)
    has_images = elements > _MANY_PIXELS and any(len(x.shape) > 2 for x in arguments)
    with host_internals.WithoutChecks():
        if elements > _MUCH_DATA and not raw:
            # If the error is not for want of values, the next trace raises it again.
            with contextlib.suppress(*SHAPE_ERRORS):
                is_huge = (on_disk or has_images) and not stream
                return trace(valueless_above=-1 if is_huge else _MANY_LATENTS)
        return trace(valueless_above=math.inf)


def _trace(
    model: FullModel,
    call: Call,
    stream: LoaderStream | None,
    on_disk: bool,
    decompose: bool,
    raw: bool,
    valueless_above: float,
) -> Traced:
    device = device_of(named_arrays(model, *call).values()) or torch.device("cpu")
    engine = TorchEngine(torch.float32, device, on_disk)
    capture, latent = Capture(decompose), Node(Basic.LATENT, ())
    recorder = SiteRecorder(
        torch.as_tensor, host_internals.mask_of, _parameters_of, None if raw else bijection
    )
    for at, x in enumerate(stream.example if stream else ()):
        capture.bind(x, Node(Streamed(at), tuple(x.shape), value=x, kind=kind_of(x)))
    parts: dict[str, Node] = {}
    without_values = functools.cache(host_internals.valueless_tensors)

    def is_abstract() -> bool:
        return sum(node.size for node in parts.values()) > valueless_above

    def part(name: str, theta: torch.Tensor) -> torch.Tensor:
        return theta[layout.slices[name]].reshape(parts[name].shape)

    def origin(name: str, shape: Shape, like: torch.Tensor) -> torch.Tensor:
        parts[name] = Node(Move((0,)), shape, (latent,), functools.partial(part, name))
        engine.dtype = torch.promote_types(engine.dtype, like.dtype)
        engine.device = device_of([like]) or engine.device
        with host_internals.unobserved():
            value = torch.zeros(shape, dtype=like.dtype, device=engine.device)
            value = without_values()(value) if is_abstract() else value
        return capture.bind(value, parts[name])

    def valueless(data: Any) -> Any:
        if valueless_above >= 0 or not torch.is_tensor(data) or not data.ndim:
            return data
        return capture.bind(without_values()(data), capture.node(data))

    def as_written(values: dict[str, torch.Tensor]) -> Any:
        with TensorLists() if capture.lists.is_used else contextlib.nullcontext():
            sites = sites_at(model, call, values, raw)
        latents = {name: s["value"].detach() for name, s in sites.items() if not s["is_observed"]}
        return {name: log_prob(site) for name, site in sites.items()}, latents

    def host_run(theta: Array, weights: Mapping[str, Array] | None) -> Any:
        def total(theta: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
            terms = as_written(layout.split(theta))[0]
            products = (terms[name] * engine.to_host(x) for name, x in (weights or {}).items())
            return sum((x.sum() for x in products), theta.new_zeros(())), terms

        with pyro.validation_enabled(False), host_internals.WithoutChecks():
            point = engine.to_host(theta)
            with torch.no_grad(), torch.random.fork_rng([]):
                gradient, terms = engine.grad(total)(point) if weights else (None, total(point)[1])
        terms = {name: engine.to_numpy(x) for name, x in terms.items()}
        return terms, None if gradient is None else engine.to_numpy(gradient)

    with pyro.validation_enabled(False), torch.no_grad(), torch.random.fork_rng([]):
        shown = replaced(model.mapped(call), valueless)
        with torch.enable_grad(), capture.recording():
            sites = placed_sites(model, shown, origin, raw)
            for name, site in sites.items():
                _record(recorder, engine, name, site)
        check_has_latents(parts)
        layout = Layout({name: node.shape for name, node in parts.items()})
        latent.shape, latent.size = (layout.size,), layout.size
        outputs = list(map(capture.node, recorder.outputs))
        dtype = engine.to_numpy(torch.zeros((), dtype=engine.dtype)).dtype
        ordered = [parts[name] for name in layout.shapes]
        traced = TracedModel(
            engine,
            layout,
            latent,
            recorder.sites(outputs),
            dtype,
            _text(outputs),
            ordered,
            as_written,
            host_run,
            is_raw=raw,
            stream=stream,
        )
        traced = replace(
            traced, untraceable=capture.untraceable or _replay_failure(traced, capture)
        )
    if traced.untraceable and not stream:  # the graph may then lack some of the data
        arrays = map(engine.to_numpy, named_arrays(model, *call).values())
        traced = replace(traced, program=traced.program + "".join(map(digest, arrays)))
        if not raw and not traced.is_random:
            escaped = set(ancestors(capture.escaped))
            suspects = [name for name, node in parts.items() if node in escaped and node.size]
            with pyro.validation_enabled(False), host_internals.WithoutChecks():
                traced = replace(traced, as_written=with_lost_gradients(traced, suspects))
    return Traced(traced, engine, _plates(sites), call)


def _record(recorder: SiteRecorder, engine: TorchEngine, name: str, site: dict[str, Any]) -> None:
    distribution, value = site["fn"], site["value"]
    weight = site["scale"] if site["mask"] is None else site["scale"] * site["mask"]
    if site["is_observed"]:
        batch = tuple(value.shape[: value.ndim - len(distribution.event_shape)])
        plates = [frame.size for frame in site["cond_indep_stack"]]
        check_observed_shape(name, tuple(distribution.batch_shape), batch, plates)
    try:
        recorder.record(
            name,
            distribution,
            value,
            site["is_observed"],
            weight,
            lambda: log_prob(site),
            site["line"],
        )
    except host_internals.NeedsValues:
        raise
    except IndexError, RuntimeError:
        # A label that is used as an index fails here, before the core has looked at the data.
        in_support = distribution.support.check(value)
        check_support(name, type(distribution).__name__, *map(engine.to_numpy, (value, in_support)))
        raise


def _parameters_of(distribution: Any) -> dict[str, HostArray]:
    """Only what was given: asking for `logits` would derive it from `probs`, with a clamp."""
    kind, stored = type(distribution), vars(distribution)
    declared = kind.arg_constraints if isinstance(kind.arg_constraints, dict) else {}
    names = [*declared, "predictor", "cutpoints"]
    given = [
        n for n in names if n in stored or not isinstance(getattr(kind, n, None), lazy_property)
    ]
    values = {name: getattr(distribution, name, None) for name in given}
    return {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}


def _plates(sites: Sites) -> dict[str, list[str]]:
    plates = {}
    for name, site in sites.items():
        frames = [frame for frame in site["cond_indep_stack"] if frame.vectorized]
        if names := plate_names(frames, site["fn"], site["value"].shape):
            plates[name] = names
    return plates


def _text(outputs: list[Node]) -> str:
    nodes = ancestors(outputs)
    number = {node: at for at, node in enumerate(nodes)}
    steps = [(n.call or n.op, n.shape, [number[x] for x in n.inputs]) for n in nodes]
    return repr((steps, [number[node] for node in outputs]))


def _replay_failure(model: TracedModel, capture: Capture) -> str:
    """The model may compute outside torch, or bring derivatives of its own."""
    if model.is_random or not model.fits_in_memory:
        is_unknown = capture.has_own_derivative and not model.is_raw
        return "it has a derivative of its own, which could not be checked" if is_unknown else ""
    points = None
    if model.is_raw:
        domains, rng = Domains(model), np.random.default_rng(0)
        points = np.array([domains.draw(rng) for _ in range(2)])
    try:
        verify_graph(model, points)
    except CannotMinibatch as cause:
        return f"its operations could not be recorded, since {cause}"
    return ""
