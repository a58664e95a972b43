"""The part of a kernel that is the same in every host: its options, and the reuse of its plan."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from minibatch_mcmc.kernels.plan import Plan, Problem
from minibatch_mcmc.model.traced import TracedModel
from minibatch_mcmc.model.validation import InvalidModel, check_data, check_model

Function = Callable[..., Any]


class Method(ABC):
    """A public kernel inherits from one subclass of this, and from its host's adapter."""

    statistics: ClassVar[tuple[str, ...]]  # that each draw reports
    is_raw: ClassVar[bool] = False  # latents are sampled as they are, and may be discrete
    reads_formulas: ClassVar[bool] = True  # so a trace must split its host's fused operations

    def __init__(
        self,
        options: Any,
        model: Function | None,
        init_strategy: Function | None,
        potential_fn: Function | None = None,
    ) -> None:
        """`options` is a dataclass. A stored run is recognised by its fields."""
        check_model(model, potential_fn)
        self.options, self.init_strategy = options, init_strategy
        self._plan: Plan | None = None

    @abstractmethod
    def _inputs(self, problem: Problem) -> Iterable[bytes] | None:
        """What a plan depends on besides the model and its data; None if it cannot be reused."""

    @abstractmethod
    def _make_plan(self, problem: Problem) -> Plan: ...

    def _plan_without_values(self, model: TracedModel) -> Plan:
        """For a run inside `jit` or `vmap`, where the data are only shapes."""
        raise InvalidModel(
            "This kernel prepares from the data's values: call `run` outside `jit` and `vmap`."
        )

    def _prepare(self, problem: Problem) -> Plan:
        """The last plan, unless anything that it was made from has changed."""
        inputs, fingerprint = self._inputs(problem), b""
        if inputs is not None:
            fingerprint = hashlib.sha256(b"".join([problem.model.fingerprint, *inputs])).digest()
        if not (fingerprint and self._plan and self._plan.fingerprint == fingerprint):
            check_data(problem.model, problem.arguments)
            self._plan = self._make_plan(problem)._replace(fingerprint=fingerprint)
        return self._plan

    def current_plan(self) -> Plan:
        assert self._plan is not None, "A kernel must be set up before it is asked for a draw."
        return self._plan

    def __getstate__(self) -> dict[str, Any]:
        """A plan holds compiled code and a copy of the data. The next run makes the same one."""
        return {**vars(self), "_plan": None}
