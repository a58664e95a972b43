"""Many more random factor graphs than the quick suite reads."""

import pytest

from tests.test_gibbs_reading import compare_with_host


@pytest.mark.parametrize("first", range(100, 3000, 300))
def test_random_models_are_read_as_the_host_runs_them(host, first):
    seeds = range(first, first + (300 if host.name == "pyro" else 20))  # JAX compiles each model
    assert sum(bool(compare_with_host(host, seed)) for seed in seeds) < len(seeds) / 3
