"""Find latents that never moved although they could, and draws that the model forbids.

R-hat and the effective size skip a constant, so neither sees these. Nothing here uses a kernel's
moves or its reading of the factors: other states are judged by the model's log density.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.numerics.arrays import evenly_spaced
from minibatch_mcmc.results.diagnosis.check import Check
from minibatch_mcmc.results.run import Run

_MISSED_VISITS = 15  # independent draws miss this many expected visits once in three million runs
_LEAST_CHANCE = 1e-3  # a state below this has no real probability
_WORK = 2 * 10**7  # array elements that one search may pass through the log density
_EVALUATIONS = 8, 400  # the fewest and the most that this allows
_CONFIRMATIONS = 4  # draws at which another state must be likely
_CLIMBING_STEPS = 16  # for each variable, before a new start
_CHUNK = 2**22  # values compared at once

LogDensity = Callable[[Array], float]
_EARLY = 10  # one part in so many of a chain, at its start, is left out
_ROUNDING = 8  # units in the last place, by which a fixed value may differ between two points


def checks(run: Run) -> dict[str, Check]:
    """The check for frozen variables, and under PoissonGibbs the one for forbidden states."""
    model = run.model
    names = [s.name for s in model.sites if not s.observed and s.name in run.posterior]
    if not names or run.shape[1] < 2 or run.settings["temperature"] == 0:
        return {}
    # A chain may move at first, on its way to the state in which it freezes.
    late = replace(run, posterior={k: run.posterior[k][:, run.shape[1] // _EARLY :] for k in names})
    constant = {name: _is_constant(draws) for name, draws in late.posterior.items()}
    discrete = [s.name for s in model.sites if s.is_discrete and s.name in constant]
    finding = _stuck(model, {k: x for k, x in constant.items() if k not in discrete})
    finding = finding or _moves_in_another_chain(late, {name: constant[name] for name in discrete})
    result = {}
    if model.is_raw and run.has_all_latents:
        result["forbidden states"] = forbidden = _forbidden(run)
        if forbidden.ok and not finding:
            finding = _has_a_likely_alternative(late, constant)
    remedy = (
        "The chain cannot leave its present state. Run several chains and compare them. Write "
        "variables that only change together as one, or soften the factors that hold them."
        if discrete
        else "No move of it was accepted. Start elsewhere, lower `step_size`, or rescale it."
    )
    frozen = Check(not finding, float(bool(finding)), finding or "none that could move", remedy)
    return {"frozen variables": frozen, **result}


def _is_constant(draws: Array) -> Array:
    """For each chain and coordinate. Most runs are settled by their first few draws."""
    chains, count, size = *draws.shape[:2], math.prod(draws.shape[2:])
    first, step = np.reshape(draws[:, 0], (chains, 1, size)), max(_CHUNK // max(size, 1), 1)
    result = np.ones((chains, size), bool)
    for at in range(0, count, step):
        part = np.asarray(draws[:, at : at + step])
        result &= (part.reshape(*part.shape[:2], size) == first).all(1)
        if not result.any():
            break
    return result


def _stuck(model: TracedModel, constant: dict[str, Array]) -> str:
    """A continuous coordinate, unless its support fixes it, as a Cholesky factor's zeros are."""
    if not any(x.any() for x in constant.values()):
        return ""
    rng, constrain = np.random.default_rng(0), model.constrained_sites()
    points = rng.uniform(-1, 1, (2, model.layout.size))
    if model.is_raw:
        points = np.array([Domains(model).draw(rng) for _ in points])
    sides = [constrain(model.engine.to_host(point.astype(model.dtype))) for point in points]
    for name, is_constant in constant.items():
        one, other = (model.engine.to_numpy(side[name]).ravel() for side in sides)
        can_move = ~np.isclose(one, other, rtol=_ROUNDING * np.finfo(model.dtype).eps, atol=0)
        for chain, at in np.argwhere(is_constant & can_move)[:1]:
            return f"{_label(name, at, len(one))} never changes in chain {chain}"
    return ""


def _is_missed(chance: Array | float, draws: int) -> Array:
    return np.greater(chance, max(_MISSED_VISITS / draws, _LEAST_CHANCE))


def _moves_in_another_chain(run: Run, constant: dict[str, Array]) -> str:
    for name, is_constant in constant.items():
        for chain in np.flatnonzero(is_constant.any(1)) if run.shape[0] > 1 else ():
            draws = run.posterior[name].reshape(*run.shape, -1)
            shares = np.mean([(x != draws[chain, 0]).mean(0) for x in draws], 0)
            # Another chain's visits are not independent, so only a large share of them counts.
            for at in np.flatnonzero(is_constant[chain] & _is_missed(shares / 4, run.shape[1]))[:1]:
                return (
                    f"{_label(name, at, len(shares))} never changes in chain {chain}, "
                    f"but differs from that value in {shares[at]:.0%} of all draws"
                )
    return ""


def _state(run: Run, chain: int, draw: int) -> Array:
    parts = [np.ravel(run.posterior[name][chain, draw]) for name in run.model.layout.shapes]
    return np.concatenate(parts, dtype=float)


def _log_density(model: TracedModel, state: Array) -> float:
    terms = model.terms(model.sites, state.astype(model.dtype))
    return float(np.fmax(sum(x.sum(dtype=float) for x in terms), -np.inf))


def _evaluations(model: TracedModel) -> int:
    width = max(1, *(site.log_prob.width for site in model.sites))
    return int(np.clip(_WORK // width, *_EVALUATIONS))


def _forbidden(run: Run) -> Check:
    """Of an even sample of the draws, with each chain's first and last."""
    (chains, draws), domains = run.shape, Domains(run.model)
    spread = evenly_spaced(draws, max(_evaluations(run.model) // chains, 2))
    states = (_state(run, chain, at) for chain in range(chains) for at in np.unique(spread))
    allowed = [domains.holds(x) and _log_density(run.model, x) > -np.inf for x in states]
    count = allowed.count(False)
    return Check(
        count == 0,
        count / len(allowed),
        f"{count:,} of the {len(allowed):,} draws examined",
        "The model gives these draws no probability. Check that its constraints can all hold.",
    )


def _has_a_likely_alternative(run: Run, constant: dict[str, Array]) -> str:
    """Change discrete variables that never moved, alone and jointly, with the rest as drawn."""
    model, domains, (chains, draws) = run.model, Domains(run.model), run.shape
    is_frozen = np.concatenate([constant[name] for name in model.layout.shapes], 1)
    is_frozen &= domains.is_discrete & (domains.highest > domains.lowest)
    if not is_frozen.any():
        return ""
    # A variable that is frozen in only some chains has been compared with the others already.
    chain = int(is_frozen.sum(1).argmax())
    frozen, budget = np.flatnonzero(is_frozen[chain]), _evaluations(model)
    states = [_state(run, chain, at) for at in evenly_spaced(draws, _CONFIRMATIONS)]
    levels = [_log_density(model, state) for state in states]

    def gain(values: Array, at: int = 0) -> float:
        changed = states[at].copy()
        changed[frozen] = values
        rounding = 4 * np.finfo(model.dtype).eps * abs(levels[at])
        return _log_density(model, changed) - levels[at] - float(rounding)

    here, ends = states[0][frozen], (domains.lowest[frozen], domains.highest[frozen])
    sites = np.searchsorted([at.stop for at in model.layout.slices.values()], frozen, "right")
    joint = ((values, gain(values)) for values in _joint_changes(here, *ends, sites, budget))
    for search in (joint, _chains_of_changes(here, *ends, gain), _climbs(*ends, gain)):
        for values, first in itertools.islice(search, budget):
            if (values != here).any() and _is_missed(special.expit(first), draws):
                chance = special.expit(min(gain(values, at) for at in range(len(states))))
                if _is_missed(chance, draws):
                    return _described(model, frozen[values != here], chance, chain, chains)
    return ""


def _joint_changes(
    here: Array, lowest: Array, highest: Array, sites: Array, budget: int
) -> Iterator[Array]:
    """Every joint value if there are few. Else relabellings, of all sites and of each."""
    counts = (highest - lowest + 1).astype(int)
    if np.log(counts).sum() <= math.log(budget):
        yield from (lowest + np.array(x) for x in itertools.product(*map(range, counts)))
        return
    groups = [sites >= 0, *(sites == site for site in np.unique(sites) if np.ptp(sites))]
    for by, is_member in itertools.product(range(counts.max()), groups):
        for changed in (here - lowest + by + 1, by - (here - lowest)):
            yield np.where(is_member, lowest + changed % counts, here)


def _chains_of_changes(
    here: Array, lowest: Array, highest: Array, gain: LogDensity
) -> Iterator[tuple[Array, float]]:
    """Each single change. Then, from the likeliest, further changes that lose no probability."""
    rng, counts, singles = np.random.default_rng(0), (highest - lowest + 1).astype(int), []

    def changes(values: Array, j: int) -> Iterator[tuple[Array, float]]:
        for by in range(1, counts[j]):
            changed = values.copy()
            changed[j] = lowest[j] + (here[j] - lowest[j] + by) % counts[j]
            yield changed, gain(changed)

    for j in rng.permutation(len(here)):
        for values, level in changes(here, j):
            singles.append((level, j, values[j]))
            yield values, level
    for level, first, value in sorted(singles, reverse=True):
        values = here.copy()
        values[first] = value
        for j in np.argsort(np.abs(np.arange(len(here)) - first), kind="stable")[1:]:
            for changed, new in changes(values, j):
                yield changed, new
                if new > level - 1:
                    values, level = changed, new


def _climbs(lowest: Array, highest: Array, gain: LogDensity) -> Iterator[tuple[Array, float]]:
    """From random values, take single changes that lose nothing. This can end in a distant mode."""
    rng = np.random.default_rng(0)
    while True:
        values = rng.integers(lowest, highest + 1).astype(float)
        level = gain(values)
        for j in rng.integers(len(values), size=_CLIMBING_STEPS * len(values)):
            changed, count = values.copy(), highest[j] - lowest[j] + 1
            changed[j] = lowest[j] + (values[j] - lowest[j] + rng.integers(1, count)) % count
            yield changed, (new := gain(changed))
            if new >= level:
                values, level = changed, new


def _described(model: TracedModel, places: Array, chance: float, chain: int, chains: int) -> str:
    name, at = next((k, at) for k, at in model.layout.slices.items() if places[0] < at.stop)
    first = _label(name, places[0] - at.start, at.stop - at.start)
    subject = f"{first} and {len(places) - 1:,} more never change"
    subject = subject if len(places) > 1 else f"{first} never changes"
    where = f" in chain {chain}" * (chains > 1)
    return f"{subject}{where}, though other values have a chance of {chance:.1%} against these"


def _label(name: str, at: int, size: int) -> str:
    return f"{name}[{at}]" if size > 1 else name
