"""The hosts' private names: each still exists, they stand in one file, and no host class is changed."""

import ast
import gc
import pkgutil
import weakref
from pathlib import Path

import numpy as np
import pytest

from tests.cases import CASES, Regression

ROOT = Path(__file__).parents[1]
IN_MODULES = {
    "numpyro": [
        "jax._src.dtypes:canonicalize_value",
        "jax.stages:Traced.lojax",
        "jaxlib.xla_client:make_cpu_client",
        "numpyro.infer.mcmc:_collect_and_postprocess",
        "numpyro.infer.util:_unconstrain_params",
        "numpyro.util:_fori_collect_loop",
    ],
    "pyro": [
        "torch:_is_all_true",
        "torch:ops.aten.add.Tensor._schema",
        "torch._C:DisableTorchFunction",
        "torch._C:_is_fwd_grad_enabled",
        "torch._subclasses.fake_tensor:DataDependentOutputException",
        "torch._subclasses.fake_tensor:DynamicOutputShapeException",
        "torch._subclasses.fake_tensor:FakeTensorMode",
        "torch._subclasses.fake_tensor:UnsupportedOperatorException",
        "torch.nn.modules.batchnorm:_BatchNorm",
        "torch.utils._python_dispatch:TorchDispatchMode._should_skip_dynamo",
        "torch.utils._python_dispatch:_disable_current_modes",
    ],
}
ON_A_FINISHED_RUN = {
    "numpyro": ["_args", "_kwargs", "_last_state", "_states", "_states_flat", "sampler._sample_fn"],
    "pyro": ["_args", "_diagnostics", "_kwargs", "_samples"],
}


@pytest.mark.quick
def test_each_private_name_still_exists(host):
    def exists(find, *arguments):
        try:
            find(*arguments)
        except AttributeError, ImportError:
            return False
        return True

    def attribute(owner, path):
        for name in path.split("."):
            owner = getattr(owner, name)

    mcmc = host.fit(host.nuts(lambda: host.normal("x")), warmup=1, draws=1)
    masked = host.dist.Normal(0.0, 1.0).mask(host.array(np.array(True)))
    gone = [name for name in IN_MODULES[host.name] if not exists(pkgutil.resolve_name, name)]
    gone += [f"MCMC.{x}" for x in ON_A_FINISHED_RUN[host.name] if not exists(attribute, mcmc, x)]
    gone += [] if exists(attribute, masked, "_mask") else ["MaskedDistribution._mask"]
    assert gone == []


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
@pytest.mark.quick
def test_each_private_field_of_pyros_nuts_still_exists(host):
    nuts = host.ppl.infer.NUTS(potential_fn=lambda z: z["position"] @ z["position"])
    nuts.initial_params = {"position": host.xp.ones(2)}
    nuts.setup(50)
    host.ext.host_internals.nuts_step(nuts, nuts.initial_params)
    fields = host.ext.host_internals.nuts_fields(nuts)
    assert [name for name, (owner, key) in fields.items() if key not in owner] == []


@pytest.mark.parametrize("package", ["numpyro_ext", "pyro_ext"])
@pytest.mark.quick
def test_no_other_file_uses_a_private_name_or_patches_a_host(package):
    def is_private(name):
        return name.startswith("_") and not name.startswith("__")

    public_owners = "self", "super()", "torch.ops.aten"
    of_named_tuples, found = {"_asdict", "_fields", "_make", "_replace"}, []
    for path in (ROOT / package).rglob("*.py"):
        text = path.read_text()
        assert "mock" not in text and "clear_caches()" not in text, path
        for node in ast.walk(ast.parse(text)) if path.name != "host_internals.py" else ():
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in public_owners:
                names = {node.attr} - of_named_tuples
            elif isinstance(node, ast.ImportFrom):
                names = {*node.module.split("."), *(alias.name for alias in node.names)}
            else:
                continue
            found += [f"{path.name}: {name}" for name in names if is_private(name)]
    assert found == []


@pytest.mark.parametrize("bar", [False, True])
@pytest.mark.parametrize("name", ["TunaMH", "SGLD"])
def test_a_loop_of_fits_keeps_no_earlier_kernel_or_data(host, name, bar):
    def fit(seed):
        data, mcmc = host.place(CASES[name].data(seed)), host.mcmc(CASES[name].make(host), 2, 2)
        mcmc.progress_bar = bar  # NumPyro's constructor turns it off under CI
        host.run(mcmc, 0, *data)
        return [weakref.ref(x) for x in (mcmc, data[0], getattr(mcmc, "kernel", mcmc.sampler))]

    first, _ = fit(0), fit(1)
    gc.collect()
    assert [reference() for reference in first] == [None] * 3


@pytest.mark.parametrize("host", ["pyro"], indirect=True)
def test_a_plate_has_all_its_rows_in_our_run_only(host):
    plate, lengths = host.ppl.plate, []

    def model(X, y):
        with plate("rows", 50, subsample_size=5) as rows:
            lengths.extend([len(rows), len(host.ppl.subsample(X[:50], event_dim=1))])
        lengths.append(len(list(plate("steps", 7, subsample_size=2))))
        Regression("pyro")(X, y)

    CASES["TunaMH"].make(host, model).model(*host.place(CASES["TunaMH"].data()))
    assert lengths == [50, 50, 7]
    assert len(plate("after", 50, subsample_size=5).indices) == 5
