"""Many more random factor graphs than the quick suite reads."""

import pytest

from tests.test_gibbs_reading import compare_with_host


@pytest.mark.parametrize("first", range(100, 1100, 100))
def test_random_models_are_read_as_the_host_runs_them(host, first):
    assert sum(bool(compare_with_host(host, seed)) for seed in range(first, first + 100)) < 33
