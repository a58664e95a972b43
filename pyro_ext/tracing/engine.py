"""Run and differentiate pieces of a graph with torch."""

import functools
from collections.abc import Sequence

import array_api_compat.torch
import numpy as np
import torch

from minibatch_mcmc.arrays import Array, HostArray, HostFunction, Shape
from minibatch_mcmc.graph.axes import InputAxes
from minibatch_mcmc.graph.engine import Compiled, Engine
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.operations import Basic
from minibatch_mcmc.graph.patterns import written_out_links
from pyro_ext.tracing import row_rules
from pyro_ext.tracing.capture import Capture
from pyro_ext.tracing.program import straight_line
from pyro_ext.tracing.sparse import entries, is_sparse


class TorchEngine(Engine):
    xp = array_api_compat.torch
    fold_above = -1

    def __init__(self, dtype: torch.dtype, device: torch.device, on_disk: bool = False) -> None:
        super().__init__(on_disk)
        self.dtype, self.device = dtype, device

    def to_numpy(self, value: HostArray) -> Array:
        if is_sparse(value):  # no reader sees one, so it need only be told from others
            return np.array([self.to_numpy(x) for x in entries(value)])
        return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)

    def to_host(self, value: Array) -> HostArray:
        return torch.as_tensor(np.require(value, requirements="W"), device=self.device)

    def run(self, outputs: Sequence[Node], theta: Array | None = None) -> list[Array]:
        latents = [node for node in ancestors(outputs) if node.op is Basic.LATENT]
        known = {node: self.to_host(np.asarray(theta)).to(self.dtype) for node in latents}
        with torch.no_grad():
            return list(map(self.to_numpy, evaluate(outputs, known)))

    def fold_at_once(self, node: Node) -> HostArray:
        with torch.no_grad():
            return evaluate([node], {})[0]

    def compile(self, function: HostFunction, *examples: Array) -> Compiled:
        def place(value: Array) -> torch.Tensor:
            return torch.from_numpy(value).to(
                self.device, torch.float64 if value.dtype.kind == "f" else None
            )

        program = straight_line(function, *map(place, examples))

        def call(*values: Array) -> tuple[Array, ...]:
            with torch.inference_mode():
                return tuple(
                    x.to("cpu", torch.float64).numpy() for x in program(*map(place, values))
                )

        return call

    def shape_of(self, function: HostFunction, size: int) -> Shape:
        return tuple(function(self.to_host(np.zeros(size))).shape)

    def grad(self, function: HostFunction) -> HostFunction:
        def gradient(theta: torch.Tensor) -> tuple[torch.Tensor, HostArray]:
            with torch.enable_grad():
                theta = theta.detach().requires_grad_()
                value, other = function(theta)
                if not value.requires_grad:
                    return torch.zeros_like(theta), other
                return torch.autograd.grad(value, theta, materialize_grads=True)[0], other

        return gradient

    def vmap(self, function: HostFunction) -> HostFunction:
        return torch.vmap(function)

    def along(self, node: Node, axis: int) -> InputAxes | None:
        return row_rules.along(node, axis)

    def resized(self, node: Node, axis: int, length: int) -> HostFunction:
        return row_rules.resized(node, axis, length)

    def guarded_log(self, node: Node) -> HostFunction | None:
        if node.name != "xlogy" or len(node.inputs) != 2 or node.inputs[0].latent:
            return None
        return lambda count, rate: torch.xlogy(count, rate + (count == 0))

    def link_templates(self) -> list[tuple[str, float, Node]]:
        return _link_templates()


@functools.cache
def _link_templates() -> list[tuple[str, float, Node]]:
    formulas: list[tuple[str, float, HostFunction]] = [
        ("logit", 1.0, torch.sigmoid),
        ("probit", 1.0, torch.special.ndtr),
        ("probit", 1.0, torch.distributions.Normal(0.0, 1.0, validate_args=False).cdf),
        ("inverse_softplus", 1.0, torch.nn.functional.softplus),
        *written_out_links(torch, torch.erf),
    ]
    capture = Capture(decompose=True)
    x = capture.bind(torch.zeros(2), Node(Basic.LATENT, (2,)))
    with capture:
        return [(link, factor, capture.node(formula(x))) for link, factor, formula in formulas]
