"""One output of a jaxpr's equation, as a function of its operands."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core

from minibatch_mcmc.arrays import HostArray
from numpyro_ext.host_internals import low_level_jaxpr
from numpyro_ext.tracing.primitives import kind_of


@dataclass(eq=False, repr=False)
class Bind:
    """Given a float64 operand, it works in float64 if the primitive allows that."""

    equation: Any
    output: int
    params: Mapping[str, Any]

    def __repr__(self) -> str:
        return repr((self.output, _plain(self.params)))

    def __call__(self, *values: HostArray) -> HostArray:
        return self.outputs(*values[: len(self.equation.invars)])[self.output]

    def outputs(self, *values: HostArray) -> Sequence[HostArray]:
        primitive, params = self.equation.primitive, dict(self.params)
        if "bitcast" in primitive.name or any(core.jaxprs_in_params(params)):
            values = self.as_traced(values)
        elif any(value.dtype == np.float64 for value in values):
            widen = functools.partial(jax.lax.convert_element_type, new_dtype=np.float64)
            values = tuple(widen(x) if kind_of(x) == "f" else x for x in values)
            params = {key: _widened(value) for key, value in params.items()}
        result = primitive.bind(*values, **primitive.get_bind_params(params))
        return result if primitive.multiple_results else [result]

    def as_traced(self, values: Sequence[HostArray]) -> tuple[HostArray, ...]:
        """Widened operands, in their own precision again."""
        return tuple(
            value
            if value.dtype == x.aval.dtype or kind_of(x.aval) != "f"
            else jax.lax.convert_element_type(value, x.aval.dtype)
            for value, x in zip(values, self.equation.invars, strict=True)
        )


@dataclass(eq=False, repr=False)
class WithDerivative(Bind):
    """A call with a derivative of its own. JAX holds that only for the shapes it was traced with."""

    moving: Sequence[int]  # the operands that are differentiated

    def __repr__(self) -> str:
        return repr((self.output, self.params.get("call_jaxpr") or _plain(self.params)))

    @functools.cached_property
    def forward(self) -> Any:
        """A jaxpr for its values."""
        inputs = [example_of(x.aval) for x in self.equation.invars]
        return self.params.get("call_jaxpr") or low_level_jaxpr(self.outputs, *inputs)

    @property
    def floats(self) -> list[int]:
        return [at for at, x in enumerate(self.equation.outvars) if kind_of(x.aval) == "f"]

    @functools.cached_property
    def backward(self) -> Any:
        """A jaxpr from the operands and the `floats` outputs' cotangents to those of `moving`."""

        def backward(values: list[HostArray], cotangents: list[HostArray]) -> Any:
            def call(*moving: HostArray) -> list[HostArray]:
                given = dict(enumerate(values)) | dict(zip(self.moving, moving, strict=True))
                results = self.outputs(*given.values())
                return [results[at] for at in self.floats]

            return jax.vjp(call, *(values[at] for at in self.moving))[1](cotangents)

        inputs = [example_of(x.aval) for x in self.equation.invars]
        cotangents = [example_of(self.equation.outvars[at].aval) for at in self.floats]
        return low_level_jaxpr(backward, inputs, cotangents)


def example_of(aval: Any, shape: Sequence[int] | None = None) -> Any:
    return jax.ShapeDtypeStruct(shape or aval.shape, aval.dtype, weak_type=aval.weak_type)


def _widened(param: Any) -> Any:
    return np.dtype(np.float64) if isinstance(param, np.dtype) and param == np.float32 else param


def _plain(params: Any) -> Any:
    """Without functions, whose text is not their meaning."""
    if isinstance(params, Mapping):
        return {key: _plain(item) for key, item in params.items()}
    if isinstance(params, list | tuple):
        return [_plain(item) for item in params]
    return None if callable(params) else params
