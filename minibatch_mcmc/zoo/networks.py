"""The built-in networks, and how a user's own gets its weights."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minibatch_mcmc.arrays import HostArray, Shape
from minibatch_mcmc.kernels.options import check_choice, check_count
from minibatch_mcmc.zoo.primitives import NewWeight, OnHost, Primitives


class MLP:
    def __init__(self, host: Primitives, hidden: Sequence[int], activation: str) -> None:
        if not isinstance(hidden, Sequence):
            raise TypeError(f"`hidden` lists the layers' widths, as in (50,). It is {hidden!r}.")
        for width in hidden:
            check_count("hidden", width)
        check_choice("activation", activation, ("relu", "tanh"))
        self._host, self._hidden, self._activation = host, tuple(hidden), activation

    def __call__(self, X: HostArray, new: NewWeight, outputs: int) -> HostArray:
        host = self._host
        activation = host.relu if self._activation == "relu" else host.xp.tanh
        X = X if X.ndim == 2 else host.xp.reshape(X, (len(X), math.prod(X.shape[1:])))
        for layer, width in enumerate((*self._hidden, outputs)):
            X = _dense(host, f"layer{layer}", activation(X) if layer else X, new, width)
        return X


class ResNet(OnHost):
    """A residual network for small images, with group normalisation, which keeps rows apart.

    Pass it to `BNN` as its `network`. Channels are an image's last axis in NumPyro, and its first in
    Pyro. `ResNet((64, 128, 256, 512), 2)` is ResNet-18.

    Args:
        widths: The channels of each stage. Each stage after the first halves the image's sides.
        blocks: Residual blocks in each stage.

    References:
        He, Zhang, Ren and Sun, arXiv 1512.03385.

    Example:
        $imports
        >>> network = $package.zoo.ResNet(widths=(8, 16))
        >>> $package.zoo.BNN(network=network, likelihood="categorical", classes=10).classes
        10
    """

    def __init__(self, widths: Sequence[int] = (16, 32, 64), blocks: int = 1) -> None:
        for count in (*widths, blocks):
            check_count("widths and blocks", count)
        self.widths, self.blocks = tuple(widths), blocks

    def __call__(self, X: HostArray, new: NewWeight, outputs: int) -> HostArray:
        if X.ndim != 4:
            raise ValueError(f"A ResNet needs images with an axis of channels, not {X.shape}.")
        host, layer = self.host, functools.partial(self._layer, new)
        X = host.relu(layer("stem", X, self.widths[0], 3, 1))
        for stage, width in enumerate(self.widths):
            for block in range(self.blocks):
                name, stride = f"stage{stage}.block{block}", 2 if stage and not block else 1
                inner = host.relu(layer(f"{name}.first", X, width, 3, stride))
                inner = layer(f"{name}.second", inner, width, 3, 1)
                X = layer(f"{name}.shortcut", X, width, 1, stride) if stride > 1 else X
                X = host.relu(X + inner)
        return _dense(host, "head", host.pool(X), new, outputs)

    def _layer(
        self, new: NewWeight, name: str, X: HostArray, width: int, size: int, stride: int
    ) -> HostArray:
        X = self.host.convolve(X, _weight(new, name, width), width, size, stride)
        gain, bias = (new(f"{name}.{part}", (width,), 0) for part in ("gain", "bias"))
        return self.host.normalise(X, math.gcd(width, 4), 1 + gain, bias)


def _weight(new: NewWeight, name: str, width: int) -> HostArray:
    return lambda shape: new(f"{name}.weight", shape, math.prod(shape) // width)


def _dense(host: Primitives, name: str, X: HostArray, new: NewWeight, width: int) -> HostArray:
    X = host.dense(X, _weight(new, name, width), width)
    return X + new(f"{name}.bias", (width,), 0)


class Parameter(NamedTuple):
    """Of a user's network. `name` is its path, with dots."""

    name: str
    shape: Shape
    fan_in: int  # 0 unless it is a matrix or a convolution's kernel
    is_gain: bool  # of a normalisation, and so centred on 1


def drawn(
    parameters: Iterable[Parameter], new: NewWeight, last_layer: bool
) -> dict[str, HostArray]:
    """Values for the parameters to be sampled. They must come in the order of their use."""
    parameters = list(parameters)
    if not any(p.fan_in for p in parameters):
        raise ValueError("The network has no dense or convolutional layer.")
    if last_layer:
        layer = [p for p in parameters if p.fan_in][-1].name.rpartition(".")[0]
        parameters = [p for p in parameters if p.name.rpartition(".")[0] == layer]
    values = {p: new(p.name, p.shape, p.fan_in) for p in parameters}
    return {p.name: 1 + value if p.is_gain else value for p, value in values.items()}


def refuse_batch_norm(name: str) -> ValueError:
    return ValueError(
        f"The layer '{name}' is a batch norm, which makes a row's likelihood depend on the other "
        "rows. Use a group or layer norm. With `last_layer=True`, a trained batch norm is kept, "
        "and uses its running statistics."
    )
