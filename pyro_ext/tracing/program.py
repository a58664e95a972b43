"""Turn a torch function into straight-line code, which runs without handlers or autograd."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.operations import Basic
from pyro_ext.host_internals import schema_of
from pyro_ext.tracing import aten_ops
from pyro_ext.tracing.capture import Capture
from pyro_ext.tracing.replay import Replay, with_tensors


def straight_line(
    function: Callable[..., Sequence[Any]], *examples: torch.Tensor, must_hold: bool = False
) -> Any:
    """`function`, for arguments like `examples`. What does not depend on them is computed once.

    `must_hold` is for a user's function, which may write to its arguments. One that takes their values
    into Python is refused.
    """
    capture = Capture()
    inputs = [Node(Basic.LATENT, tuple(example.shape)) for example in examples]
    own = (x.detach().clone() if must_hold else x.detach() for x in examples)
    arguments = list(map(capture.bind, own, inputs, strict=True))
    with capture.recording() if must_hold else capture:
        results = function(*arguments)
    if must_hold and capture.untraceable:
        raise RuntimeError(capture.untraceable)
    outputs = [capture.node(result) for result in results]

    nodes = ancestors(outputs, stop=lambda node: not node.varies)
    fixed = [node for node in nodes if not node.varies]
    graph = torch.fx.Graph()
    values = {node: graph.placeholder(f"x{node.serial}") for node in fixed + inputs}
    calls: dict[str, Any] = {}
    for node in nodes:
        if node not in values:
            values[node] = _emit(graph, node, [values[source] for source in node.inputs], calls)
    graph.output(tuple(values[node] for node in outputs))
    constants = dict(zip(fixed, evaluate(fixed, {}), strict=True))
    for node in nodes:
        dtype = getattr(node.call, "dtype", None)
        for source in node.inputs if node.varies and dtype and dtype.is_floating_point else ():
            if isinstance(constants.get(source), int | float):  # or it is converted at every call
                constants[source] = torch.tensor(constants[source], dtype=dtype)
    detached = (x.detach() if torch.is_tensor(x) else x for x in constants.values())
    return functools.partial(torch.fx.GraphModule({}, graph).forward, *detached)


def _emit(graph: torch.fx.Graph, node: Node, operands: list[Any], calls: dict[str, Any]) -> Any:
    """`calls` holds those made so far, since an operation with several outputs has several nodes."""
    replay = node.call
    if not isinstance(replay, Replay) or replay.is_in_place:

        def apply(*values: Any) -> Any:
            return node.apply(*values)

        return graph.call_function(apply, tuple(operands))
    args, kwargs = with_tensors(replay.template, iter(operands))
    func = _fastest_binding(replay.func, args, kwargs)
    if func is None:
        return operands[0]
    key = repr((replay.func, args, kwargs, node.op is Basic.RANDOM and id(replay.template)))
    if key not in calls:
        calls[key] = graph.call_function(func, args, kwargs)
    if replay.output is None:
        return calls[key]
    return graph.call_function(operator.getitem, (calls[key], replay.output))


def _fastest_binding(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`torch.mul` is called in half the time of `torch.ops.aten.mul`. None stands for a no-op."""
    if not hasattr(func, "tags"):
        return func
    name = schema_of(func).name.removeprefix("aten::")
    if name in aten_ops.COPIES:
        return None
    is_plain = not kwargs and len(args) <= 3 and name in _PLAIN_CALLS
    return getattr(torch, name) if is_plain else func


_PLAIN_CALLS = (
    *aten_ops.ARITHMETIC,
    *("neg", "exp", "log", "pow", "sum", "sigmoid", "tanh", "relu", "where", "cat", "select"),
    *("mm", "mv", "addmm", "t", "unsqueeze", "index_select"),
)
