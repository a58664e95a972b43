"""Every private name of torch and Pyro that this package relies on."""

import functools
import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pyro.infer import MCMC
from pyro.poutine.messenger import Messenger
from pyro.poutine.subsample_messenger import SubsampleMessenger
from pyro.poutine.util import site_is_subsample
from torch._subclasses import fake_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

BatchNorm = torch.nn.modules.batchnorm._BatchNorm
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
    mode = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)

    def valueless(tensor: torch.Tensor) -> Any:
        fake: Any = mode.from_tensor(tensor)
        fake.original = tensor
        return fake

    return valueless


def with_values(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that this one was made from, if `valueless_tensors` made it."""
    return getattr(tensor, "original", tensor)


class AllRows(Messenger):
    """Gives each plate all its rows, whatever its `subsample_size`.

    A plate refuses indices of another length than it declared, and scales its sites by that length.
    So the plate that is being made gets no indices, which means all, and a class that forgets it.
    """

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if not (site_is_subsample(site) and site["fn"].subsample_size and site["value"] is None):
            return
        site["done"] = True
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            plate = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
            if isinstance(plate, SubsampleMessenger):
                kind: type = type(plate)
                plate.__class__ = _without_subsample_size(kind)
                return


@functools.cache
def _without_subsample_size(kind: Any) -> type:
    def enter(plate: Any) -> Any:
        plate._indices = plate.indices  # which are all the rows, if it has none
        return kind.__enter__(plate)

    length = property(lambda plate: plate.size, lambda *_: None)
    return type(kind.__name__, (kind,), {"subsample_size": length, "__enter__": enter})


class WithoutChecks(TorchFunctionMode):
    """A prior that was made outside the model keeps its checks, each a branch on a latent."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return True if func is torch._is_all_true else func(*args, **(kwargs or {}))


def is_in_custom_function() -> bool:
    """The `forward` of an `autograd.Function` turns off forward mode too, which `no_grad` does not."""
    return not torch._C._is_fwd_grad_enabled()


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


def nuts_fields(nuts: Any) -> dict[str, tuple[dict[Any, Any], Any]]:
    """All that changes in a NUTS of one site, `position`: the dict that holds each, and its key."""
    adapter, block = nuts._adapter, ("position",)
    masses, averaging = adapter._mass_matrix_adapter, vars(adapter._step_size_adapt_scheme)
    moments = vars(masses._adapt_scheme[block])
    return {
        "position": (nuts._z_last, "position"),
        "gradient": (nuts._z_grads_last, "position"),
        "energy": (vars(nuts), "_potential_energy_last"),
        "steps": (vars(nuts), "_t"),
        "step_size": (vars(adapter), "step_size"),
        "window": (vars(adapter), "_current_window"),
        "inverse_mass": (masses._inverse_mass_matrix, block),
        "mass_root": (masses._mass_matrix_sqrt, block),
        "inverse_mass_root": (masses._mass_matrix_sqrt_inverse, block),
        **{f"averaging.{k}": (averaging, k) for k in ("prox_center", "_x_avg", "_g_avg", "_t")},
        **{f"moments.{k}": (moments, k) for k in ("_mean", "_m2", "n_samples")},
    }


def adopt_results(mcmc: MCMC, call: Any, samples: Any, reports: list[Any]) -> None:
    """Leave the driver as its own `run` would."""
    (mcmc._args, mcmc._kwargs), mcmc._samples, mcmc._diagnostics = call, samples, reports
