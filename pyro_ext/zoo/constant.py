"""A site with one possible value. Its unconstrained space is empty, so no kernel moves it."""

from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution
from torch.distributions import Transform, biject_to, constraints, transform_to

from minibatch_mcmc.arrays import HostArray, Shape


class _OneValue(constraints.Constraint):
    """It admits any value, since draws bring the one of their training data."""

    def __init__(self, value: HostArray) -> None:
        self.value, self.event_dim = value, value.ndim

    def batch_shape(self, shape: Shape) -> Shape:
        return shape[: len(shape) - self.event_dim]

    def check(self, value: HostArray) -> HostArray:
        return value.new_ones(self.batch_shape(value.shape), dtype=torch.bool)


class _FromNothing(Transform):
    domain, bijective = constraints.real_vector, True
    codomain: _OneValue

    def __init__(self, codomain: _OneValue) -> None:
        super().__init__()
        self.codomain = codomain

    def _call(self, x: HostArray) -> HostArray:
        return self.codomain.value.expand(self.forward_shape(x.shape))

    def _inverse(self, y: HostArray) -> HostArray:
        return y.new_zeros(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: HostArray, y: HostArray) -> HostArray:
        return x.sum(-1)  # zero, but NUTS needs the density to depend on every site

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], *self.codomain.value.shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*self.codomain.batch_shape(shape), 0)


biject_to.register(_OneValue, _FromNothing)
transform_to.register(_OneValue, _FromNothing)


class Constant(TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, value: HostArray) -> None:
        self.value = value
        super().__init__(torch.Size(), value.shape, validate_args=False)

    @property
    def support(self) -> _OneValue:
        return _OneValue(self.value)

    def sample(self, sample_shape: Shape = ()) -> HostArray:
        return self.value.expand((*sample_shape, *self.value.shape))

    def log_prob(self, value: HostArray) -> HostArray:
        return value.new_zeros(self.support.batch_shape(value.shape))
