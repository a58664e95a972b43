"""Run a model on new data in blocks of rows and draws, so that memory does not grow with either."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array, HostArray
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.model.arguments import Call, named_arrays, replaced, signature_of
from minibatch_mcmc.model.bound import Quantities, Simulation
from minibatch_mcmc.model.validation import explaining_shapes
from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.results.fit import Fit
from minibatch_mcmc.results.prediction.frames import is_frame, matched, matched_call

_BLOCK = 2**20  # numbers in a block's largest array, which then stays near the cache
_FEWEST_ROWS, _MOST_ROWS = 256, 2048
_COMPARED_ROWS = 32
Summary = Callable[..., tuple[HostArray, ...]]
_ROUNDING = 1e-3, 1e-5  # relative and absolute; float32 sums change with the size of a batch


def unsummarised(*values: HostArray) -> tuple[HostArray, ...]:
    return values


class Blocks:
    def __init__(self, fit: Fit, call: Call, site: str | None, location: Quantities) -> None:
        model = fit.model
        self._fit, self.site = fit, model.observed(site)
        self.to_numpy = model.traced.engine.to_numpy
        if lost := sorted(set(model.traced.layout.shapes) - set(fit.draws)):
            raise ValueError(f"The draws of {lost} were not kept, and a prediction needs them.")
        layout = model.traced.layout
        self._draws = {name: fit.draws[name] for name in layout.shapes if name not in layout.empty}
        self._fixed = {name: fit.draws[name][0] for name in layout.empty}
        args, kwargs = matched_call(model, call)
        bound = signature_of(model.function).bind(*args, **kwargs)
        self._trained, self.y = named_arrays(model.function, *model.call), None
        self._y_name = self.site.name
        if parameter := model.argument_of(self.site):
            self.y, self._y_name = bound.arguments.get(parameter.name), parameter.name
            if parameter.default is None:
                bound.arguments[parameter.name] = None
        self._call = bound.args, bound.kwargs
        self._arrays = named_arrays(model.function, *self._call)
        for name, array in self._arrays.items():
            if len(array) == 0:
                raise ValueError(f"The argument `{name}` is empty.")
        self._width = max(self.site.log_prob.width // max(self.site.value.shape[:1] or (1,)), 1)
        self.rows = max(map(len, self._arrays.values()), default=0)
        self._array = model.runtime.arrays.place
        self._columns = {
            id(x): self.to_numpy(x) for x in self._arrays.values() if len(x) == self.rows
        }
        self._chunk = int(np.clip(_BLOCK // self._width, _FEWEST_ROWS, _MOST_ROWS))
        if self.rows <= self._chunk or not self._rows_are_independent(location):
            # As constants, the model may also read their values in Python.
            self._chunk, self._columns = self.rows, {}
        whole = {
            id(x): model.argument(x)
            for name, x in self._arrays.items()
            if id(x) not in self._columns
            and not (is_frame(x) and is_frame(self._trained.get(name)))
        }
        self._call = replaced(self._call, lambda x: whole.get(id(x), x))
        with explaining_shapes(self._arrays):
            first = {name: np.asarray(fit.draws[name][0]) for name in layout.shapes}
            model.check_indices(self.site.name, first, replaced(self._call, self._as_column))

    def _as_column(self, value: Any) -> Any:
        """A host's array, as in a chunk, since a traced index cannot address NumPy's. A file stays."""
        is_column = id(value) in self._columns and type(value) is np.ndarray
        return self._array(value) if is_column else value

    @property
    def draws(self) -> int:
        return self._fit.count

    def observations(self, y: Any) -> Array:
        """A user's values of the site, with any columns in the training data's order."""
        return self.to_numpy(matched(self._fit.model, "y", y, self._trained.get(self._y_name)))

    def each(
        self, quantities: Quantities, summary: Summary, y: Array | None = None, repeats: int = 1
    ) -> Iterator[Iterator[tuple[int, tuple[Array, ...]]]]:
        """For each chunk of rows, for each batch of draws: their number and their summary.

        Chunks overlap at the end, so that all have one shape. `joined` undoes that.
        """
        simulate = self._simulation(quantities, summary)
        size = max(self._chunk * max(self._width, repeats), self._fit.model.traced.layout.size)
        batches = -(-self.draws // max(_BLOCK // size, 1))
        length = -(-self.draws // batches)

        def of_chunk(rows: slice) -> Iterator[tuple[int, tuple[Array, ...]]]:
            columns = [self._array(x[rows]) for x in self._columns.values()]
            for first in range(0, self.draws, length):
                draws = {name: x[first : first + length] for name, x in self._draws.items()}
                with explaining_shapes(self._arrays):
                    values = simulate(draws, columns, None if y is None else y[rows], first)
                yield min(length, self.draws - first), values

        if self._chunk == self.rows:
            yield of_chunk(slice(None))
            return
        for start in range(0, self.rows, self._chunk):
            start = min(start, self.rows - self._chunk)
            yield of_chunk(slice(start, start + self._chunk))

    def joined(self, parts: list[Array]) -> Array:
        """One result per chunk, as one array."""
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([*parts[:-1], parts[-1][len(parts) * self._chunk - self.rows :]])

    def _simulation(self, quantities: Quantities, summary: Summary) -> Simulation:
        return self._fit.model.simulation(
            self.site.name, self._fixed, self._call_with, quantities, summary
        )

    def _call_with(self, columns: list[HostArray]) -> Call:
        new = dict(zip(self._columns, columns, strict=True))
        return replaced(self._call, lambda x: new.get(id(x), x))

    def _rows_are_independent(self, location: Quantities) -> bool:
        """A model that centres its data, say, must see all rows at once.

        Chunks go to the model as it is written, where a graph would not show a use of `len(X)`. So
        the host runs it on some rows, and on a few of those in another order.
        """
        first = {name: x[:1] for name, x in self._draws.items()}
        simulate = functools.partial(self._simulation(location, unsummarised), first)
        some, places = evenly_spaced(self.rows, _COMPARED_ROWS), np.arange(_COMPARED_ROWS)[::-3]
        try:
            many, few = (
                simulate([self._array(x[rows]) for x in self._columns.values()], None, 0)
                for rows in (some, some[places])
            )
        except (*SHAPE_ERRORS, AttributeError, KeyError):  # the last two if it needs a data frame
            return False  # if the fault is not the chunk's, the run on all rows reports it
        return many[0].shape[:2] == (1, len(some)) and all(
            np.allclose(a if a.shape == b.shape else a[:, places], b, *_ROUNDING, True)
            for a, b in zip(many, few, strict=True)
        )
