"""Follow an axis through the programs inside a loop, a branch, a solver or a derivative rule."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from minibatch_mcmc.arrays import HostArray, HostFunction
from minibatch_mcmc.graph import axes
from minibatch_mcmc.graph.axes import InputAxes
from minibatch_mcmc.graph.nodes import Node, ancestors, evaluate
from minibatch_mcmc.graph.operations import Basic
from numpyro_ext.tracing import row_rules
from numpyro_ext.tracing.calls import Bind, WithDerivative, example_of
from numpyro_ext.tracing.jaxpr_graph import in_graph

_PROGRAMS = ("jaxpr", "cond_jaxpr", "body_jaxpr", "branches", "jaxprs")
type _Axis = tuple[Node, int]


class _Program(NamedTuple):
    """Places count through an equation's operands, and on through its results."""

    jaxpr: Any
    inputs: Sequence[int]
    outputs: Sequence[int]
    may_sum: bool = False  # over the rows, as a gradient does


def is_nested(node: Node) -> bool:
    is_control = node.name in ("scan", "while", "cond", "custom_linear_solve")
    return is_control or isinstance(node.call, WithDerivative)


class Nest:
    """All the axes that the rules tie to one axis of a node, however deep they lie.

    A loop feeds its outputs back to its inputs, so ties are followed both ways.

    Attributes:
        input_axes: See `graph.axes.along`.
    """

    def __init__(self, node: Node, axis: int) -> None:
        self._ties: defaultdict[_Axis, list[_Axis]] = defaultdict(list)
        self._graphs: dict[Node, list[tuple[Any, list[Node], list[Node]]]] = {}
        self._plain: list[tuple[Node, bool]] = []  # and whether each may sum over the rows
        self._forbidden: set[_Axis] = set()
        self._scanned: dict[Node, Node] = {}
        operands = {x: Node(Basic.LATENT, x.shape) for x in node.inputs}
        self._top = replace(node, inputs=tuple(operands[x] for x in node.inputs))
        self._open(self._top, may_sum=False, keeps_rules=True)
        reached, pending = set(), [(self._top, axis)]
        while pending:
            if (found := pending.pop()) not in reached:
                reached.add(found)
                pending += self._ties[found]
        self._axes = dict(reached)
        is_apart = len(self._axes) == len(reached) and self._forbidden.isdisjoint(reached)
        is_apart = is_apart and all(self._is_apart(*pair) for pair in self._plain)
        self.input_axes: InputAxes | None = (
            [self._axes.get(x) for x in self._top.inputs] if is_apart else None
        )

    def resized(self, length: int) -> HostFunction:
        return self._resized(self._top, length)

    def _open(self, node: Node, may_sum: bool, keeps_rules: bool) -> None:
        call = node.call
        assert isinstance(call, Bind)
        results = [Node(Basic.LATENT, x.aval.shape) for x in call.equation.outvars]
        results[call.output] = node
        ends, stacked = [*node.inputs, *results], []
        keeps_rules = keeps_rules and not isinstance(call, WithDerivative)
        self._graphs[node] = []
        for program in _programs(node, call):
            inputs, outputs = in_graph(program.jaxpr, lambda _: keeps_rules)
            self._graphs[node].append((program.jaxpr, inputs, outputs))
            pairs = zip([*inputs, *outputs], [*program.inputs, *program.outputs], strict=False)
            for inner, outer in ((x, ends[at]) for x, at in pairs):
                shift = len(outer.shape) - len(inner.shape)  # 1 for what a scan goes along
                stacked += [(outer, 0)] * shift
                self._tie_all(outer, inner, shift)
            for inner in ancestors(outputs):
                if is_nested(inner):
                    self._open(inner, may_sum or program.may_sum, keeps_rules)
                elif inner not in inputs:
                    self._add(inner, may_sum or program.may_sum)
        carried = list(_carried(node, call))
        for start, end in carried:
            self._tie_all(ends[start], ends[end], 0)
        self._tie(stacked)
        if stacked:
            self._scanned[node] = stacked[0][0]
        # A backward pass carries sums of gradients along; any other carry links a row to the last.
        self._forbidden.update(stacked if carried and not may_sum else ())

    def _add(self, node: Node, may_sum: bool) -> None:
        self._plain.append((node, may_sum))
        for axis in range(len(node.shape)):
            if (found := axes.along(node, axis, row_rules.along)) is None:
                self._forbidden.add((node, axis))
            else:
                pairs = zip(node.inputs, found, strict=True)
                self._tie([(node, axis), *((x, at) for x, at in pairs if at is not None)])

    def _tie(self, group: Sequence[_Axis]) -> None:
        for one in group:
            self._ties[one] += group

    def _tie_all(self, outer: Node, inner: Node, shift: int) -> None:
        for axis in range(len(inner.shape)):
            self._tie([(outer, axis + shift), (inner, axis)])

    def _is_apart(self, node: Node, may_sum: bool) -> bool:
        """Whether it takes the rows of its inputs just as its rule says."""
        given = [self._axes.get(x) for x in node.inputs]
        if node not in self._axes:
            return may_sum or all(at is None for at in given)
        return given == list(axes.along(node, self._axes[node], row_rules.along) or ())

    def _resized(self, node: Node, length: int) -> HostFunction:
        call = node.call
        assert isinstance(call, Bind)
        if node not in self._graphs:
            return row_rules.resized(node, self._axes[node], length) if node in self._axes else call
        functions = [self._function(*graph[1:], length) for graph in self._graphs[node]]
        if isinstance(call, WithDerivative):
            return _with_derivative(call, *functions)
        jaxprs = {}
        for (old, inputs, _), function in zip(self._graphs[node], functions, strict=True):
            shapes = (self._shape(x, length) for x in inputs)
            examples = map(example_of, old.in_avals, shapes, strict=True)
            jaxprs[id(old)] = jax.make_jaxpr(function)(*examples)
        params = dict(call.params)
        for key in params.keys() & _PROGRAMS:
            params[key] = jax.tree.map(lambda old: jaxprs[id(old)], params[key])
        if node in self._scanned:
            params["length"] = self._shape(self._scanned[node], length)[0]
        return replace(call, params=params)

    def _shape(self, node: Node, length: int) -> list[int]:
        return [length if at == self._axes.get(node) else n for at, n in enumerate(node.shape)]

    def _function(self, inputs: list[Node], outputs: list[Node], length: int) -> HostFunction:
        def run(*values: HostArray) -> list[HostArray]:
            known = dict(zip(inputs, values, strict=True))
            for node in (x for x in ancestors(outputs) if x.call):
                operands = (known.get(x, x.value) for x in node.inputs)
                known[node] = self._resized(node, length)(*operands)
            return evaluate(outputs, known)

        return run


def _programs(node: Node, call: Bind) -> Iterator[_Program]:
    count, params = len(node.inputs), call.params
    operands, results = range(count), range(count, count + len(call.equation.outvars))
    if isinstance(call, WithDerivative):
        yield _Program(call.forward, operands, results)
        cotangents = [results[at] for at in call.floats]
        yield _Program(call.backward, [*operands, *cotangents], call.moving, may_sum=True)
    elif node.name == "scan":
        yield _Program(params["jaxpr"], operands, results)
    elif node.name == "cond":
        yield from (_Program(branch, operands[1:], results) for branch in params["branches"])
    elif node.name == "while":
        own, state = params["cond_nconsts"], operands[count - len(results) :]
        yield _Program(params["cond_jaxpr"], [*operands[:own], *state], ())
        yield _Program(params["body_jaxpr"], operands[own:], results)
    else:
        start, given = 0, operands[sum(params["const_lengths"]) :]
        for jaxpr, own in zip(params["jaxprs"], params["const_lengths"], strict=True):
            if jaxpr is not None:
                yield _Program(jaxpr, [*operands[start : start + own], *given], results)
            start += own


def _carried(node: Node, call: Bind) -> Iterator[tuple[int, int]]:
    """The places of each operand and result that are one variable, at its start and at its end."""
    count, end, carried = len(node.inputs), len(node.inputs), 0
    if node.name == "while":
        carried = len(call.equation.outvars)
    elif node.name == "custom_linear_solve":
        carried = count - sum(call.params["const_lengths"])
    elif node.name == "scan":  # its operands are constants, carries, and arrays to go along
        body, equation = call.params["jaxpr"], call.equation
        end = sum(map(_has_same_rank, body.in_avals, equation.invars, strict=True))
        carried = sum(map(_has_same_rank, body.out_avals, equation.outvars, strict=True))
    return ((end - carried + at, count + at) for at in range(carried))


def _has_same_rank(aval: Any, variable: Any) -> bool:
    return len(aval.shape) == len(variable.aval.shape)


def _with_derivative(call: WithDerivative, forward: Any, backward: Any) -> HostFunction:
    def cotangents_of(values: Sequence[HostArray], cotangents: Sequence[HostArray]) -> Any:
        results = backward(*values, *(cotangents[at] for at in call.floats))
        return tuple(map(dict(zip(call.moving, results, strict=True)).get, range(len(values))))

    function = jax.custom_vjp(forward)
    function.defvjp(lambda *values: (forward(*values), values), cotangents_of)
    return lambda *values: function(*call.as_traced(values))[call.output]
