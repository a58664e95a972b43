"""Every landscape under every kernel, with no option set. The hosts take turns."""

import itertools
from unittest import mock

import numpy as np
import pytest

from minibatch_mcmc.approximation import release
from testbed.hosts import NAMES
from testbed.landscapes import LANDSCAPES, Landscape, change_of_spread, normal_mixture
from tests.test_modes_and_tails import assert_masses, failed, fit, on

pytestmark = pytest.mark.filterwarnings("ignore::minibatch_mcmc.errors.FullDataWarning")
GRADIENT_KERNELS = "SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC", "AMAGOLD"
# TunaMH does not search these, since they have over 20 latents and take NUTS steps.
UNSEARCHED = "squared, 40 groups", "wave in a spread", "wave in a factor", "change of spread"
# These take it minutes in Pyro.
LONG_TREES = "sinusoid by group", "peak by group", "softplus scale, 100 groups", "wave in a rate"
LONG_TREES += "signed scale", "small or large scale", "two peaks with groups"
# These take the gradient kernels minutes in Pyro, since their modes are unlike.
SMALL_STEPS = "change of spread", "small or large scale"
CASES = [
    *(
        (name, "TunaMH", host_name)
        for name, host_name in itertools.product(LANDSCAPES, NAMES)
        if name not in UNSEARCHED and not (name in LONG_TREES and host_name == "pyro")
    ),
    *(
        (name, kernel, "numpyro" if name in SMALL_STEPS else NAMES[at % 2])
        for at, (name, kernel) in enumerate(itertools.product(LANDSCAPES, GRADIENT_KERNELS))
    ),
]


@pytest.mark.parametrize(("name", "kernel", "host_name"), CASES)
def test_each_region_gets_its_mass(name, kernel, host_name):
    host = on(host_name)
    mcmc = fit(host, kernel, landscape := LANDSCAPES[name](host), draws=1500)
    assert_masses(host, mcmc, landscape)
    assert not failed(host, mcmc)


def test_chains_that_are_not_searched_for_start_apart(host):
    landscape = LANDSCAPES[UNSEARCHED[0]](host)
    kernel = host.ext.TunaMH(landscape.model)
    runs = [host.fit(kernel, *landscape.data, warmup=50, draws=20, seed=x) for x in range(8)]
    assert {landscape.regions(host.draws(mcmc))[0, -1] for mcmc in runs} == {0, 1}
    assert "modes" in failed(host, runs[0])


def test_unlike_modes_get_their_masses_from_a_kernel_with_no_acceptance_test():
    """With the step that one mode allows, it would have 91% of the draws."""
    host = on("numpyro")
    landscape = change_of_spread(host, is_centred=False)
    assert_masses(host, fit(host, "SGHMC", landscape, draws=40_000), landscape)
    assert "modes" in failed(host, fit(host, "SGHMC", landscape))


@pytest.mark.parametrize(
    ("kernel", "is_crowded"), [("SGHMC", True), ("TunaMH", True), ("AMAGOLD", False)]
)
def test_a_scale_gets_both_signs_where_it_cannot_be_released(kernel, is_crowded):
    """There are too many modes for that, or else its climb does not end."""
    host, rng, group = on("numpyro"), np.random.default_rng(0), np.repeat(np.arange(8), 50)
    y = rng.normal(0, 1.5, 8)[group] + rng.normal(size=len(group))

    def model(group, y):
        if is_crowded:
            normal_mixture(host, "c", [0.1] * 10, np.arange(10), [0.1] * 10)
        effects = host.normal("s", 1.0) * host.normal("z", 1.0, 8)
        host.sample("y", host.dist.Normal(effects[group], 1.0), obs=y)

    landscape = Landscape(model, (group, y), lambda draws: 1 * (draws["s"] > 0), np.full(2, 0.5))
    with mock.patch.object(release, "_STEPS", release._STEPS if is_crowded else 0):
        assert_masses(host, fit(host, kernel, landscape, draws=3000), landscape)
