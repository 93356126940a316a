"""The steps and loops that the project's code has declared."""

from dataclasses import dataclass
from typing import Literal

from cadence_app.process.work import Work

Kind = Literal["web", "worker"]


@dataclass(frozen=True, kw_only=True)
class Loop:
    work: Work
    seconds: float
    final: bool
    only: Kind | None


steps: list[Work] = []
loops: list[Loop] = []
