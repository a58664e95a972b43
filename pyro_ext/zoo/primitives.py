"""The zoo's primitives in torch. Images are (rows, channels, height, width)."""

from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import numpy as np
import pyro
import torch
from torch.nn import functional

from minibatch_mcmc.arrays import Array, HostArray, Shape
from minibatch_mcmc.zoo.primitives import Network
from minibatch_mcmc.zoo.regression import check_labels
from pyro_ext.host_internals import unobserved, with_values
from pyro_ext.pairwise import pairwise
from pyro_ext.zoo.constant import Constant
from pyro_ext.zoo.modules import Adopted


class Primitives:
    xp: Any = array_api_compat.torch
    dist, plate = pyro.distributions, pyro.plate
    sample, factor = staticmethod(pyro.sample), staticmethod(pyro.factor)
    deterministic, pairwise = staticmethod(pyro.deterministic), staticmethod(pairwise)
    relu, softplus = staticmethod(torch.relu), staticmethod(functional.softplus)

    def array(self, values: Any, like: HostArray = None) -> HostArray:
        is_float = torch.is_tensor(like) and like.is_floating_point()
        return torch.as_tensor(
            values if torch.is_tensor(values) else np.require(values, requirements="W"),
            dtype=like.dtype if is_float else torch.get_default_dtype(),
            device=like.device if torch.is_tensor(like) else None,
        )

    def labels(self, values: Any) -> HostArray:
        values = torch.as_tensor(values if torch.is_tensor(values) else np.array(values))
        if values.is_floating_point():
            check_labels(self.read(values))
        return values.long()

    def read(self, values: HostArray) -> Array:
        with unobserved():
            return with_values(values).numpy(force=True)

    def remembered(
        self, name: str, summary: Callable[[Array], Array], shape: Shape, data: HostArray
    ) -> HostArray:
        with unobserved():
            value = self.array(np.array(summary(self.read(data))), with_values(data))
        return pyro.sample(name, Constant(value))

    def solve_lower(self, lower: HostArray, right: HostArray) -> HostArray:
        return torch.linalg.solve_triangular(lower, right, upper=False)

    def dense(self, X: HostArray, weight: Callable[[Shape], HostArray], width: int) -> HostArray:
        return X @ weight((width, X.shape[1])).T

    def convolve(
        self, X: HostArray, weight: Callable[[Shape], HostArray], width: int, size: int, stride: int
    ) -> HostArray:
        kernel = weight((width, X.shape[1], size, size))
        return functional.conv2d(X, kernel, stride=stride, padding=size // 2)

    def normalise(self, X: HostArray, groups: int, gain: HostArray, bias: HostArray) -> HostArray:
        return functional.group_norm(X, groups, gain, bias)

    def pool(self, X: HostArray) -> HostArray:
        return X.mean((2, 3))

    def adopt(self, module: Any, last_layer: bool) -> Network:
        return Adopted(module, last_layer)
