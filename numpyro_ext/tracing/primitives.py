"""JAX's primitives in the vocabulary of the core's graph."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.nodes import Kind
from minibatch_mcmc.graph.operations import (
    AddAt,
    Basic,
    Broadcast,
    Contract,
    Move,
    Op,
    Opaque,
    Reduce,
    Solve,
)
from numpyro_ext.tracing.lookups import lookup_of

_SAME_NAME = "add sqrt exp expm1 log log1p square tanh cos sin floor ceil sign"
_SAME_NAME += " lgamma erf erfc rsqrt exp2 log2 sinh cosh tan"
SCALARS = {name: getattr(scalars, name) for name in _SAME_NAME.split()} | {
    "add_any": scalars.add,
    "sub": scalars.subtract,
    "mul": scalars.multiply,
    "div": scalars.divide,
    "neg": scalars.negative,
    "abs": scalars.absolute,
    "pow": scalars.power,
    "integer_pow": scalars.power,
    "logistic": scalars.expit,
    "max": scalars.maximum,
    "min": scalars.minimum,
    "rem": scalars.fmod,
    "and": scalars.bitwise_and,
    "or": scalars.bitwise_or,
    "xor": scalars.bitwise_xor,
    "not": scalars.bitwise_not,
    "eq": scalars.equal,
    "ne": scalars.not_equal,
    "lt": scalars.less,
    "le": scalars.less_equal,
    "gt": scalars.greater,
    "ge": scalars.greater_equal,
    "is_finite": scalars.isfinite,
    "atan": scalars.arctan,
    "asinh": scalars.arcsinh,
    "atanh": scalars.arctanh,
}
# JAX's own functions whose bodies are series and special cases.
FUNCTIONS = {f"_{name}": getattr(scalars, name) for name in ("betaln", "log_ndtr", "logit", "ndtr")}
_REDUCTIONS = {
    "reduce_sum": scalars.add,
    "reduce_prod": scalars.multiply,
    "reduce_max": scalars.maximum,
    "reduce_min": scalars.minimum,
}
_TESTS = {"reduce_and": scalars.logical_and, "reduce_or": scalars.logical_or}


def lowered(equation: Any) -> Op:
    name, params = equation.primitive.name, equation.params
    kinds = [kind_of(x.aval) for x in equation.invars]
    match name:
        case "div" if kinds[0] == "i":
            return scalars.trunc_divide
        case _ if op := SCALARS.get(name):
            return scalars.ON_TRUTHS.get(op, op) if kinds[0] == "b" else op
        case "convert_element_type":
            return (
                Basic.COPY if kinds[0] == kind_of(equation.outvars[0].aval) == "f" else Basic.CAST
            )
        case "copy":
            return Basic.COPY
        case "stop_gradient":
            return Basic.CAST
        case "reshape" | "squeeze":
            return Move((0,)) if name == "reshape" and params["dimensions"] else Basic.RESHAPE
        case "broadcast_in_dim":
            return Broadcast(tuple(params["broadcast_dimensions"]))
        case _ if name in _REDUCTIONS or (name in _TESTS and kinds[0] == "b"):
            return Reduce((_REDUCTIONS | _TESTS)[name], tuple(params["axes"]))
        case "dot_general":
            return Contract(*params["dimension_numbers"])
        case "select_n" if kinds[0] == "b" and len(kinds) == 3:
            return Move((2, 1), is_choice=True)
        case "concatenate" | "stack" | "select_n":
            return Move(tuple(range(name == "select_n", len(kinds))))
        case "gather" | "dynamic_slice":
            return Move((0,), lookup_of(equation))
        case "slice" | "transpose" | "rev" | "split" | "unstack" | "tile":
            return Move((0,))
        case "pad" | "dynamic_update_slice":
            return Move((0, 1))
        case "scatter" if params["update_jaxpr"] is None:
            return Move((0, 2))
        case "scatter-add" if [len(x.aval.shape) for x in equation.invars] == [1, 2, 1] and (
            params["dimension_numbers"].inserted_window_dims and params["mode"].name != "CLIP"
        ):
            return AddAt()
        case "triangular_solve" if params["left_side"] and not (
            params["transpose_a"] or params["unit_diagonal"]
        ):
            return Solve(params["lower"])
    return Opaque(name, (0, 1) if name == "conv_general_dilated" else (), "callback" in name)


def kind_of(aval: Any) -> Kind:
    return (
        "f" if jnp.issubdtype(aval.dtype, jnp.floating) else "b" if aval.dtype == np.bool_ else "i"
    )
