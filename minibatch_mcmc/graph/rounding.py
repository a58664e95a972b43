"""Measure how far rounding can move the results of a graph, by Monte Carlo arithmetic.

Each number that the latents change is shrunk by a few random units in its last place, and the graph
is run again. That finds cancellation wherever it happens, with no rule for any operation.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from minibatch_mcmc.arrays import Array, Shape
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.axes import reduced_length
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.layers import factors_of
from minibatch_mcmc.graph.nodes import Node, ancestors, next_serial
from minibatch_mcmc.graph.operations import Basic, Contract, Move, Op, is_view

# One trial underrates an error by _MARGIN * _SHAKE with a chance near 1 / 30, and all of them with
# a chance near 1e-12, which allows for many millions of terms.
_TRIALS, _SHAKE, _MARGIN = 8, 8, 8
_MOST_FACTORS = 2**12  # a larger array shares them along its leading axes
_LANES = 64  # partial sums that a matrix product keeps, at the least


def rounding_errors(
    engine: Engine,
    outputs: Sequence[Node],
    dtype: np.dtype[np.floating],
    eps: float,
    run: Callable[[Sequence[Node]], list[Array]],
) -> list[Array]:
    """A bound on the error of each element that `run(outputs)` gives, if rounding is by `eps`."""
    shaken: dict[Node, Node] = {}
    factors: dict[Node, float] = {}
    nodes = [node for node in ancestors(outputs) if node.latent]
    # The products that a sum cancels are not nodes, so their factors are shaken in their place.
    multiplied = {x for node in nodes if factors_of(node) for x in node.inputs}
    for node in nodes:
        inputs = tuple(shaken.get(x, x) for x in node.inputs)
        shaken[node] = new = replace(node, inputs=inputs, serial=next_serial()) if inputs else node
        if node.kind == "f" and (not _is_exact(node.op) or node in multiplied):
            factor = Node(Basic.CONSTANT, _last_axes(node.shape))
            factors[factor] = _SHAKE * eps * _accumulation(node)
            shaken[node] = Node(scalars.multiply, node.shape, (new, factor), operator.mul)
    rng = np.random.default_rng(0)

    def trial(strength: float) -> list[Array]:
        for factor, size in factors.items():
            shrunk = 1 - strength * size * rng.random(factor.shape)
            factor.value = engine.to_host(np.asarray(shrunk, dtype))
        return run([shaken.get(node, node) for node in outputs])

    plain = trial(0)
    errors = [np.zeros(np.shape(x)) for x in plain]
    for _ in range(_TRIALS):
        for error, before, after in zip(errors, plain, trial(1), strict=True):
            change = np.nan_to_num(np.abs(after - before), posinf=0)
            np.maximum(error, _MARGIN * change, out=error)
    return errors


def _last_axes(shape: Shape) -> Shape:
    return shape if math.prod(shape) <= _MOST_FACTORS else _last_axes(shape[1:])


def _is_exact(op: Op) -> bool:
    return is_view(op) or isinstance(op, Move) or op in (scalars.negative, Basic.LATENT)


def _accumulation(node: Node) -> float:
    addends = reduced_length(node) if isinstance(node.op, Contract) else 1
    return max(math.sqrt(addends) / _LANES, 1.0)
