"""A user's torch network, as a function of sampled weights."""

import copy
import math
from typing import Any

import torch

from minibatch_mcmc.arrays import HostArray
from minibatch_mcmc.zoo.networks import Parameter, drawn, refuse_batch_norm
from minibatch_mcmc.zoo.primitives import NewWeight
from pyro_ext.host_internals import BatchNorm, unobserved


class Adopted:
    """Works on a copy in evaluation mode, so dropout is off and the user's module is untouched."""

    def __init__(self, module: Any, last_layer: bool) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(
                f"`network` must be a torch module or a `zoo.ResNet`, not {type(module)}."
            )
        for name, layer in module.named_modules():
            if isinstance(layer, BatchNorm) and not (last_layer and layer.track_running_stats):
                raise refuse_batch_norm(name)
        self._module, self._last_layer = copy.deepcopy(module).eval(), last_layer
        self._parameters: list[Parameter] = []

    def __call__(self, X: HostArray, new: NewWeight, outputs: int) -> HostArray:
        if not self._parameters:
            with unobserved(), torch.no_grad():
                self._parameters = self._in_order_of_use(
                    torch.zeros((2, *X.shape[1:]), dtype=X.dtype, device=X.device)
                )
        values = drawn(self._parameters, new, self._last_layer)
        return torch.func.functional_call(self._module, values, (X,))

    def _in_order_of_use(self, X: HostArray) -> list[Parameter]:
        self._module.to(X.device, X.dtype)(X)  # a lazy layer makes its parameters
        layers: list[Any] = []
        hooks = [
            layer.register_forward_hook(lambda layer, *_: layers.append(layer))
            for layer in self._module.modules()
        ]
        self._module.requires_grad_(False)(X)
        for hook in hooks:
            hook.remove()
        # A layer may use its children's parameters without calling them, as attention does.
        used = dict.fromkeys(id(x) for layer in layers for x in layer.parameters())
        named = {id(x): (name, tuple(x.shape)) for name, x in self._module.named_parameters()}
        return [
            Parameter(name, shape, math.prod(shape[1:]), is_gain=False)
            if len(shape) > 1
            else Parameter(name, shape, 0, is_gain=name.endswith("weight"))
            for name, shape in map(named.__getitem__, used)
        ]
