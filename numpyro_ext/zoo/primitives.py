"""The zoo's primitives in JAX. Images are (rows, height, width, channels)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.zoo.primitives import Network
from minibatch_mcmc.zoo.regression import check_labels
from numpyro_ext.pairwise import pairwise
from numpyro_ext.runtime.callback import on_host
from numpyro_ext.zoo.constant import Constant


class Primitives:
    xp: Any = jnp
    dist, plate = numpyro.distributions, numpyro.plate
    sample, factor = staticmethod(numpyro.sample), staticmethod(numpyro.factor)
    deterministic, pairwise = staticmethod(numpyro.deterministic), staticmethod(pairwise)
    relu, softplus = staticmethod(jax.nn.relu), staticmethod(jax.nn.softplus)

    def array(self, values: Any, like: HostArray = None) -> HostArray:
        with jax.ensure_compile_time_eval():
            return jnp.asarray(
                values if isinstance(values, jax.Array) else np.asarray(values), float
            )

    def labels(self, values: Any) -> HostArray:
        if isinstance(values, jax.core.Tracer):  # unreadable, but -1 is outside the support
            return jnp.where(values % 1 == 0, values, -1).astype(int)
        check_labels(np.asarray(values))
        with jax.ensure_compile_time_eval():
            return jnp.asarray(values if isinstance(values, jax.Array) else np.asarray(values), int)

    def read(self, values: HostArray) -> Array:
        if isinstance(values, jax.core.Tracer):
            raise ValueError("The labels are traced by `jit`, so the model needs `classes=`.")
        return np.asarray(values)

    def remembered(
        self, name: str, summary: Callable[[Array], Array], shape: Shape, data: HostArray
    ) -> HostArray:
        if isinstance(data, jax.core.Tracer):
            result = [jax.ShapeDtypeStruct(shape, data.dtype)]
            arguments = jax.lax.stop_gradient(data)
            value = on_host(lambda x: [summary(x)], result, arguments)[0]
        else:
            value = self.array(summary(np.asarray(data)))
        return numpyro.sample(name, Constant(value))

    def solve_lower(self, lower: HostArray, right: HostArray) -> HostArray:
        return jax.scipy.linalg.solve_triangular(lower, right, lower=True)

    def dense(self, X: HostArray, weight: Callable[[Shape], HostArray], width: int) -> HostArray:
        return X @ weight((X.shape[1], width))

    def convolve(
        self, X: HostArray, weight: Callable[[Shape], HostArray], width: int, size: int, stride: int
    ) -> HostArray:
        kernel, padding = weight((size, size, X.shape[-1], width)), [(size // 2, size // 2)] * 2
        return jax.lax.conv_general_dilated(
            X, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    def normalise(self, X: HostArray, groups: int, gain: HostArray, bias: HostArray) -> HostArray:
        grouped = X.reshape(*X.shape[:3], groups, -1)
        return jax.nn.standardize(grouped, (1, 2, 4)).reshape(X.shape) * gain + bias

    def pool(self, X: HostArray) -> HostArray:
        return X.mean((1, 2))

    def adopt(self, module: Any, last_layer: bool) -> Network:
        from numpyro_ext.zoo.modules import adopt  # Flax is needed only by those who use it

        return adopt(module, last_layer)
