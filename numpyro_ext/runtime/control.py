"""Loops, branches and gradients that JAX can compile."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from minibatch_mcmc.arrays import HostArray, HostFunction
from minibatch_mcmc.runtime.protocols import Scalar


class JaxControl:
    scalars: Any = jnp

    def scalar(self, value: HostArray) -> Scalar:
        return value

    def loop[Carry](
        self, start: Scalar, stop: Scalar, body: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry:
        return jax.lax.fori_loop(start, stop, body, carry)

    def select[Carry](
        self, condition: Scalar, if_true: Callable[[], Carry], if_false: Carry
    ) -> Carry:
        return jax.lax.cond(condition, if_true, lambda: if_false)

    def compile(self, function: HostFunction) -> HostFunction:
        return jax.jit(function, inline=True)

    def value_and_grad(self, function: HostFunction) -> HostFunction:
        return jax.value_and_grad(function)


def when[Carry](condition: HostArray, update: Callable[[Carry], Carry], value: Carry) -> Carry:
    """`update(value)` if `condition`. Under `vmap`, `cond` would run the update at every step."""
    loop = jax.lax.while_loop
    return loop(lambda s: s[0], lambda s: (False, update(s[1])), (condition, value))[1]
