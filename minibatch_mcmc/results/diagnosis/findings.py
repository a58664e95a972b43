"""What a diagnosis found, with all that its report shows."""

from dataclasses import dataclass, field
from typing import Any

from minibatch_mcmc.arrays import Array
from minibatch_mcmc.results.diagnosis.check import Check


@dataclass(frozen=True, repr=False)
class Findings:
    kernel: str
    checks: dict[str, Check]
    traces: dict[str, Array]  # the quantities that mixed worst
    statistics: dict[str, Array]
    settings: dict[str, Any]
    scores: dict[str, float] = field(default_factory=dict)  # on test data
    calibration: tuple[Array, Array] | None = None

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks.values())

    @property
    def verdict(self) -> str:
        verdict = "no check found a problem" if self.ok else "do not trust these draws yet"
        return f"{self.kernel}: {verdict}."

    def __repr__(self) -> str:
        lines = [self.verdict]
        for name, check in self.checks.items():
            lines.append(f"  {'ok  ' if check.ok else 'FAIL'} {name}: {check.finding}")
            lines += [] if check.ok else [f"       {check.remedy}"]
        scores = ", ".join(f"{k.replace('_', ' ')} {x:.3g}" for k, x in self.scores.items())
        return "\n".join(lines + [f"  On the test data: {scores}"] * bool(scores))
