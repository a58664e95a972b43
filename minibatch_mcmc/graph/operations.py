"""The closed set of operations that each host lowers its own to."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from minibatch_mcmc.arrays import Shape
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.scalar_op import ScalarOp


class Basic(enum.Enum):
    """The operations with no settings."""

    LATENT = enum.auto()
    CONSTANT = enum.auto()
    RANDOM = enum.auto()  # fresh random numbers, or their key
    COPY = enum.auto()  # also a cast from one type of float to another
    CAST = enum.auto()  # any other change of type, or a value without its gradient
    RESHAPE = enum.auto()


@dataclass(frozen=True)
class Streamed:
    """The array at this place in a stream's batch."""

    place: int


@dataclass(frozen=True)
class Broadcast:
    axes: Shape  # the output's axis for each of the input's


@dataclass(frozen=True)
class Reduce:
    """The reduced axes are dropped, or are left with length one."""

    combine: ScalarOp
    axes: Shape


@dataclass(frozen=True)
class Contract:
    """A matrix product. The output has the batch axes, then each side's free axes."""

    summed: tuple[Shape, Shape]
    batch: tuple[Shape, Shape]


@dataclass(frozen=True)
class Solve:
    """The `x` for which `a @ x = b`, where the first input `a` is triangular."""

    is_lower: bool


@dataclass(frozen=True)
class AddAt:
    """To a vector, each entry of the third input is added at the place that the second gives."""


class Index(NamedTuple):
    """One index of a lookup."""

    input: int  # the one that holds it
    component: int | None  # its place along that input's last axis, if that holds several
    axes: Shape  # the output's axis for each of that input's other axes
    along: int  # the table's axis
    last: int  # the largest value that is in range


@dataclass(frozen=True)
class Lookup:
    """How a move indexes its first input."""

    indices: tuple[Index, ...]
    wraps: bool  # whether a negative index counts from the end
    fill: float | None  # the result if an index is out of range; None to take the nearest entry


@dataclass(frozen=True)
class Move:
    """Each element is a copy of one in the inputs at `sources`. The other inputs say which."""

    sources: tuple[int, ...]
    lookup: Lookup | None = None
    is_choice: bool = False  # the first input picks the first source if true, or else the second


@dataclass(frozen=True)
class Opaque:
    """Only the host knows what it computes, so no reader may look inside."""

    name: str
    factors: tuple[int, ...] = ()  # the two inputs that it multiplies, if it is a network's layer
    calls_python: bool = False


type Op = (
    Basic | ScalarOp | Streamed | Broadcast | Reduce | Contract | Solve | AddAt | Move | Opaque
)


def is_view(op: Op) -> bool:
    """Whether it only gives its one input another shape."""
    return op in (Basic.COPY, Basic.RESHAPE) or isinstance(op, Broadcast)


def is_sum(op: Op) -> bool:
    """Whether it adds up the products of its inputs' elements, of which a plain sum has one."""
    return isinstance(op, Contract) or (isinstance(op, Reduce) and op.combine is scalars.add)
