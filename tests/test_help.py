"""`help` shows each public name's real signature, every argument, and an example that runs."""

import doctest
import inspect
import re

import pytest

from testbed.hosts import BASELINES

KERNELS = "TunaMH", "PoissonGibbs", "SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC", "AMAGOLD"
FUNCTIONS = "to_arviz", "diagnose", "reweight", "predict", "run_resumable", "pairwise", "explain"
ZOO = "BNN", "ResNet", "GP", "DeepKernelGP", "Potts", "Ising", "RBM"
NAMES = *KERNELS, *FUNCTIONS, *BASELINES, *ZOO


def public(host, name):
    module = host.ext.baselines if name in BASELINES else host.ext.zoo if name in ZOO else host.ext
    return getattr(module, name)


@pytest.mark.quick
def test_no_public_name_is_left_out(host):
    others = {"BoundViolation", "Couplings", "FullDataWarning", "baselines", "open_run", "zoo"}
    assert {*host.ext.__all__, *host.ext.zoo.__all__} - {*NAMES} == others


@pytest.mark.parametrize("name", [*NAMES, "open_run", "Couplings"])
@pytest.mark.quick
def test_every_argument_is_named_and_explained(host, name):
    text, signature = public(host, name).__doc__, inspect.signature(public(host, name))
    explained = re.findall(r"^    (\w+): ", inspect.cleandoc(text).split("Args:")[1], re.MULTILINE)
    assert sorted(explained) == sorted(signature.parameters)
    assert "options" not in signature.parameters
    assert "$" not in text
    assert name not in KERNELS or "References:" in text


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=() if x in ("TunaMH", "Potts") else pytest.mark.long) for x in NAMES],
)
def test_the_example_runs(host, name):
    example = doctest.DocTestParser().get_doctest(public(host, name).__doc__, {}, name, None, None)
    assert any(step.want for step in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0
