"""`help` shows each public name's real signature, every argument, and an example that runs."""

import doctest
import inspect
import re

import pytest

from testbed.hosts import BASELINES

KERNELS = "TunaMH", "PoissonGibbs", "SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC", "AMAGOLD"
FUNCTIONS = "to_arviz", "diagnose", "reweight", "predict", "run_resumable", "pairwise"
NAMES = *KERNELS, *FUNCTIONS, *BASELINES


def public(host, name):
    return getattr(host.ext.baselines if name in BASELINES else host.ext, name)


@pytest.mark.parametrize("name", [*NAMES, "open_run"])
def test_every_argument_is_named_and_explained(host, name):
    text, signature = public(host, name).__doc__, inspect.signature(public(host, name))
    explained = re.findall(r"^    (\w+): ", inspect.cleandoc(text).split("Args:")[1], re.MULTILINE)
    assert sorted(explained) == sorted(signature.parameters)
    assert "options" not in signature.parameters
    assert "$" not in text
    assert name not in KERNELS or "References:" in text


@pytest.mark.parametrize("name", NAMES)
def test_the_example_runs(host, name):
    example = doctest.DocTestParser().get_doctest(public(host, name).__doc__, {}, name, None, None)
    assert any(step.want for step in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0
