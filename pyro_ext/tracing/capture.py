"""Record the torch operations of one run as the core's graph.

`make_fx` would do, but for the seconds that it takes to start, and for the Python branches on data
(`int(group.max())`) that it refuses along with those on latents.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from minibatch_mcmc.graph.nodes import Node, next_serial
from minibatch_mcmc.graph.operations import Basic, Move
from minibatch_mcmc.model.lines import present_line
from pyro_ext.host_internals import OperationObserver, is_in_custom_function, schema_of, unobserved
from pyro_ext.tracing import aten_ops
from pyro_ext.tracing.aten_ops import kind_of
from pyro_ext.tracing.replay import Replay, WriteThrough, count_wide, without_tensors
from pyro_ext.tracing.sparse import is_sparse, spelled_product

_LEAVING_TORCH = (
    "numpy",
    "tolist",
    "__array__",
    "__dlpack__",
    "data_ptr",
    "__float__",
    "__index__",
)
# A replayed input may have other strides than the recorded one, and should hold no garbage.
_REPLAYED_AS: dict[Any, Any] = {
    torch.ops.aten.view.default: torch.reshape,
    torch.ops.aten._unsafe_view.default: torch.reshape,
    torch.ops.aten.empty.memory_format: lambda size, memory_format=None, **options: torch.zeros(
        size, **options
    ),
    torch.ops.aten.empty_like.default: torch.zeros_like,
}
_FILLS = {"new_zeros": 0, "new_ones": 1, "ones_like": 1}
_FROM_LISTS = ("tensor", "as_tensor", "asarray", "new_tensor")


class Capture(OperationObserver):
    """`untraceable` says why the graph holds only at the recorded point, if that is so.

    `has_own_derivative` says that a latent went through an `autograd.Function`, or was written where
    autograd does not look. The graph's values are then right, but its gradient may not be.
    """

    def __init__(self, decompose: bool = False) -> None:
        super().__init__()
        self._decompositions = aten_ops.DECOMPOSITIONS if decompose else {}
        self._with_numbers = aten_ops.BINARY if decompose else aten_ops.ARITHMETIC
        self._known: Any = WeakTensorKeyDictionary()  # tensor -> its node, and what it is a view of
        self.untraceable, self.has_own_derivative = "", False
        self.escaped: list[Node] = []  # floats that went into Python, and left their gradient
        self.lists = TensorLists()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with self, _EscapeWatch(self), self.lists:
            yield

    def bind(self, tensor: torch.Tensor, node: Node) -> torch.Tensor:
        self._known[tensor] = node, None
        return tensor

    def node(self, value: Any) -> Node:
        if not isinstance(value, torch.Tensor):
            return Node(Basic.CONSTANT, (), value=value)
        if value not in self._known:
            self.bind(
                value, Node(Basic.CONSTANT, tuple(value.shape), value=value, kind=kind_of(value))
            )
        node, parent = self._known[value]
        if parent is not None and (current := self.node(parent)) is not node.inputs[0]:
            node = replace(node, inputs=(current,), serial=next_serial())
            self._known[value] = node, parent
        return node

    def note_escape(self, values: Sequence[Any], how: str) -> None:
        for node in (self.node(value) for value in values if isinstance(value, torch.Tensor)):
            if node.varies:
                owner = "a latent" if node.latent or node.random else "a batch"
                self.untraceable = f"the model reads {owner}'s value in Python (`{how}`)"
                self.untraceable += f", in {line}" if (line := present_line()) else ""
                self.escaped += [node] if node.kind == "f" and torch.is_grad_enabled() else []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(func)
        name = schema.name.removeprefix("aten::")
        if sparse := list(filter(is_sparse, args)):
            with self:
                if (product := spelled_product(name, args, kwargs)) is not None:
                    return product
            if not any(self.node(x).varies for x in args if torch.is_tensor(x)):
                return func(*args, **kwargs)  # its result is data too
            self.untraceable = f"it uses a sparse tensor in `{name}`, and not as in `X @ b`"
        if name in self._decompositions and not sparse:
            with self:
                return self._decompositions[name](*args, **kwargs)
        if func.namespace == "prim":  # a question about a tensor with no values, such as its device
            return func(*args, **kwargs)
        if name == "lift_fresh":
            return args[0]
        if name == "_to_copy" and not torch.is_tensor(args[0]):  # `vmap` casts Python numbers
            return torch.tensor(args[0], dtype=kwargs.get("dtype"))
        if name in _FILLS and not (args[1] if name.startswith("new") else args[0].shape):
            # A scalar like `x` owes nothing to it, so it neither varies nor mixes the rows.
            like = {
                "dtype": kwargs.get("dtype") or args[0].dtype,
                "device": kwargs.get("device") or args[0].device,
            }
            with self:
                return torch.full((), _FILLS[name], **like)
        is_in_place = schema.is_mutable and name.endswith("_")
        name = name.removesuffix("_") if is_in_place else name
        operands: list[Any] = []
        template = without_tensors((args, kwargs), operands)
        if name.startswith("new_"):  # it takes only a type from its operand
            with unobserved():
                operands[0] = torch.zeros((), dtype=args[0].dtype, device=args[0].device)
        if name in self._with_numbers and len(operands) == 1:
            template, operands = ((..., ..., *args[2:]), kwargs), list(args[:2])
        inputs = tuple(map(self.node, operands))
        is_hidden = not torch.is_grad_enabled() and any(x.latent for x in inputs)
        self.has_own_derivative |= is_hidden and (is_in_place or is_in_custom_function())
        if is_in_place:
            self._preserve(args[0])
        result = func(*args, **kwargs)

        outputs = result if isinstance(result, list | tuple) else [result]
        has_own_shape = torch.Tag.dynamic_output_shape in func.tags
        if has_own_shape:
            self.note_escape(
                [x for x in operands if name != "index" or x.dtype == torch.bool], name
            )
        if not all(x is None or isinstance(x, torch.Tensor) for x in outputs):
            self.note_escape(operands, "item" if name == "_local_scalar_dense" else name)
        elif schema.is_mutable and not is_in_place:
            self.note_escape(operands, f"{name}(out=...)")
        is_copy = name in ("copy", "fill") and len(inputs) == 2
        for at, output in enumerate(outputs):
            if not isinstance(output, torch.Tensor):
                continue
            is_random = torch.Tag.nondeterministic_seeded in func.tags
            op = aten_ops.lowered(name, args, kwargs, inputs, None if at else output)
            pure = _out_of_place(func, name) if is_in_place and not is_random else None
            replayed = pure or _REPLAYED_AS.get(func, func)
            if func is torch.ops.aten.as_strided.default:
                replayed = self._by_places(args[0], output)
            replay = Replay(
                replayed, template, func, None if output is result else at, output.dtype
            )
            replay.is_in_place, replay.is_pure = is_in_place, pure is not None or not is_in_place
            replay.wide, replay.detaches = count_wide(operands), is_hidden
            op, kind = Basic.RANDOM if is_random else op, kind_of(output)
            node = Node(op, tuple(output.shape), inputs, replay, kind=kind, name=name)
            if self._decompositions and node.latent:
                node.line = functools.partial(str, present_line())
            if same := node.latent and aten_ops.restated(node, args):
                node.restate = functools.partial(lambda x: x, same)
            if is_in_place and torch.Tag.inplace_view not in func.tags:
                self._write(output, _copied(inputs[1], args[1], output) if is_copy else node)
            elif func.is_view and output is not args[0]:
                self._known[output] = node, args[0]
            else:
                self.bind(output, node)
        return result

    def _by_places(self, source: torch.Tensor, view: torch.Tensor) -> Callable[..., Any]:
        """`as_strided` addresses memory, which a replay may lay out in another order."""
        with unobserved():
            size = source.untyped_storage().nbytes() // source.element_size()
            memory, owners = torch.arange(size), torch.full((size,), -1)
            mine, seen = (
                memory.as_strided(x.shape, x.stride(), x.storage_offset()) for x in (source, view)
            )
            owners[mine.flatten()] = torch.arange(source.numel())
            places = owners[seen].to(source.device)
            is_outside = bool((places < 0).any())
        if is_outside:
            self.note_escape([source], "as_strided")

        def by_places(x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return x.reshape(-1)[places]

        return by_places

    def _preserve(self, tensor: torch.Tensor) -> None:
        """Keep a constant's value from before it is overwritten."""
        node, parent = self._known[tensor]
        if parent is not None:
            self._preserve(parent)
        elif node.op is Basic.CONSTANT:
            node.value = node.value.clone()

    def _write(self, tensor: torch.Tensor, new: Node) -> None:
        view, parent = self._known[tensor]
        if parent is None:
            self.bind(tensor, new)
        else:
            is_past_detach = view.op is Basic.COPY and new.latent
            self.has_own_derivative |= is_past_detach
            whole, call = self.node(parent), WriteThrough(view)
            node = Node(
                Move((0, 1)), whole.shape, (whole, new), call, kind=whole.kind, name=view.name
            )
            self._write(parent, node)


class TensorLists(TorchFunctionMode):
    """Gives `torch.tensor([a, b])` of tensors by `torch.stack`: the same values, and their gradient.

    Torch itself reads them into Python, where neither a capture nor autograd can follow.
    """

    is_used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name not in _FROM_LISTS:
            return result
        data = args[name == "new_tensor"] if len(args) > (name == "new_tensor") else None
        tensors: list[Any] = []
        without_tensors(data, tensors)
        if not tensors or (torch.is_tensor(data) and name.startswith("as")):
            return result

        def stacked(item: Any) -> torch.Tensor:
            if isinstance(item, list | tuple):
                return torch.stack([stacked(x) for x in item])
            return torch.as_tensor(item, dtype=result.dtype, device=result.device).squeeze()

        self.is_used = True
        return stacked(data).reshape(result.shape).clone()


class _EscapeWatch(TorchFunctionMode):
    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _LEAVING_TORCH:
            self._capture.note_escape(args[:1], func.__name__)
        return func(*args, **(kwargs or {}))


def _out_of_place(func: Any, name: str) -> Any:
    """The form of an in-place operation that returns a new tensor, which `vmap` needs; or None."""
    overload = schema_of(func).overload_name or "default"
    return getattr(getattr(torch.ops.aten, name, None), overload, None)


def _copied(source: Node, given: Any, target: torch.Tensor) -> Node:
    """What `target.copy_(given)` leaves in `target`."""
    shape, kind = tuple(target.shape), kind_of(target)
    if getattr(given, "dtype", None) != target.dtype:
        op = Basic.COPY if kind == source.kind == "f" else Basic.CAST
        cast = Replay(torch.ops.aten._to_copy.default, ((...,), {"dtype": target.dtype}))
        cast.dtype, cast.wide = target.dtype, count_wide([given])
        source = Node(op, source.shape, (source,), cast, kind=kind, name="copy")
    call = Replay(torch.broadcast_to, ((..., shape), {}))
    spread = aten_ops.broadcast_to(source.shape, len(shape))
    return Node(spread, shape, (source,), call, kind=kind, name="copy")
