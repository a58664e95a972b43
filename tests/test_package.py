"""What each package imports, the README's example, and the export's size limit."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.families import FAMILIES


def run_without(unwanted, script):
    """As if they were not installed. ArviZ loads JAX if it can find it."""
    hide = f"""
import importlib.machinery, sys
finder = importlib.machinery.PathFinder
find = finder.find_spec
finder.find_spec = lambda name, *rest: None if name in {unwanted!r} else find(name, *rest)
"""
    command = [sys.executable, "-c", hide + script]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_core_imports_no_host():
    script = """
import importlib, pkgutil, minibatch_mcmc
for module in pkgutil.walk_packages(minibatch_mcmc.__path__, "minibatch_mcmc."):
    print(importlib.import_module(module.name).__name__)
"""
    assert "kernels.gibbs.discrete" in run_without(
        ["jax", "numpyro", "torch", "numpyro_ext", "pyro_ext"], script
    )


def test_a_hosts_package_leaves_the_other_framework_unimported(host):
    script = f"import sys, {host.name}_ext; print(*sys.modules)"
    others = {"torch", "pyro"} if host.name == "numpyro" else {"jax", "numpyro"}
    assert others.isdisjoint(run_without([], script).split())


def test_pyro_needs_no_jax_and_has_the_same_names():
    pytest.importorskip("pyro")
    names = run_without(["jax", "numpyro"], "import pyro_ext; print(*pyro_ext.__all__)").split()
    assert names == pytest.importorskip("numpyro_ext").__all__


def test_the_readme_example_runs_without_the_other_framework(host):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    script = next(block for block in blocks if f"from {host.name}_ext" in block)
    output = run_without(
        ["torch", "pyro"] if host.name == "numpyro" else ["jax", "numpyro"], script
    )
    assert "TunaMH: no check found a problem" in output


def test_a_log_likelihood_that_cannot_fit_is_refused_at_once(host):
    family = FAMILIES["logistic"]
    mcmc = host.fit(host.ext.TunaMH(family.model(host)), *family.data(1_000_000, 2), draws=1100)
    assert host.ext.to_arviz(mcmc).observed_data.y.shape == (1_000_000,)
    with pytest.raises(ValueError, match="Keep at most 1,073 draws"):
        host.ext.to_arviz(mcmc, log_likelihood=True)


@pytest.mark.quick
def test_data_flows_one_way_through_the_core():
    layers = "arrays errors numerics runtime graph model data targets approximation kernels results"
    layers = [*layers.split(), "zoo", "baselines", "interface"]
    core = Path(__file__).parents[1] / "minibatch_mcmc"
    for path in core.rglob("*.py"):
        imported = re.findall(r"from minibatch_mcmc\.(\w+)", path.read_text())
        own = path.relative_to(core).parts[0].removesuffix(".py")
        assert all(layers.index(name) <= layers.index(own) for name in imported), path
