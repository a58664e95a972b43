"""Each reading of a random model equals the host's, or is declined."""

import collections
import contextlib
import importlib
import warnings

import numpy as np
import pytest

from minibatch_mcmc.approximation.whitening import Whitening
from minibatch_mcmc.errors import CannotMinibatch
from minibatch_mcmc.graph.by_rows import constant_in_chunks
from minibatch_mcmc.kernels.tunamh.crosscheck import crosscheck
from minibatch_mcmc.targets.predictors.splitting import split
from minibatch_mcmc.targets.rows.passes import Passes
from minibatch_mcmc.targets.rows.target import Target
from tests.random_models import DATA, ROWS, random_model

READINGS = ("graph", "rows", "predictors", "chunks")
_LEAST_ACCEPTED = {"graph": 0.7, "rows": 0.35, "predictors": 0.35, "chunks": 0.1}
_BATCH = 16
_CHECKED_EVERY = {"numpyro": 8, "pyro": 2}  # JAX is slow to run a gradient without compiling it


def traced(host, model, args, decompose=False, raw=False):
    """The model as the kernels get it, and a runtime for it."""
    tracing, full_model, runtime = (
        importlib.import_module(f"{host.name}_ext.{name}")
        for name in ("tracing.model", "tracing.full_model", "runtime")
    )
    model = full_model.FullModel(model)
    if host.name == "pyro":
        found = tracing.trace_model(model, (args, {}), decompose, raw)
        return found.model, runtime.runtime_of(found.engine)
    outline = tracing.outline_model(model, args, {}, raw)
    return tracing.trace_model(model, outline, args, {}), runtime.RUNTIME


class Oracle:
    """The model under the host's public handlers alone, with the one Jacobian added by hand."""

    def __init__(self, host, model, data, layout):
        self.host, self.model, self.data, self.layout = host, model, data, layout

    def sites(self, theta):
        host, values = self.host, self.layout.split(theta)
        values["s"] = host.xp.exp(values["s"])
        if host.name == "numpyro":
            compute = host.ppl.infer.util.compute_log_probs
            terms, sites = compute(self.model, self.data, {}, values, sum_log_prob=False)
        else:
            poutine = host.ppl.poutine
            trace = poutine.trace(poutine.condition(self.model, values)).get_trace(*self.data)
            trace.compute_log_prob()
            sites = trace.nodes
            terms = {name: site["log_prob"] for name, site in sites.items() if "log_prob" in site}
        rest = sum(x.sum() for name, x in terms.items() if name != "y") + host.xp.log(values["s"])
        return terms["y"], rest, sites["features"]["value"]

    def at(self, theta):
        return [self.host.numpy(x) for x in self.sites(self.host.array(theta))]

    def gradient(self, theta, weights):
        def total(theta):
            terms, rest, _ = self.sites(theta)
            return (terms * self.host.array(weights)).sum() + rest

        theta = self.host.array(theta)
        if self.host.name == "numpyro":
            return np.asarray(importlib.import_module("jax").grad(total)(theta))
        return self.host.xp.autograd.grad(total(theta.requires_grad_()), theta)[0].numpy()


def _close(found, expected, rounding=0.0):
    allowed = 1e-4 * (1 + np.abs(expected).max()) + rounding
    np.testing.assert_allclose(found, expected, 1e-3, allowed)


def _graph(model, points, truths):
    if model.untraceable:
        raise CannotMinibatch(model.untraceable)
    log_density = model.log_density(model.sites)
    for theta, (terms, rest, _) in zip(points, truths, strict=True):
        _close(model.terms(model.sites[-1:], theta)[0], terms)
        _close(float(log_density(model.engine.to_host(theta))), terms.sum() + rest)


def _rows(model, runtime, oracle, points, truths, rng):
    """A declined model must have the right gradient too."""
    target, theta = Target(model, runtime), points[0]
    if not target.rows:
        if not model.untraceable or "in Python" not in model.untraceable:
            _close(-Passes(target)(theta[None])[1][0], oracle.gradient(theta, np.ones(ROWS)))
        raise CannotMinibatch(target.reason)
    rows, weights = rng.integers(ROWS, size=_BATCH), rng.uniform(0.5, 2, _BATCH).astype(np.float32)
    batch, key = target.columns.take(runtime.arrays.place(rows)), runtime.random.key(0)
    arguments = batch, runtime.arrays.place(weights), key
    results = [target.value_and_gradient(runtime.arrays.place(x), *arguments) for x in points]
    totals = [terms[rows] @ weights + rest for terms, rest, _ in truths]
    change = float(results[0][0] - results[1][0])
    _close(change + totals[0], totals[1], rounding=1e-6 * abs(totals[0]))
    _close(-np.asarray(results[0][1]), oracle.gradient(theta, np.bincount(rows, weights, ROWS)))


def _predictors(host, model, points, truths, is_checked):
    if model.untraceable:
        raise CannotMinibatch(model.untraceable)
    parts = split(model, fewest=ROWS // 2)
    if host.name == "pyro":  # JAX would compile the prior
        if is_checked:
            whitening = Whitening(np.full(size := model.layout.size, 0.1), np.eye(size) / 10)
            crosscheck(model, parts, whitening, np.random.default_rng(0))
        log_density, coefficients, _ = parts.prior.batch(points.astype(float))
        _close(log_density, [rest for _, rest, _ in truths])
    else:
        coefficients = np.array([parts.prior.coefficients(theta) for theta in points], float)
    (table,) = parts.tables
    rows, terms = table.take(slice(None)), np.zeros((len(points), ROWS))
    for at, values in enumerate(table.design.tables(coefficients)):
        terms[at, table.kept] = rows.terms(rows.design.predict(values))
    _close(terms[1] - terms[0] + truths[0][0], truths[1][0])


def _chunks(model, truths):
    (node,) = (site.value for site in model.sites if site.name == "features")
    model.engine.on_disk = True
    found = constant_in_chunks(model.engine, node)
    if found is None:
        raise CannotMinibatch("it is computed at once")
    _close(found, truths[0][2])


def compare(host, seed):
    """Why each reading was declined, or "" if it was accepted. A wrong one raises.

    Most are read as if they were too large for the check against the host, so that the readers must
    be right by themselves.
    """
    rng, data, function = np.random.default_rng(seed), host.place(DATA), random_model(host, seed)
    is_checked, causes = seed % _CHECKED_EVERY[host.name] == 0, {}
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        patch.setattr("minibatch_mcmc.graph.by_rows._LARGE", 0)
        patch.setattr("minibatch_mcmc.numerics.chunks._CHUNK", 90)
        if not is_checked:
            patch.setattr("minibatch_mcmc.model.traced._MOST_VARYING", 0)
        if host.name == "numpyro":
            stack.enter_context(importlib.import_module("jax").disable_jit())
        model, runtime = traced(host, function, data)
        plain = traced(host, function, data, decompose=True)[0] if host.name == "pyro" else model
        points = rng.uniform(-1, 1, (2, model.layout.size)).astype(np.float32)
        oracle = Oracle(host, random_model(host, seed, stacks=True), data, model.layout)
        truths = [oracle.at(theta) for theta in points]
        readings = (
            lambda: _graph(plain, points, truths),
            lambda: _rows(model, runtime, oracle, points, truths, rng),
            lambda: _predictors(host, plain, points, truths, is_checked),
            lambda: _chunks(model, truths),
        )
        for name, reading in zip(READINGS, readings, strict=True):
            try:
                causes[name] = reading() or ""
            except CannotMinibatch as cause:
                causes[name] = str(cause)
    return causes


def outcomes(host, seeds):
    """How often each reading was accepted, and the error of each seed that failed."""
    accepted, failures = collections.Counter(), {}
    for seed in seeds:
        try:
            accepted.update(name for name, cause in compare(host, seed).items() if not cause)
        except Exception as error:
            failures[seed] = repr(error)[:300]
    return accepted, failures


def assert_right_or_declined(host, seeds):
    accepted, failures = outcomes(host, seeds)
    assert not failures
    for name, share in _LEAST_ACCEPTED.items():
        assert accepted[name] >= share * len(seeds), accepted
