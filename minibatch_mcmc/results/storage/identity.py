"""What makes two runs the same run, in terms that do not depend on a library's version."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.arguments import named_arrays, signature_of
from minibatch_mcmc.model.bound import BoundModel
from minibatch_mcmc.model.domains import Domains
from minibatch_mcmc.numerics.chunks import digest
from minibatch_mcmc.results.storage.formulas import LEAST_DIGESTED
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target

Identity = dict[str, Any]  # by what a user would call each entry
_WIDEST = 2**24  # numbers in one array of an evaluation on all rows
_PLAIN = bool | int | float | str | None
# How far another machine's rounding may move a value, as a share of its terms' sizes: near the
# origin, and at a draw, where terms may nearly cancel.
_TIGHT, LOOSE = 1e-5, 1e-3
# Settings that stored runs have, and that are now None unless they are given.
_FORMER_DEFAULTS = (("the setting `exploration`", 0.1),)
# Where a density and a schedule are sampled. Stored runs hold the results, so neither may change.
_NEAR_ZERO, _STEPS = 0.3, (0, 100, 10_000)


class Density:
    """Each site's log density at a point. A very large or random one is tried on a few rows."""

    def __init__(self, model: BoundModel) -> None:
        self.model, traced = model, model.traced
        self._sites = [
            site
            for site in traced.sites
            if not site.log_prob.random
            and (traced.is_raw or not site.observed or site.log_prob.extent <= _WIDEST)
        ]

    def near_origin(self) -> Identity:
        traced, rng = self.model.traced, np.random.default_rng(0)
        if traced.is_raw:
            return self.at(Domains(traced).draw(rng))
        return self.at(rng.uniform(-_NEAR_ZERO, _NEAR_ZERO, traced.layout.size))

    def at(self, theta: Array) -> Identity:
        traced, sites = self.model.traced, self._sites
        theta, has_all = theta.astype(traced.dtype), len(sites) == len(traced.sites)
        if traced.untraceable and has_all:  # a branch in Python may give other sites at each point
            by_site = traced.host_run(theta, None)[0]
        else:
            by_site = dict(zip((x.name for x in sites), traced.terms(sites, theta), strict=True))
        terms = {f"site '{name}'": values for name, values in by_site.items()}
        forms = {f"site '{site.name}'": [site.distribution, *site.shape] for site in sites}
        if not has_all:
            terms["likelihood"] = self._passes(theta[None], np.arange(self._passes.chunk))[0]
        return {
            f"the model's {name}": {
                "form": forms.get(name),
                "sum": float(x.sum()),
                "size": float(np.abs(x).sum()),
            }
            for name, values in terms.items()
            for x in [np.nan_to_num(values.astype(float), posinf=0, neginf=0)]
        }

    @functools.cached_property
    def _passes(self) -> Passes:
        return Passes(Target(self.model.traced, self.model.runtime))


def identify(density: Density, options: Any, settings: Mapping[str, Any]) -> Identity:
    model = density.model
    given = {**settings, **{f.name: getattr(options, f.name) for f in dataclasses.fields(options)}}
    to_numpy = model.traced.engine.to_numpy
    described = {f"the setting `{name}`": _described(x, to_numpy) for name, x in given.items()}
    if callable(size := given.get("step_size")):
        described["the setting `step_size`"] = [float(size(step)) for step in _STEPS]
    return described | _data(model) | density.near_origin()


def differences(stored: Identity, present: Identity, tolerance: float = _TIGHT) -> list[str]:
    """Only the first kind of difference, since other data also give another density."""
    # A setting that a later release adds was at its default.
    compared = (k for k in stored | present if k in stored or not k.startswith("the setting"))
    present = present | {
        k: x for k, x in _FORMER_DEFAULTS if stored.get(k) == x and present.get(k) is None
    }
    names = [
        name for name in compared if not _agree(stored.get(name), present.get(name), tolerance)
    ]
    return [name for name in names if name.split()[1] == names[0].split()[1]]


def _agree(stored: Any, present: Any, tolerance: float) -> bool:
    if isinstance(stored, dict) and isinstance(present, dict) and "sum" in stored:
        is_near = abs(stored["sum"] - present["sum"]) <= tolerance * max(stored["size"], 1)
        return is_near and stored["form"] == present["form"]
    return bool(stored == present)


def _described(value: Any, to_numpy: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _described(item, to_numpy) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_described(item, to_numpy) for item in value]
    if callable(value):
        return getattr(getattr(value, "func", value), "__name__", type(value).__name__)
    if isinstance(value, _PLAIN | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    return digest(to_numpy(value))


def _data(model: BoundModel) -> Identity:
    traced, (args, kwargs) = model.traced, model.call
    named = named_arrays(model.function, args, kwargs)
    arrays = {name: traced.engine.to_numpy(array) for name, array in named.items()}
    arguments = signature_of(model.function).bind_partial(*args, **kwargs).arguments
    result = {f"the argument `{k}`": repr(x) for k, x in arguments.items() if isinstance(x, _PLAIN)}
    result |= {f"the argument `{name}`": digest(array) for name, array in arrays.items()}
    shapes = {array.shape for array in arrays.values()}
    others = [
        digest(array)
        for array in traced.constants(site.log_prob for site in traced.sites)
        if array.size >= LEAST_DIGESTED and not (traced.engine.on_disk and array.shape in shapes)
    ]
    rows = traced.stream and [traced.stream.rows, traced.stream.batch_size]
    return result | {"the loader": rows, "the arrays that the model reads": sorted(set(others))}
