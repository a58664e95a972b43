"""Products with sparse tensors, in the operations of dense ones."""

from typing import Any

import torch

from pyro_ext.host_internals import unobserved


def is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is not torch.strided


def entries(matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """An index for each axis, then the values."""
    with unobserved():
        listed = matrix.to_sparse_coo().coalesce()
        return *listed.indices().clone().unbind(), listed.values().clone()


def spelled_product(name: str, args: Any, kwargs: dict[str, Any]) -> torch.Tensor | None:
    """None unless it is a sparse matrix times a dense vector or matrix, perhaps plus a dense one."""
    has_bias = name in ("addmm", "addmv", "_sparse_addmm")
    if not (has_bias or name in ("mm", "mv")):
        return None
    *bias, matrix, right = args[: 2 + has_bias]
    if any(map(is_sparse, (*bias, right))) or matrix.sparse_dim() != 2:
        return None
    rows, columns, values = entries(matrix)

    def times(vector: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(matrix.shape[0]).index_add(0, rows, values * vector[columns])

    product = times(right) if right.ndim == 1 else torch.stack(list(map(times, right.unbind(1))), 1)
    beta, alpha = kwargs.get("beta", 1), kwargs.get("alpha", 1)
    return alpha * product + beta * bias[0] if bias and beta else alpha * product
