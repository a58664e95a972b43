"""Run every check that applies, and say what they found."""

from dataclasses import dataclass

from minibatch_mcmc.diagnosis import gradients, mixing
from minibatch_mcmc.diagnosis.check import Check
from minibatch_mcmc.numerics import numerics
from minibatch_mcmc.run import Run

_FEWEST_DRAWS = 8


@dataclass(frozen=True, repr=False)
class Diagnosis:
    kernel: str
    checks: dict[str, Check]

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks.values())

    def __repr__(self) -> str:
        verdict = "no check found a problem" if self.ok else "do not trust these draws yet"
        lines = [f"{self.kernel}: {verdict}."]
        for name, check in self.checks.items():
            lines.append(f"  {'ok  ' if check.ok else 'FAIL'} {name}: {check.finding}")
            lines += [] if check.ok else [f"       {check.remedy}"]
        return "\n".join(lines)


def diagnose(run: Run) -> Diagnosis:
    """A printable verdict, with `.ok`, and each of its `.checks` by name."""
    if run.shape[1] < _FEWEST_DRAWS:
        raise ValueError(f"A diagnosis needs at least {_FEWEST_DRAWS} draws per chain.")
    with numerics():
        checks = mixing.checks(run)
        if run.settings["temperature"] > 0 and not run.model.is_raw:
            checks |= gradients.checks(run, checks["effective sample size"].value)
    return Diagnosis(run.settings["kernel"], checks)
