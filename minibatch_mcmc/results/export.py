"""Draws and their statistics as the installed ArviZ's own container."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.model.traced import Site
from minibatch_mcmc.model.validation import streams_refused
from minibatch_mcmc.results.containers import as_arviz
from minibatch_mcmc.results.host import Host
from minibatch_mcmc.results.run import Run

MOST_LOG_LIKELIHOOD_BYTES = 4 * 2**30
_OWN_AXES = ("chain", "draw")
_MOST_AT_ONCE = 2**24  # numbers in one array of an evaluation on all rows


def to_arviz(
    host: Host,
    mcmc: Any,
    /,
    *,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    log_likelihood: bool = False,
) -> Any:
    """The draws, their statistics and the observed data, for ArviZ.

    The result is a `DataTree`, with the settings that the kernel chose in `posterior.attrs`. A site
    named `chain` or `draw` gets a trailing underscore, as does an axis whose name is in use.

    Args:
        mcmc: The host's `MCMC`, after a run with one of this package's kernels.
        coords: The labels of each named axis, as in ArviZ.
        dims: The names of each site's axes. By default, its plates name them.
        log_likelihood: Add each row's log likelihood at each draw, for `arviz.loo`. It is refused
            if it would take more than 4 GiB.

    Example:
        $fitted
        >>> $package.to_arviz(mcmc).posterior["slope"].shape
        (1, 400)
    """
    run = host.read_run(mcmc)
    sites = [s for s in run.model.sites if s.observed and s.value.size and not s.value.varies]
    fixed = run.model.layout.empty
    groups = {
        "posterior": {name: x for name, x in run.posterior.items() if name not in fixed},
        "constant_data": {name: x[0, 0] for name, x in run.posterior.items() if name in fixed},
        "sample_stats": run.statistics,
        "observed_data": {site.name: run.model.engine.constant(site.value) for site in sites},
        "log_likelihood": _pointwise(run, sites) if log_likelihood else {},
    }
    groups = {name: arrays for name, arrays in groups.items() if arrays}
    # ArviZ would also give a site's axes to a statistic of the same name.
    given = {k: [x for x in axes if x not in _OWN_AXES] for k, axes in (dims or {}).items()}
    dims = {k: axes for k, axes in (run.bound.plates | given).items() if k not in run.statistics}
    groups, naming = _named_apart(groups, dims, coords or {})
    result = as_arviz(groups, **naming)
    result["posterior"].attrs.update(run.settings)
    return result


def _named_apart(
    groups: Mapping[str, dict[str, Array]], dims: Mapping[str, list[str]], coords: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Array]], dict[str, Any]]:
    """xarray drops a variable that has the name of an axis, so one of the two gets an underscore.

    Sites give way to ArviZ's own axes, and other axes give way to both.
    """
    ranks = {
        name: np.ndim(x) - (group not in ("constant_data", "observed_data")) * len(_OWN_AXES)
        for group, arrays in groups.items()
        for name, x in arrays.items()
        if group not in ("sample_stats", "log_likelihood")
    }
    sites = {x: _free_name(f"{x}_", ranks) if x in _OWN_AXES else x for x in ranks}
    usual = {x: [f"{sites[x]}_dim_{axis}" for axis in range(rank)] for x, rank in ranks.items()}
    axes = {x: [*dims.get(x, ()), *usual[x][len(dims.get(x, ())) :]] for x in ranks}
    every = {axis for names in axes.values() for axis in names}
    taken = {*_OWN_AXES, *sites.values()}
    moved = {axis: _free_name(axis, taken | every) for axis in every & taken}
    # The usual names are left to ArviZ where they do no harm, since a log likelihood has fewer axes.
    dims = {
        sites[x]: [moved.get(axis, axis) for axis in names]
        for x in ranks
        if (names := axes[x] if moved.keys() & usual[x] else dims.get(x))
    }
    coords = {x if x in _OWN_AXES else moved.get(x, x): labels for x, labels in coords.items()}
    groups = {k: {sites.get(name, name): x for name, x in v.items()} for k, v in groups.items()}
    return groups, {"dims": dims, "coords": coords}


def _free_name(name: str, taken: Collection[str]) -> str:
    return _free_name(f"{name}_", taken) if name in taken else name


def _pointwise(run: Run, sites: Sequence[Site]) -> dict[str, Array]:
    """One draw at a time, so that only the result takes memory."""
    if run.model.stream:
        raise streams_refused("`log_likelihood=True`")
    model, shapes = run.model, {site.name: site.log_prob.shape for site in sites}
    is_lone = (
        sum(site.observed for site in model.sites) == len(sites) == 1 and not model.untraceable
    )
    in_chunks = is_lone and (sites[0].log_prob.width > _MOST_AT_ONCE or sites[0].log_prob.size == 1)
    if in_chunks := in_chunks and run.passes.target.rows > 0:
        shapes = {sites[0].name: (run.passes.target.rows,)}
    _check_size(math.prod(run.shape), model.dtype.itemsize * sum(map(math.prod, shapes.values())))
    result = {name: np.empty(run.shape + shape, model.dtype) for name, shape in shapes.items()}
    for at in np.ndindex(run.shape):
        theta = run.thetas([at])
        terms = (
            np.hstack(list(run.passes.row_terms(theta)))
            if in_chunks
            else model.terms(sites, theta[0])
        )
        for values, term in zip(result.values(), terms, strict=True):
            values[at] = term
    return result


def _check_size(draws: int, bytes_per_draw: int) -> None:
    if draws * bytes_per_draw > MOST_LOG_LIKELIHOOD_BYTES:
        raise ValueError(
            f"The pointwise log likelihood would take {draws * bytes_per_draw / 2**30:.1f} GiB; "
            f"the limit is {MOST_LOG_LIKELIHOOD_BYTES // 2**30} GiB. Keep at most "
            f"{MOST_LOG_LIKELIHOOD_BYTES // bytes_per_draw:,} draws in all, or score held-out rows."
        )
