"""Run a Pyro `MCMC` into a folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import MCMC

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.errors import SHAPE_ERRORS
from minibatch_mcmc.graph.nodes import Node
from minibatch_mcmc.interface.docstrings import documented
from minibatch_mcmc.kernels.chain import STATISTIC_TYPES
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.results.run import check_is_ours
from minibatch_mcmc.results.storage.chains import Chains, Counts, Position
from minibatch_mcmc.results.storage.draws import Groups
from minibatch_mcmc.results.storage.formulas import software
from minibatch_mcmc.results.storage.segments import run_in_segments
from pyro_ext.driver.kernel import Kernel
from pyro_ext.host_internals import adopt_results
from pyro_ext.passages import PASSAGES
from pyro_ext.runtime.random import generator_of
from pyro_ext.tracing.bound_model import BoundModel

_MOST_NUMBERS = 2**21  # in the draws of one call


def run_resumable(
    mcmc: MCMC,
    folder: str | os.PathLike[str],
    /,
    *args: Any,
    save_every: float = 30.0,
    **kwargs: Any,
) -> None:
    """`mcmc.run(*args, **kwargs)`, kept in `folder`.

    $resuming

    Args:
        $folder_arguments

    Example:
        $fitted
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pyro_ext.run_resumable(mcmc, folder, *data)
        ...     pyro_ext.open_run(folder).posterior["slope"].shape
        (1, 400)
    """
    check_is_ours(mcmc.kernel, Kernel)
    if not isinstance(mcmc, MCMC):
        raise TypeError("`run_resumable` keeps every draw, so it needs an `MCMC`.")
    with pyro.poutine.block(), pyro.validation_enabled(False):
        chains = _Chains(mcmc, (args, kwargs))
        # The driver of parallel chains does not keep this setting.
        has_bar = not getattr(mcmc.sampler, "disable_progbar", False)
        groups = run_in_segments(chains, folder, save_every, has_bar)
    mcmc.kernel.cleanup()
    reports = [
        mcmc.kernel.report_of({name: x[chain] for name, x in groups["sample_stats"].items()})
        for chain in range(mcmc.num_chains)
    ]
    samples = {name: torch.from_numpy(values) for name, values in groups["posterior"].items()}
    if mcmc.kernel.has_potential:  # a model's draws are in their supports already
        given = mcmc.transforms or {}
        samples |= {name: given[name].inv(x) for name, x in samples.items() if name in given}
    adopt_results(mcmc, (args, kwargs), samples, reports)


documented(PASSAGES, run_resumable)


class _Chains(Chains):
    def __init__(self, mcmc: MCMC, call: Call) -> None:
        self.kernel, self._sampler, self._call = mcmc.kernel, mcmc.sampler, call
        self._transforms = mcmc.transforms or {}
        self.kernel.take_shapes(self._start(0))
        self.kernel.model.mapped.forget()
        self.model = model = BoundModel(self.kernel.model, call, self.kernel.is_raw)
        self.counts = Counts(mcmc.num_chains, mcmc.warmup_steps, mcmc.num_samples)
        seed, saved = torch.initial_seed(), getattr(self.kernel, "save_params", None)
        self.given = {
            k: getattr(mcmc, k) for k in ("warmup_steps", "num_samples", "num_chains")
        } | {
            "host": "pyro",
            "seed": seed if seed < 2**32 else None,  # a larger one was chosen by chance
            "initial_params": self._sampler.initial_params,
            "save_params": saved and sorted(saved),
        }
        devices = {"cpu": torch.device("cpu"), model.device.type: model.device}
        self._generators = {f"torch.{kind}": generator_of(x) for kind, x in devices.items()}
        self._whole: Position = {}  # has the latents that `save_params` leaves out of a draw
        self._first_generators = self._generator_states()
        versions = [torch.__version__, pyro.__version__, model.device]
        self.software = software(Path(__file__).parent, versions)

    def graphs(self) -> tuple[TracedModel, Mapping[str, Node]]:
        """Traced again, since a prior made outside the model computes some things only once."""
        return BoundModel(self.kernel.model, self._call, self.kernel.is_raw).traced, {}

    def start(self, chain: int, position: Position | None = None, steps: int = 0) -> None:
        start, traced = self._start(chain), self.model.traced
        if chain == 0 and not position:
            self._set_generators(self._first_generators)
        if position:
            theta = self.theta(self._whole | position).astype(traced.dtype)
            start = traced.layout.split(traced.engine.to_host(theta))
        else:
            start = self.kernel.own_start(self._call, start, self._transforms)
        self.kernel.initial_params = start
        self.kernel.setup(self.counts.warmup, *self._call[0], **self._call[1])
        self._whole = self.position()

    def settings(self) -> Mapping[str, Any]:
        return self.kernel.report["settings"]

    def advance(self, most: int, is_warmup: bool) -> tuple[int, Groups]:
        walk, count = (
            self.kernel.walk,
            min(most, _MOST_NUMBERS // self.model.traced.layout.size or 1),
        )
        pairs = [(walk.step(), None if is_warmup else walk.present()) for _ in range(count)]
        if is_warmup:
            return count, {}
        statistics, draws = zip(*pairs, strict=True)
        names = getattr(self.kernel, "save_params", draws[0])
        return count, {
            "posterior": {k: torch.stack([x[k] for x in draws]).numpy(force=True) for k in names},
            "sample_stats": {
                k: np.array([x[k] for x in statistics], STATISTIC_TYPES.get(k, float))
                for k in statistics[0]
            },
        }

    def state(self) -> dict[str, Array]:
        return self.kernel.walk.state() | self._generator_states()

    def restore(self, state: Mapping[str, Array]) -> bool:
        """The generators are restored in any case, or the chain would repeat its random numbers."""
        walk = self.kernel.walk
        try:
            fits = walk.state().keys() == {k for k in state if not k.startswith("torch.")}
            if fits:
                walk.restore(state)
                walk.present()
        except SHAPE_ERRORS:
            fits = False
        self._set_generators(state)
        return bool(fits)

    def position(self) -> Position:
        """In the latents' supports."""
        return {name: x.numpy(force=True) for name, x in self.kernel.walk.present().items()}

    def theta(self, position: Position) -> Array:
        theta = self.model.traced.unconstrain(position)
        # A draw may have been rounded to the very end of its support.
        far = -np.log(np.finfo(self.model.traced.dtype).eps)
        return np.nan_to_num(theta, posinf=far, neginf=-far)

    def position_in_format_1(
        self, state: Mapping[str, Array], last_draw: Position
    ) -> Position | None:
        """In warm-up it is known only where the state holds the latents themselves."""
        if last_draw:
            return last_draw
        traced = self.model.traced
        if "values" in state:
            theta = state["values"]
        elif "squares" in state or ("velocity" in state and self._had_no_frame()):
            theta = state["position"]
        else:
            return None
        sites = traced.constrained_sites()(traced.engine.to_host(theta.astype(traced.dtype)))
        return {name: x.numpy(force=True) for name, x in sites.items()}

    def _had_no_frame(self) -> bool:
        """Format 1's stochastic-gradient kernels took a given step in the latents' own space."""
        options = self.kernel.options
        is_plain = options.preconditioner in (None, "none") and not options.control_variates
        return is_plain and options.step_size is not None

    def _generator_states(self) -> dict[str, Array]:
        return {name: x.get_state().numpy() for name, x in self._generators.items()}

    def _set_generators(self, state: Mapping[str, Array]) -> None:
        for name in self._generators.keys() & state.keys():
            self._generators[name].set_state(torch.from_numpy(state[name]))

    def _start(self, chain: int) -> Any:
        starts = self._sampler.initial_params
        return starts and {name: values[chain] for name, values in starts.items()}
