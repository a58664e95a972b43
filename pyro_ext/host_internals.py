"""Every private name of torch and Pyro that this package relies on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import torch
from pyro.infer import MCMC
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch._subclasses import fake_tensor
from torch.distributions import Distribution
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

BatchNorm = torch.nn.modules.batchnorm._BatchNorm
_subsample = SubsampleMessenger._subsample
NeedsValues = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


class OperationObserver(TorchDispatchMode):
    """Sees each ATen operation, those of the backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import the compiler, which takes seconds


@contextmanager
def unobserved() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def valueless_tensors() -> Any:
    """Turns a tensor into one with no values, whose results have none either."""
    return fake_tensor.FakeTensorMode(allow_non_fake_inputs=True).from_tensor


def ignoring_subsample_sizes() -> AbstractContextManager[Any]:
    """No handler can do this: a plate refuses indices of another length than it declared."""

    def all_rows(name: str, size: int | None, _: int | None, *rest: Any) -> Any:
        return _subsample(name, size, None, *rest)

    return mock.patch.object(SubsampleMessenger, "_subsample", staticmethod(all_rows))


def without_sample_checks() -> AbstractContextManager[Any]:
    """A prior that was expanded outside the model keeps its checks, each a branch on a latent."""
    return mock.patch.object(Distribution, "_validate_sample", lambda *_: None)


def schema_of(operation: Any) -> Any:
    return operation._schema


def mask_of(distribution: Any) -> Any:
    return distribution._mask


def is_deterministic(site: Any) -> bool:
    return bool(site["infer"].get("_deterministic"))


def run_arguments(mcmc: MCMC) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return mcmc._args, mcmc._kwargs


def chain_reports(mcmc: MCMC) -> list[Any]:
    """Each chain's `diagnostics()`, without the effective sample sizes that the public call adds."""
    return mcmc._diagnostics


def nuts_step(nuts: Any, z: Any) -> tuple[Any, float, bool]:
    """One transition, its acceptance statistic and whether it diverged. NUTS keeps only totals."""
    nuts._mean_accept_prob, divergences = 0.0, len(nuts._divergences)
    z = nuts.sample(z)
    count = nuts._t - nuts._warmup_steps if nuts._t > nuts._warmup_steps else nuts._t
    return z, nuts._mean_accept_prob * count, len(nuts._divergences) > divergences
