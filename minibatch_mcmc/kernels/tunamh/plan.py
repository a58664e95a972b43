"""Choose the cheapest of TunaMH's exact routes. The choice rests on counts, and never on a clock."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import CannotMinibatch, FullDataWarning
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.kernels.plan import Nuts, Plan, Problem
from minibatch_mcmc.kernels.tunamh.chain import TunaChain
from minibatch_mcmc.kernels.tunamh.local import RandomWalk
from minibatch_mcmc.kernels.tunamh.options import MINIBATCH, NUTS, WHOLE_PASS, TunaOptions
from minibatch_mcmc.kernels.tunamh.planner import Planner
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.numerics.threads import numerics

_SETTINGS = {"kernel": "TunaMH", "exact": 1, "temperature": 1.0}


def make_plan(problem: Problem, options: TunaOptions, bounds: Mapping[str, Array] | None) -> Plan:
    """`bounds` are the user's, by site."""
    model, planner, causes = problem.model, Planner(problem, options), list[CannotMinibatch]()
    builders = {MINIBATCH: lambda: planner.minibatch(bounds), WHOLE_PASS: planner.whole_pass}
    with numerics():
        for route in (route for route in builders if options.route in (None, route)):
            try:
                chain = problem.runtime.random.seeded(builders[route])
                return _with_chain(model, _as_asked(chain, options), route, causes)
            except CannotMinibatch as cause:
                if options.route:
                    raise InvalidModel(f"TunaMH cannot take the {route} route: {cause}.") from None
                causes.append(cause.with_traceback(None))
        jumps = problem.runtime.random.seeded(planner.jumps)
    nuts = Nuts(options.steps_per_draw or 1, planner.whitening, jumps)
    return with_nuts(model, options, nuts, causes)


def with_nuts(
    model: TracedModel, options: TunaOptions, nuts: Nuts, causes: list[CannotMinibatch]
) -> Plan:
    settings = _settings(model, NUTS, nuts.steps_per_draw, causes)
    if not options.route:
        line = f"\n  The cause is in {settings['line']}\n" if settings["line"] else " "
        warnings.warn(
            f"TunaMH is taking exact full-data steps (NUTS): {settings['reason']}.{line}"
            'The draws are right. Pass `route="nuts"` to go straight there, with no warning.',
            FullDataWarning,
            stacklevel=2,
        )
    jumps = nuts.jumps.settings if nuts.jumps and nuts.has_charts else {}
    return Plan(nuts._replace(tuning=options.for_nuts), settings | jumps, model)


def _with_chain(
    model: TracedModel, chain: TunaChain, route: str, causes: list[CannotMinibatch]
) -> Plan:
    settings = _settings(model, route, chain.steps_per_draw, causes) | chain.test.settings
    settings |= {"modes": len(chain.mixture.weights)} if chain.mixture else {}
    return Plan(chain, settings, model)


def _settings(
    model: TracedModel, route: str, steps: int, causes: list[CannotMinibatch]
) -> dict[str, Any]:
    settings = {"route": route, "minibatch": int(route == MINIBATCH), "steps_per_draw": steps}
    if route != MINIBATCH:
        reasons = dict.fromkeys(map(str, causes)) or ["that route was asked for"]
        nodes = [cause.node for cause in causes if cause.node]
        settings |= {
            "reason": "; and ".join(reasons),
            "line": _line(model, nodes[0]) if nodes else "",
        }
    return _SETTINGS | settings


def _line(model: TracedModel, node: Node) -> str:
    """The user's line that made it; or, if a distribution of the host's did, that of its site."""
    return node.line() or model.site_of(node).line


def _as_asked(chain: TunaChain, options: TunaOptions) -> TunaChain:
    if options.step_size is not None:
        chain = replace(
            chain,
            whitening=Whitening.identity(len(chain.whitening.mean)),
            starts=chain.whitening.theta(chain.starts),
            moves=RandomWalk(),
            local_steps=1,
            jumps=0,
            steps_per_draw=1,
            step_size=options.step_size,
            longest_step=None,
        )
    return replace(chain, steps_per_draw=options.steps_per_draw or chain.steps_per_draw)
