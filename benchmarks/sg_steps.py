"""Microseconds per SGLD step: ours through the host's `MCMC`, the peers in their own best loop."""

import functools
import itertools
from unittest import mock

import jax
import numpy as np
import torch

from benchmarks.measure import in_new_process, timed
from numpyro_ext.runtime import RUNTIME
from numpyro_ext.runtime.random import key_from
from pyro_ext.runtime import runtime_of
from pyro_ext.tracing.engine import TorchEngine
from testbed import models
from testbed.families import FAMILIES
from testbed.hosts import get_host

WIDTHS = (784, 400, 400, 10)


def network_problem(host):
    rng = np.random.default_rng(0)
    data = rng.random((20_000, WIDTHS[0]), np.float32), rng.integers(10, size=20_000)
    shapes = {}
    for layer, shape in enumerate(itertools.pairwise(WIDTHS)):
        shapes |= {f"w{layer}": shape, f"b{layer}": shape[1:]}

    def log_likelihood(weights, X, y):
        for layer in range(3):
            X = (host.relu(X) if layer else X) @ weights[f"w{layer}"] + weights[f"b{layer}"]
        if host.name == "pyro":
            return -torch.nn.functional.cross_entropy(X, y, reduction="none")
        return jax.numpy.take_along_axis(jax.nn.log_softmax(X), y[..., None], -1)[..., 0]

    return models.classifier_network(host, WIDTHS), log_likelihood, shapes, data, 128, 300


def logistic_problem(host):
    def log_likelihood(weights, X, y):
        return y * (logits := X @ weights["beta"]) - host.softplus(logits)

    family, steps = FAMILIES["logistic"], 100_000 if host.name == "numpyro" else 5000
    return family.model(host), log_likelihood, {"beta": (10,)}, family.data(10**6, 10), 256, steps


def ours(host, model, data, batch, steps):
    """The difference between a long run and a short one leaves out set-up and compilation."""
    kernel = host.ext.SGLD(model, batch_size=batch, step_size=1e-8, steps_per_draw=steps // 10)
    runs = [timed(host.fit, kernel, *data, warmup=0, draws=draws)[0] for draws in (1, 1, 1, 201)]
    return (runs[3] - min(runs[1:3])) / 20


def jax_peers(log_likelihood, start, data, batch, steps):
    import blackjax

    def log_prior(weights):
        return -sum((x * x).sum() for x in weights.values()) / 2

    rows = len(data[1])

    def gradient(weights, pair):
        return jax.grad(lambda w: log_prior(w) + rows * log_likelihood(w, *pair).mean())(weights)

    def sgd(_, weights, pair, size):
        return jax.tree.map(lambda w, g: w + size * g, weights, gradient(weights, pair))

    def seconds(update):
        @jax.jit
        def run(weights, data):
            def step(weights, key):
                first, second = jax.random.split(key)
                picked = jax.random.randint(first, (batch,), 0, rows)
                return update(second, weights, [x[picked] for x in data], 1e-8), None

            return jax.lax.scan(step, weights, jax.random.split(jax.random.key(0), steps))[0]

        compiled = run.lower(start, data).compile()
        return timed(lambda: jax.block_until_ready(compiled(start, data)))[0]

    def three_point(key, weights):
        leaves, tree = jax.tree.flatten(weights)
        keys = map(key_from, jax.random.split(key, len(leaves)))
        noises = [
            RUNTIME.cheap_random.three_point(key, x.size)
            for key, x in zip(keys, leaves, strict=True)
        ]
        return tree.unflatten(
            [(a * b).reshape(x.shape) for (a, b), x in zip(noises, leaves, strict=True)]
        )

    result = {"peer": seconds(blackjax.sgld(gradient).step), "SGD": seconds(sgd)}
    with mock.patch("blackjax.sgmcmc.diffusions.generate_gaussian_noise", three_point):
        return result | {"peer, our noise": seconds(blackjax.sgld(gradient).step)}


def torch_peers(log_likelihood, start, data, batch, steps):
    import posteriors

    rows = len(data[1])

    def log_posterior(weights, pair):
        prior = -sum(x.square().sum() for x in weights.values()) / 2
        return prior + rows * log_likelihood(weights, *pair).mean(), torch.tensor([])

    def batches():
        return ([x[picked] for x in data] for picked in torch.randint(rows, (steps, batch)))

    def sgld():
        transform = posteriors.sgmcmc.sgld.build(log_posterior, lr=1e-8)
        state = transform.init(start)
        for pair in batches():
            state, _ = transform.update(state, pair, inplace=True)

    weights = {name: x.clone().requires_grad_() for name, x in start.items()}
    optimiser = torch.optim.SGD(weights.values(), lr=1e-8, weight_decay=1)

    def sgd():
        for pair in batches():
            optimiser.zero_grad()
            (-rows * log_likelihood(weights, *pair).mean()).backward()
            optimiser.step()

    def three_point(like):
        values, factor = runtime.cheap_random.three_point(None, like.numel())
        return values.mul_(factor).view(like.shape)

    runtime = runtime_of(TorchEngine(torch.float32, torch.device("cpu")))
    result = {"peer": timed(sgld)[0], "SGD": timed(sgd)[0]}
    with mock.patch("torch.randn_like", three_point):
        return result | {"peer, our noise": timed(sgld)[0]}


def compare(host_name, problem):
    host, rng = get_host(host_name), np.random.default_rng(0)
    model, log_likelihood, shapes, data, batch, steps = problem(host)
    start = host.place({name: rng.normal(0, 0.05, shape) for name, shape in shapes.items()})
    peers = jax_peers if host_name == "numpyro" else torch_peers
    seconds = {"ours": ours(host, model, data, batch, steps)}
    seconds |= peers(log_likelihood, start, host.place(data), batch, steps)
    times = {name: value / steps * 1e6 for name, value in seconds.items()}
    return {**times, "x best": min(times["peer"], times["peer, our noise"]) / times["ours"]}


def memory(host_name, kernel):
    return in_new_process("benchmarks.sg_memory_run", host_name, kernel)[1]


def rows(_):
    for host_name in ("numpyro", "pyro"):
        yield f"{host_name}, network", functools.partial(compare, host_name, network_problem)
        yield f"{host_name}, logistic", functools.partial(compare, host_name, logistic_problem)
        for kernel in ("SGLD", "SGHMC"):
            yield f"{host_name}, memory, {kernel}", functools.partial(memory, host_name, kernel)
