"""A row's log density, and the programs that are derived from it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from minibatch_mcmc.graph.calculus import KINKS, Envelope, Jet
from minibatch_mcmc.graph.expression import VARIABLE, Expression, named
from minibatch_mcmc.graph.program import Program

# Lines times predictors. NumPy is done with so short a formula sooner than Numba is loaded.
_SHORT = 30


class RowFormula:
    """An expression of so many predictors and columns. Each program is traced when first used."""

    def __init__(
        self, expression: Expression, predictors: int, columns: int, is_busy: bool = False
    ) -> None:
        self._is_compiled = True
        self.expression, self.predictors, self._columns = expression, predictors, columns
        self.pairs = list(itertools.combinations_with_replacement(range(predictors), 2))
        self.bound = functools.cache(self._bound)
        lines = self._program(1, lambda density, etas: [density(etas)]).lines
        self._is_compiled = is_busy or lines * predictors > _SHORT

    @functools.cached_property
    def busy(self) -> RowFormula:
        """The same, compiled however short it is, for many rows at every step."""
        return RowFormula(self.expression, self.predictors, self._columns, is_busy=True)

    @functools.cached_property
    def has_kinks(self) -> bool:
        varying = {f"{VARIABLE}{at}" for at in range(self.predictors)}
        for (op, operands), name in self.expression.lines.items():
            if varying.intersection(operands):
                varying.add(name)
                if op in KINKS:
                    return True
        return False

    @functools.cached_property
    def value(self) -> Program:
        return self._program(1, lambda density, etas: [density(etas)])

    @functools.cached_property
    def slopes(self) -> Program:
        """The value, then its slope in each predictor."""
        return self._program(1, functools.partial(self._derivatives, 1))

    @functools.cached_property
    def curvatures(self) -> Program:
        """The same, then the second derivative for each of the `pairs`."""
        return self._program(1, functools.partial(self._derivatives, 2))

    @functools.cached_property
    def remainder(self) -> Program:
        """From the predictors' shifts and then their centres: the value less its expansion's change."""

        def remainder(density: Any, shifts: Sequence[Any], centres: Sequence[Any]) -> list[Any]:
            pairs = list(zip(centres, shifts, strict=True))
            terms = density([Jet.along(0, *pair, order=2) for pair in pairs]).terms
            return [
                density([a + b for a, b in pairs]) - terms.get((0,), 0.0) - terms.get((0, 0), 0.0)
            ]

        return self._program(2, remainder)

    def _bound(self, order: int) -> Program:
        """From the predictors' centres, reaches and deviations: a bound on that derivative."""

        def bound(density: Any, *inputs: Sequence[Any]) -> list[Any]:
            etas = [
                Envelope((eta - reach, eta + reach), (sd, None, None)[:order])
                for eta, reach, sd in zip(*inputs, strict=True)
            ]
            result = density(etas)
            slope = 0.0 if result.slopes[-1] is None else result.slopes[-1]
            return [slope + 0 * (result.value[1] - result.value[0])]  # NaN if it may not be finite

        return self._program(3, bound)

    def _derivatives(self, order: int, density: Any, etas: Sequence[Any]) -> list[Any]:
        terms = density([Jet.along(k, eta, 1.0, order) for k, eta in enumerate(etas)]).terms
        keys = [(), *((k,) for k in range(self.predictors)), *self.pairs * (order - 1)]
        return [terms.get(key, 0.0) * (1 + (len(set(key)) < len(key))) for key in keys]

    def _program(self, groups: int, function: Callable[..., Sequence[Any]]) -> Program:
        def traced(variables: list[Any], columns: list[Any]) -> Sequence[Any]:
            def density(etas: Sequence[Any]) -> Any:
                return self.expression.evaluate(named(etas, columns))

            return function(density, *itertools.batched(variables, self.predictors, strict=True))

        return Program(traced, groups * self.predictors, self._columns, self._is_compiled)
