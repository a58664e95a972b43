"""A recorded torch operation, as a pure function of its operands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from minibatch_mcmc.graph.nodes import Node
from pyro_ext.host_internals import schema_of


@dataclass(eq=False, repr=False)
class Replay:
    """One output of an operation. Given a widened operand, it works in float64."""

    func: Callable[..., Any]
    template: Any  # its positional and named arguments, with `...` for each operand
    recorded: Any = None  # the ATen operation that `func` stands for
    output: int | None = None
    dtype: torch.dtype | None = None  # of the recorded result
    wide: int = 0  # operands that were float64 when recorded
    is_in_place: bool = False
    is_pure: bool = True  # whether `func` leaves its first operand alone
    detaches: bool = False  # whether it was recorded under `no_grad`

    def __repr__(self) -> str:
        return repr((self.func, self.template, self.output, self.dtype, self.detaches))

    def __call__(self, *operands: Any) -> torch.Tensor:
        is_wide = count_wide(operands) > self.wide
        if is_wide:
            operands = tuple(
                x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x
                for x in operands
            )
        if not self.is_pure:
            operands = (operands[0].clone(), *operands[1:])
        args, kwargs = with_tensors(self.template, iter(operands))
        if is_wide and kwargs.get("dtype") == torch.float32:
            kwargs["dtype"] = torch.float64
        result = self.func(*args, **kwargs)
        result = result if self.output is None else result[self.output]
        result = result.detach() if self.detaches else result
        return result.to(operands[0].dtype) if self.is_in_place else result

    @property
    def arguments(self) -> dict[str, Any]:
        """The template by name, in order, with the defaults."""
        args, kwargs = self.template
        named = {x.name: x.default_value for x in schema_of(self.recorded).arguments}
        return named | dict(zip(named, args, strict=False)) | kwargs


@dataclass(eq=False, repr=False)
class WriteThrough:
    """An array, after a view of it has been overwritten."""

    view: Node

    def __repr__(self) -> str:
        return f"a write through {self.view.call}"

    def __call__(self, whole: torch.Tensor, part: torch.Tensor) -> torch.Tensor:
        where = self.view.apply(torch.arange(whole.numel(), device=whole.device).view(whole.shape))
        dtype = torch.promote_types(whole.dtype, part.dtype)
        flat = whole.flatten().to(dtype).index_put((where.flatten(),), part.flatten().to(dtype))
        return flat.view(whole.shape)


def count_wide(operands: Any) -> int:
    return sum(getattr(x, "dtype", None) == torch.float64 for x in operands)


def without_tensors(value: Any, found: list[Any]) -> Any:
    if isinstance(value, torch.Tensor):
        found.append(value)
        return ...
    if isinstance(value, dict):
        return {key: without_tensors(item, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(without_tensors(item, found) for item in value)
    return value


def with_tensors(template: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(template, dict):
        return {key: with_tensors(item, tensors) for key, item in template.items()}
    if isinstance(template, tuple):
        return tuple(with_tensors(item, tensors) for item in template)
    return next(tensors) if template is ... else template
