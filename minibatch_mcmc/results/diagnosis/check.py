"""The result of one check."""

from typing import NamedTuple


class Check(NamedTuple):
    ok: bool
    value: float
    finding: str
    remedy: str
