"""Many random models. For any number: `python -m tests.long.test_random_models HOST FIRST COUNT`."""

import collections
import sys

from testbed.hosts import get_host
from tests.readings import READINGS, assert_right_or_declined, outcomes

_REPORTED_EVERY = 250


def test_many_random_models(host):
    assert_right_or_declined(host, range(300 if host.name == "numpyro" else 2000))


def main(name, first, count):
    seeds, accepted, failed = range(first, first + count), collections.Counter(), 0
    for done in range(0, count, _REPORTED_EVERY):
        some = seeds[done : done + _REPORTED_EVERY]
        counts, failures = outcomes(get_host(name), some)
        accepted, failed = accepted + counts, failed + len(failures)
        for seed, error in failures.items():
            print(f"{name}, seed {seed}: {error}")
        shares = ", ".join(f"{reading} {accepted[reading]}" for reading in READINGS)
        print(f"{name}: {done + len(some)} ran, {failed} failed; accepted: {shares}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
