"""A site with one possible value. Its unconstrained space is empty, so no kernel moves it."""

from typing import Any

import jax.numpy as jnp
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import Transform

from minibatch_mcmc.arrays import HostArray, Shape


class _OneValue(constraints.Constraint):
    """It admits any value, since draws bring the one of their training data."""

    def __init__(self, value: HostArray) -> None:
        self.value = value

    @property
    def event_dim(self) -> int:
        return self.value.ndim

    def batch_shape(self, shape: Shape) -> Shape:
        return shape[: len(shape) - self.event_dim]

    def __call__(self, x: HostArray) -> HostArray:
        return jnp.ones(self.batch_shape(x.shape), bool)

    def feasible_like(self, prototype: HostArray) -> HostArray:
        return jnp.broadcast_to(self.value, prototype.shape)

    def tree_flatten(self) -> Any:
        return (self.value,), (("value",), {})


class _FromNothing(Transform):
    domain = constraints.real_vector

    def __init__(self, codomain: _OneValue) -> None:
        self._codomain = codomain

    @property
    def codomain(self) -> _OneValue:
        return self._codomain

    def __call__(self, x: HostArray) -> HostArray:
        value = self.codomain.value
        return jnp.broadcast_to(value, self.forward_shape(x.shape)) if x.ndim > 1 else value

    def _inverse(self, y: HostArray) -> HostArray:
        return jnp.zeros(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: HostArray, y: HostArray, intermediates: Any = None) -> Any:
        return jnp.zeros(x.shape[:-1])

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], *self.codomain.value.shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*self.codomain.batch_shape(shape), 0)

    def tree_flatten(self) -> Any:
        return (self._codomain,), (("_codomain",), {})


biject_to.register(_OneValue, _FromNothing)


class Constant(Distribution):
    pytree_data_fields = ("value",)

    def __init__(self, value: HostArray) -> None:
        self.value = value
        super().__init__((), value.shape, validate_args=False)

    @property
    def support(self) -> _OneValue:
        return _OneValue(self.value)

    def sample(self, key: HostArray, sample_shape: Shape = ()) -> HostArray:
        return jnp.broadcast_to(self.value, (*sample_shape, *self.value.shape))

    def log_prob(self, value: HostArray) -> HostArray:
        return jnp.zeros(self.support.batch_shape(value.shape))
