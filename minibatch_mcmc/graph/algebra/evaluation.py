"""Evaluate a normal form, on arrays or on any `Number`."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.algebra.forms import Atom, Product, Sum


def inputs_of(form: Sum) -> list[Atom]:
    """Those that it depends on, in the order in which they were made."""
    seen: set[Atom] = set()
    pending = list(form.atoms)
    while pending:
        if (atom := pending.pop()) not in seen:
            seen.add(atom)
            pending += [x for operand in atom.operands for x in operand.atoms]
    return sorted((x for x in seen if x.op is None), key=lambda x: x.serial)


def evaluated(form: Sum, inputs: Mapping[Atom, Any]) -> Any:
    """Terms that differ only in their data are taken together, so a factor of zero bounds to zero."""

    @functools.cache
    def of_atom(atom: Atom) -> Any:
        if atom.op is None:
            return inputs[atom]
        operands = list(map(of_sum, atom.operands))
        return operands[0] if atom.op is scalars.add else atom.op(*operands)

    def of_product(product: Product) -> Any:
        return _folded(
            operator.mul, [_raised(of_atom(atom), power) for atom, power in product], 1.0
        )

    def of_sum(total: Sum) -> Any:
        factors: defaultdict[Product, list[Any]] = defaultdict(list)
        for product, by in total.terms.items():
            varying, data = (tuple(x for x in product if x[0].varies is v) for v in (True, False))
            factors[varying].append(by * of_product(data))
        terms = [_folded(operator.add, x, 0.0) * of_product(key) for key, x in factors.items()]
        return _folded(operator.add, terms, 0.0)

    return of_sum(form)


def _folded(combine: Callable[[Any, Any], Any], items: list[Any], empty: float) -> Any:
    return functools.reduce(combine, items) if items else empty


def _raised(x: Any, power: int) -> Any:
    if power < 0:
        return _raised(scalars.reciprocal(x), -power)
    if power == 1:
        return x
    even = scalars.square(_raised(x, power // 2))
    return even * x if power % 2 else even
