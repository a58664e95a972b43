"""Arithmetic on normal forms, with the identities of exponentials and logarithms.

Logarithms are pushed inwards and exponentials merged. The shift in a log-sum-exp then cancels, a
probability that was formed only to have its logarithm taken never appears, and a clamp moves to the
outside, where few rows come near it. Each rule is an identity wherever the formula is a number.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.algebra.forms import Atom, Product, Sum, in_order
from minibatch_mcmc.graph.number import Number
from minibatch_mcmc.graph.scalar_op import ScalarOp, Smooth

# Stands for infinity in data, as in the logit of a choice that is not offered. Its exponential is
# zero all the same, and a slope of zero times it is still zero.
FAR = 1e30
_UNREDUCED = scalars.logaddexp, scalars.log1m_exp_neg, scalars.log, scalars.log1p_square


class Form(Sum, Number):
    """A sum that simplifies as it is computed with."""

    def __init__(self, algebra: Algebra, terms: Mapping[Product, float]) -> None:
        super().__init__(terms)
        self.algebra = algebra

    def through(self, op: ScalarOp, *operands: Any) -> Form:
        return self.algebra.apply(op, *operands)

    @property
    def parts(self) -> list[Form]:
        return [Form(self.algebra, {product: by}) for product, by in self.terms.items()]


class Algebra:
    """Keeps one atom for each distinct operation, so that forms can be compared."""

    def __init__(self) -> None:
        self._atoms: dict[Any, Atom] = {}
        self._serials = itertools.count()
        self.logs: dict[Any, tuple[Form, Form]] = {}  # forms by their keys, with their logarithms

    def input(self, varies: bool, sign: int = 0, is_never_zero: bool = False) -> Form:
        return self.of(Atom(next(self._serials), varies, sign, is_never_zero))

    def of(self, value: Form | Atom | float) -> Form:
        if isinstance(value, Atom):
            return Form(self, {((value, 1),): 1.0})
        return value if isinstance(value, Form) else Form(self, {(): float(value)})

    def apply(self, op: ScalarOp, *operands: Any) -> Form:
        forms = list(map(self.of, operands))
        if not any(x.atoms for x in forms):
            with np.errstate(all="ignore"):
                return self.of(op(*(np.float64(x.number) for x in forms)))
        if rule := _RULES.get(op):
            return self.of(rule(*forms))
        if isinstance(op, Smooth) or op is scalars.floor:
            return self.atom(op, *forms)
        if op.spelling:
            return self.of(op.spelling(*forms))
        raise CannotMinibatch("it takes a remainder or rounds, which has no bound")

    def atom(self, op: ScalarOp, *operands: Form) -> Form:
        key = op, *(x.key for x in operands)
        if key not in self._atoms:
            self._atoms[key] = Atom.of(next(self._serials), op, operands)
        return self.of(self._atoms[key])


def _operands(atom: Atom) -> tuple[Form, ...]:
    return cast(tuple[Form, ...], atom.operands)


def _plain_sum(first: Form, *others: tuple[float, Form]) -> Form:
    terms = dict(first.terms)
    for factor, other in others:
        for product, by in other.terms.items():
            terms[product] = terms.get(product, 0.0) + factor * by
    return Form(first.algebra, terms)


def _scaled(x: Form, factor: float) -> Form:
    return Form(x.algebra, {product: by * factor for product, by in x.terms.items() if factor})


def _add(a: Form, b: Form) -> Form:
    """Two chances that make up 1, or a chance's complement, become one exponential."""
    total = _tidied(_plain_sum(a, (1, b)))
    bends = (x for atom in total.atoms if atom.op is scalars.exp for x in atom.operands[0].atoms)
    if len(total.terms) == 2 and any(x.op in (scalars.softplus, scalars.log_ndtr) for x in bends):
        for sign in (1, -1):
            log = _log_of_sum(_scaled(total, sign))
            if log is not None and not any(log.applications(*_UNREDUCED)):
                return _scaled(_exp(log), sign)
    return total


def _tidied(x: Form) -> Form:
    """Apply the identities among a sum's terms that make it shorter."""

    def length(form: Form) -> tuple[int, int]:
        bends = form.applications(scalars.softplus, scalars.logaddexp, scalars.maximum)
        return len(list(bends)), len(form.terms)

    for by, atom in x.applications(scalars.softplus, scalars.logaddexp, scalars.maximum):
        for equal in _equal_forms(atom):
            other = _plain_sum(x, (-by, x.algebra.of(atom)), (by, equal))
            if length(other) < length(x):
                return _tidied(other)
    return x


def _equal_forms(atom: Atom) -> Iterable[Form]:
    a, *rest = _operands(atom)
    softplus = functools.partial(a.algebra.atom, scalars.softplus)
    if atom.op is scalars.softplus:
        return [_plain_sum(softplus(-a), (1, a))]
    b, gap = rest[0], a - rest[0]
    if atom.op is scalars.maximum:
        return [_plain_sum(_logaddexp(a, b), (-1, softplus(-abs(gap))))]
    return [_plain_sum(b, (1, softplus(gap))), _plain_sum(a, (1, softplus(-gap)))]


def _multiply(a: Form, b: Form) -> Form:
    """Data are multiplied out, so that terms can cancel. Anything else keeps its brackets."""
    a, b = (b, a) if a.varies or b.number is not None else (a, b)
    if (number := a.number) is not None:
        return _scaled(b, number)
    terms = (_product(a.algebra, [(a, 1), (x, 1)]) for x in ([b] if a.varies else b.parts))
    return _plain_sum(a.algebra.of(0), *((1, x) for x in terms))


def _product(algebra: Algebra, factors: Iterable[tuple[Form, int]]) -> Form:
    scale, powers, exponents = np.float64(1), dict[Atom, int](), []
    for form, times in factors:
        if len(form.terms) > 1:
            lead, unit = _normalised(form)
            form = _scaled(algebra.atom(scalars.add, unit), lead)
        ((product, by),) = form.terms.items() or [((), 0.0)]
        scale *= np.float64(by) ** times
        for atom, power in product:
            if atom.op is scalars.exp:
                exponents.append((power * times, _operands(atom)[0]))
            else:
                powers[atom] = powers.get(atom, 0) + power * times
    ((product, by),) = _exp(_plain_sum(algebra.of(0), *exponents)).terms.items() or [((), 0.0)]
    for atom, power in powers.items():
        if atom.op is scalars.absolute and power and power % 2 == 0:  # the square has no kink
            others = [(algebra.of(x), n) for x, n in (*product, *powers.items()) if x is not atom]
            return _scaled(_product(algebra, [(_operands(atom)[0], power), *others]), scale * by)
    atoms = sorted([*product, *(x for x in powers.items() if x[1])], key=lambda x: x[0].serial)
    if len(atoms) == 1 and atoms[0][0].op is scalars.add and atoms[0][1] == 1:
        return _scaled(_operands(atoms[0][0])[0], float(scale * by))
    return Form(algebra, {tuple(atoms): float(scale * by)})


def _normalised(x: Form) -> tuple[float, Form]:
    """As a factor, and a form that is the same for all its multiples."""
    lead = x.terms[max(x.terms, key=in_order)]
    return lead, Form(x.algebra, {product: by / lead for product, by in x.terms.items()})


def _power(x: Form, power: Form) -> Form:
    times = power.number
    if times is not None and times.is_integer():
        if times < 0 and x.sign and (log := _log_of_sum(_scaled(x, x.sign))) is not None:
            return _scaled(_exp(_scaled(log, times)), x.sign**times)
        return _product(x.algebra, [(x, int(times))])
    if times is None and not (power.varies or x.sign > 0):
        raise CannotMinibatch("it raises what may be negative to a power in the data")
    return _exp(power * _log(x))


def _exp(x: Form) -> Form:
    x = _tidied(x)
    return x.algebra.atom(scalars.exp, x) if x.atoms else scalars.exp(x)


def _log(x: Form) -> Form:
    if x.key not in x.algebra.logs:
        x.algebra.logs[x.key] = x, _new_log(x)
    return x.algebra.logs[x.key][1]


def _new_log(x: Form) -> Form:
    algebra = x.algebra
    if (log := _log_of_clamp(x)) is not None or (log := _log_of_sum(x)) is not None:
        return log
    if len(x.terms) != 1:
        return algebra.atom(scalars.log, x)
    ((product, by),) = x.terms.items()
    known = [(atom, power) for atom, power in product if _has_plain_log(atom)]
    rest = Form(algebra, {tuple(pair for pair in product if pair not in known): by})
    if known:
        logs = ((power, _plain_log(algebra, atom)) for atom, power in known)
        return _tidied(_plain_sum(scalars.log(_product(algebra, [(rest, 1)])), *logs))
    if len(product) == 1 and product[0][1] == -1:
        return -_log(_product(algebra, [(x, -1)]))
    return algebra.atom(scalars.log, x)


def _has_plain_log(atom: Atom) -> bool:
    return atom.op is scalars.exp or (not atom.varies and atom.sign > 0)


def _plain_log(algebra: Algebra, atom: Atom) -> Form:
    if atom.op is scalars.exp:
        return _operands(atom)[0]
    log = algebra.atom(scalars.log, algebra.of(atom))
    return log if atom.is_never_zero else algebra.atom(scalars.maximum, log, algebra.of(-FAR))


def _log_of_sum(x: Form) -> Form | None:
    """Of several exponentials, of which one may be taken away; or of a number and a square."""
    if len(x.terms) < 2 or not x.varies:
        return None
    if all(map(_has_plain_log, x.atoms)):
        added, taken = (
            [scalars.log(_scaled(part, sign)) for part in x.parts if part.sign == sign]
            for sign in (1, -1)
        )
        if not taken:
            return functools.reduce(scalars.logaddexp, added)
        if len(added) == len(taken) == 1:
            return added[0] + _log1m_exp_neg(added[0] - taken[0])
    elif len(x.terms) == 2 and x.sign > 0 and (first := x.terms.get(())):
        ((product, by),) = (x - first).terms.items()
        if all(power % 2 == 0 or _has_plain_log(atom) for atom, power in product):
            of = x.algebra.of
            roots = (of(a) ** (power / 2) for a, power in product)
            root = functools.reduce(_multiply, roots, of(math.sqrt(by / first)))
            return math.log(first) + scalars.log1p_square(root)
    return None


def _log_of_clamp(x: Form) -> Form | None:
    """A logarithm is monotone, so it can go inside a clamp, if it is sure to be a number there."""
    clamps = list(x.applications(scalars.maximum))
    if len(clamps) != 1 or len(x.atoms) != 1:
        return None
    by, clamp = clamps[0]
    inner, limit = (x.terms.get((), 0.0) + _scaled(end, by) for end in _operands(clamp))
    if limit.number is None or limit.number < 0:
        return None
    log, end = _log(inner), scalars.log(limit)
    if not all(atom.is_total for atom in log.atoms):
        return None
    return (scalars.maximum if by > 0 else scalars.minimum)(log, end)


def _log1m_exp_neg(x: Form) -> Form:
    if atom := x.only(1, scalars.softplus):
        return -_softplus(-_operands(atom)[0])
    if atom := x.only(-1, scalars.log_ndtr):
        return scalars.log_ndtr(-_operands(atom)[0])
    return x.algebra.atom(scalars.log1m_exp_neg, x) if x.atoms else scalars.log1m_exp_neg(x)


def _softplus(x: Form) -> Form:
    """Of the log odds against a chance, it is minus the logarithm of that chance."""
    logs = x.algebra.logs
    for chance, log in logs.values():
        _, against = logs.get(_plain_sum(x.algebra.of(1), (-1, chance)).key, (None, None))
        if against is not None and _plain_sum(against, (-1, log)).key == x.key:
            return -log
    return x.algebra.atom(scalars.softplus, x)


def _logaddexp(a: Form, b: Form) -> Form:
    if -math.inf in (a.number, b.number):
        return b if a.number == -math.inf else a
    shared = Form(a.algebra, {p: by for p, by in a.terms.items() if b.terms.get(p) == by})
    a, b = sorted((_plain_sum(x, (-1, shared)) for x in (a, b)), key=lambda x: bool(x.atoms))
    if not b.atoms:
        return shared + scalars.logaddexp(a, b)
    if not a.atoms and abs(a.terms.get((), 0.0)) < _MODEST:
        return _plain_sum(shared, (1, a), (1, _softplus(_plain_sum(b, (-1, a)))))
    for base, other in ((a, b), (b, a)):
        if any(base.applications(scalars.softplus)):
            form = _plain_sum(base, (1, _softplus(_tidied(_plain_sum(other, (-1, base))))))
            if not any((form := _tidied(form)).applications(scalars.softplus)):
                return _plain_sum(shared, (1, form))
    return _plain_sum(shared, (1, a.algebra.atom(scalars.logaddexp, a, b)))


def _maximum(a: Form, b: Form) -> Form:
    a, b = (a, b) if a.atoms else (b, a)
    if b.number in (-math.inf, math.inf):
        return a if b.sign < 0 else b
    sign = _plain_sum(a, (-1, b)).sign
    return a if sign > 0 else b if sign < 0 else a.algebra.atom(scalars.maximum, a, b)


def _absolute(x: Form) -> Form:
    if x.sign:
        return _scaled(x, x.sign)
    lead, unit = _normalised(x)
    return _scaled(x.algebra.atom(scalars.absolute, unit), abs(lead))


def _less(a: Form, b: Form) -> Form | float:
    if b.number == math.inf or a.number == -math.inf:
        return 1.0
    if (gap := a - b).sign > 0 or gap.is_never_zero:
        return float(gap.sign < 0)
    return a.algebra.atom(scalars.less, gap, a.algebra.of(0))


def _equal(a: Form, b: Form) -> Form | float:
    """Two smooth functions of the latents are equal everywhere, or next to nowhere."""
    if a.key == b.key or {a.number, b.number} & {math.inf, -math.inf}:
        return float(a.key == b.key)
    gap = a - b
    if gap.varies and all(atom.is_smooth for atom in gap.atoms):
        return 0.0
    return 1 - (a < b) - (b < a)


def _where(condition: Form, a: Form, b: Form) -> Form:
    if condition.number is not None or a.key == b.key:
        return b if condition.number == 0 else a
    if not condition.varies:
        a, b = (x.algebra.of(-FAR) if x.number == -math.inf else x for x in (a, b))
    return a.algebra.atom(scalars.where, condition, a, b)


_MODEST = 1e3  # a number that can be added and taken away again with no loss that matters
_RULES: dict[ScalarOp, Any] = {
    scalars.add: _add,
    scalars.subtract: lambda a, b: _add(a, -b),
    scalars.negative: lambda x: _scaled(x, -1),
    scalars.multiply: _multiply,
    scalars.divide: lambda a, b: a * b**-1,
    scalars.reciprocal: lambda x: x**-1,
    scalars.square: lambda x: x**2,
    scalars.power: _power,
    scalars.exp: _exp,
    scalars.log: _log,
    scalars.softplus: _softplus,
    scalars.logaddexp: _logaddexp,
    scalars.maximum: _maximum,
    scalars.absolute: _absolute,
    scalars.less: _less,
    scalars.equal: _equal,
    scalars.isfinite: lambda _: 1.0,  # the check against the host finds a row for which it is not
    scalars.where: _where,
}
