"""Read any row likelihood from its traced operations, as a scalar formula of linear predictors."""

import contextlib
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph import scalars
from minibatch_mcmc.graph.affinity import is_affine
from minibatch_mcmc.graph.algebra.evaluation import evaluated, inputs_of
from minibatch_mcmc.graph.algebra.forms import Atom
from minibatch_mcmc.graph.algebra.rules import FAR, Algebra, Form
from minibatch_mcmc.graph.axes import reduced_length
from minibatch_mcmc.graph.engine import Engine
from minibatch_mcmc.graph.moves import is_chosen_by_latents
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.graph.operations import (
    AddAt,
    Basic,
    Broadcast,
    Contract,
    Move,
    Reduce,
    Solve,
    is_view,
)
from minibatch_mcmc.graph.scalar_op import ScalarOp
from minibatch_mcmc.numerics.arrays import without_repeats
from minibatch_mcmc.targets.predictors.affine import Affine
from minibatch_mcmc.targets.predictors.cut import Cut
from minibatch_mcmc.targets.predictors.linearize import Linearizer
from minibatch_mcmc.targets.predictors.places import Place, Places, is_equal
from minibatch_mcmc.targets.predictors.reader import RowDensity

_LONGEST = 32  # of an axis within a row. Each entry adds its lines to the formula
_MOST_PREDICTORS = 40  # a row's curvature has an entry for each pair
_MOST_STEPS = 20_000


def traced_density(engine: Engine, linearizer: Linearizer, term: Node) -> tuple[RowDensity, Array]:
    """Each element of `term` is a row. Also gives flags for the rows that the latents change."""
    reading = _Reading(engine, linearizer, term)
    form, counts = reading.without_mask(reading.read(term, reading.places.own))
    inputs = inputs_of(form)
    choices = {x: reading.choices[x] for x in inputs if reading.is_among(x, inputs)}
    inputs = [x for x in inputs if x not in choices] + [x for x, _ in choices.values()]
    if sum(x.varies for x in inputs) > _MOST_PREDICTORS:
        raise CannotMinibatch(f"a row has more than {_MOST_PREDICTORS} linear predictors", term)

    def density(*values: Any) -> Any:
        known = dict(zip(inputs, values, strict=True))
        for atom, (index, options) in choices.items():
            known[atom] = sum((known[index] == k) * known[x] for k, x in enumerate(options()))
        return evaluated(form, known)

    return RowDensity(density, *map(reading.argument, inputs)), counts


class _Reading:
    def __init__(self, engine: Engine, linearizer: Linearizer, term: Node) -> None:
        self._engine, self._linearizer, self._shape = engine, linearizer, term.shape
        self._cut, self._algebra = Cut(term, linearizer.is_coefficient), Algebra()
        self.places = Places(engine, term.shape)
        self._constants = dict(
            zip(nodes := self._cut.constants, engine.constants(nodes), strict=True)
        )
        self._forms: dict[Any, Form] = {}
        self._columns: dict[Atom, Array] = {}
        self._predictors: dict[Atom, tuple[Node, Place]] = {}
        # A predictor that picks one of a row's others: the index, and a function that gives those.
        self.choices: dict[Atom, tuple[Atom, Any]] = {}

    def argument(self, atom: Atom) -> Array | Affine:
        if atom in self._columns:
            return self._columns[atom]
        node, place = self._predictors[atom]
        return self._linearizer.affine(node).take(place, self._shape)

    def is_among(self, atom: Atom, inputs: Sequence[Atom]) -> bool:
        return atom in self.choices and set(self.choices[atom][1]()) <= set(inputs)

    def without_mask(self, form: Form) -> tuple[Form, Array]:
        """Less the terms that are only data, and any `where` that leaves some rows only those."""
        counts = np.array(True)
        while True:
            terms = {p: by for p, by in form.terms.items() if any(x.varies for x, _ in p)}
            form = Form(self._algebra, terms)
            chosen = [x for x in form.applications(scalars.where) if len(terms) == 1]
            if not chosen:
                return form, counts
            ((by, (condition, *branches)),) = ((by, x.operands) for by, x in chosen)
            if condition.varies or all(x.varies for x in branches):
                return form, counts
            with np.errstate(all="ignore"):
                columns = {x: self._columns[x].astype(np.float32) for x in inputs_of(condition)}
                counts = counts & ((evaluated(condition, columns) != 0) == branches[0].varies)
            form = by * Form(self._algebra, branches[branches[1].varies].terms)

    def read(self, node: Node, place: Place) -> Form:
        if (key := (node, *map(id, place))) not in self._forms:
            if len(self._forms) > _MOST_STEPS:
                raise CannotMinibatch(f"a row takes more than {_MOST_STEPS:,} operations", node)
            self._forms[key] = self._translated(node, place)
        return self._forms[key]

    def _translated(self, node: Node, place: Place) -> Form:
        if isinstance(node.op, Broadcast):
            return self.read(*self.places.operands(node, place)[0])
        if is_view(node.op):
            (source,) = node.inputs
            return self.read(source, self.places.reshaped(place, node.shape, source.shape))
        if not node.latent:
            if node not in self._constants:
                self._constants[node] = self._engine.constant(node)
            return self._column(self.places.values(self._constants[node], place))
        if self._linearizer.is_coefficient(node):
            return self._coefficient(node, place)
        if node.stated is not node:
            return self.read(node.stated, place)
        if self._cut.is_predictor(node):
            return self._predictor(node, place)
        try:
            return self._computed(node, place)
        except CannotMinibatch as cause:
            raise CannotMinibatch(str(cause), cause.node or node) from None

    def _coefficient(self, node: Node, place: Place) -> Form:
        """A scale is read as the exponential that it is, and `k - 1` as a function of `k`."""
        stated, is_fixed = node.stated, all(at.size == 1 for at in place)
        is_plain = isinstance(stated.op, ScalarOp) or stated.op is Basic.CAST
        is_open = is_plain and sum(x.latent for x in stated.inputs) == 1
        if is_fixed:
            is_open = is_plain or (isinstance(stated.op, Move) and not is_affine(stated))
        if node.kind != "f":  # a truth cannot be expanded around
            return self._computed(stated, place)
        with contextlib.suppress(CannotMinibatch):
            form = self._computed(stated, place) if is_open else None
            if form is not None and all(x.is_smooth and x.is_total for x in form.atoms):
                return form
        return self._predictor(node, place)

    def _computed(self, node: Node, place: Place) -> Form:
        def operands(position: int = 0) -> list[Form]:
            return [self.read(*pair) for pair in self.places.operands(node, place, position)]

        match node.op:
            case Move((first, second), is_choice=True):
                pairs = self.places.operands(node, place)
                if (condition := self.read(*pairs[0])).number is not None:
                    return self.read(*pairs[first if condition.number else second])
                return scalars.where(condition, self.read(*pairs[first]), self.read(*pairs[second]))
            case Move() if not is_chosen_by_latents(node):
                (source, at, _), *others = self.places.sources(node, place)
                form = self.read(source, at)
                for source, at, is_used in others:
                    form = scalars.where(self._column(is_used), self.read(source, at), form)
                return form
            case Basic.CAST if node.kind == "b":
                return scalars.not_equal(*operands(), 0.0)
            case Basic.CAST if node.kind == "f" or node.inputs[0].kind != "f":
                return operands()[0]
            case ScalarOp() as op if _is_as_named(node, op):
                return op(*operands())
            case Reduce() | Contract() if 0 < reduced_length(node) <= _LONGEST:
                combine = node.op.combine if isinstance(node.op, Reduce) else scalars.add
                if _is_as_named(node, combine):
                    products = (operands(at) for at in range(reduced_length(node)))
                    return reduce(combine, (reduce(operator.mul, x) for x in products))
            case Solve() if node.shape[-2] <= _LONGEST and place[-2].size == 1:
                return self._substituted(node, node.op, place)
            case AddAt() | Reduce() | Contract() if not self._linearizer.is_coefficient(node):
                self._linearizer.affine(node)
                return self._predictor(node, place)
            case Move():
                raise CannotMinibatch("an index depends on the latents")
        raise CannotMinibatch(f"no bound is known for `{node.name}` of a row's latents")

    def _substituted(self, node: Node, solve: Solve, place: Place) -> Form:
        """One entry of the solution of a triangular system, from those before it."""
        one, (*batch, row, column) = self.places.one, place

        def entry(array: Node, *at: Array) -> Form:
            at = (*batch, *at)[-len(array.shape) :]
            return self.read(
                array, tuple(x if n > 1 else one(0) for x, n in zip(at, array.shape, strict=True))
            )

        matrix, right = node.inputs
        total = entry(right, row, column)
        for other in range(row.item()) if solve.is_lower else range(row.item() + 1, node.shape[-2]):
            total -= entry(matrix, row, one(other)) * entry(node, one(other), column)
        return total / entry(matrix, row, row)

    def _predictor(self, node: Node, place: Place) -> Form:
        form = self._algebra.input(varies=True)
        self._predictors[form.atoms[0]] = node, place
        for axis, at in enumerate(place):
            is_pick = at.size > 1 and not any(at is x for x in self.places.own)
            if (
                is_pick
                and node.shape[axis] <= _LONGEST
                and not self._linearizer.is_coefficient(node)
            ):
                others = [
                    (*place[:axis], self.places.one(k), *place[axis + 1 :])
                    for k in range(node.shape[axis])
                ]
                self.choices[form.atoms[0]] = (
                    self._column(at).atoms[0],
                    lambda others=others: [self.read(node, x).atoms[0] for x in others],
                )
        return form

    def _column(self, values: Array) -> Form:
        values = without_repeats(values)
        if values.size == 1:
            return self._algebra.of(values.item())
        if values.dtype.kind == "f" and np.isneginf(values).any():
            values = np.maximum(values, np.float32(-FAR))
        for atom, other in self._columns.items():
            if is_equal(values, other):
                return self._algebra.of(atom)
        least = np.fmin.reduce(values, None)
        form = self._algebra.input(False, int(least >= 0), bool(least > 0))
        self._columns[form.atoms[0]] = values
        return form


def _is_as_named(node: Node, op: ScalarOp) -> bool:
    """A sum of truths is their OR, and torch's logic takes any numbers for truths."""
    if op in scalars.LOGICAL:
        return all(x.kind == "b" for x in node.inputs)
    return node.kind != "b" or op is not scalars.add
