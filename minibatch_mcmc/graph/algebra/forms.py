"""A normal form for formulas: a sum of products of atoms. Equal terms cancel in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.calculus import KINKS
from minibatch_mcmc.graph.scalar_op import ScalarOp

type Product = tuple[tuple[Atom, int], ...]  # atoms in order, with their powers
_POSITIVE = scalars.exp, scalars.softplus
_NEGATIVE = scalars.log_ndtr, scalars.log1m_exp_neg
_NOT_NEGATIVE = scalars.absolute, scalars.less, scalars.log1p_square
_FOR_POSITIVES = scalars.log, scalars.log1m_exp_neg


@dataclass(eq=False)
class Atom:
    """An input, or an operation on forms. With `add` as its operation, it is a sum in brackets.

    Attributes:
        varies: Whether the latents change it.
        sign: 1 if it is never negative, -1 if it is never positive, or else 0.
        is_never_zero: Known to be so.
        is_smooth: It has no kink or step.
        is_total: It takes no logarithm of what might be negative.
    """

    serial: int
    varies: bool
    sign: int = 0
    is_never_zero: bool = False
    is_smooth: bool = True
    is_total: bool = True
    op: ScalarOp | None = None
    operands: tuple[Sum, ...] = ()

    @staticmethod
    def of(serial: int, op: ScalarOp, operands: tuple[Sum, ...]) -> Atom:
        first, *rest = operands
        sign, is_never_zero = (
            int(op in _POSITIVE + _NOT_NEGATIVE) - (op in _NEGATIVE),
            op in _POSITIVE,
        )
        match op:
            case scalars.add:
                sign, is_never_zero = first.sign, first.is_never_zero
            case scalars.maximum:
                signs = [x.sign for x in operands]
                sign = 1 if 1 in signs else max(signs)
            case scalars.where:
                sign = rest[0].sign * (rest[0].sign == rest[1].sign)
                is_never_zero = all(x.is_never_zero for x in rest)
        varies, atoms = any(x.varies for x in operands), [a for x in operands for a in x.atoms]
        is_smooth = not (varies and op in KINKS) and all(x.is_smooth for x in atoms)
        is_total = (op not in _FOR_POSITIVES or first.sign > 0) and all(x.is_total for x in atoms)
        return Atom(serial, varies, sign, is_never_zero, is_smooth, is_total, op, operands)


class Sum:
    """`terms` maps each product to its factor. The empty product stands for 1."""

    def __init__(self, terms: Mapping[Product, float]) -> None:
        self.terms = {product: by for product, by in terms.items() if by != 0}

    @cached_property
    def key(self) -> Any:
        return frozenset(self.terms.items())

    @cached_property
    def atoms(self) -> list[Atom]:
        return [atom for product in self.terms for atom, _ in product]

    @cached_property
    def varies(self) -> bool:
        return any(atom.varies for atom in self.atoms)

    @property
    def number(self) -> float | None:
        return None if self.atoms else self.terms.get((), 0.0)

    @cached_property
    def sign(self) -> int:
        """See `Atom`. Zero counts as never negative."""
        signs = {sign_of(product) * (1 if by > 0 else -1) for product, by in self.terms.items()}
        return 0 if len(signs) > 1 else next(iter(signs), 1)

    @property
    def is_never_zero(self) -> bool:
        return bool(self.sign) and any(all(x.is_never_zero for x, _ in p) for p in self.terms)

    def applications(self, *ops: ScalarOp) -> Iterator[tuple[float, Atom]]:
        """The terms that are a number times one of these operations."""
        for product, by in self.terms.items():
            if len(product) == 1 and product[0][1] == 1 and product[0][0].op in ops:
                yield by, product[0][0]

    def only(self, by: float, op: ScalarOp) -> Atom | None:
        """That atom, if the whole sum is this multiple of that operation."""
        found = [x for factor, x in self.applications(op) if factor == by]
        return found[0] if found and len(self.terms) == 1 else None


def sign_of(product: Product) -> int:
    sign = 1
    for atom, power in product:
        sign *= atom.sign if power % 2 else 1
    return sign


def in_order(product: Product) -> list[tuple[int, int]]:
    """A key to sort products by, which is the same in every process."""
    return [(atom.serial, power) for atom, power in product]
