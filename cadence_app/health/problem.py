"""Something wrong, in words for an operator."""

from dataclasses import dataclass

from cadence_app.core import clock


@dataclass(frozen=True)
class Problem:
    code: str
    cause: str
    fix: str


def seconds(span: int) -> str:
    return f"{span / clock.SECOND:,.0f} s"
