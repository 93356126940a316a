"""The geometry of a bar chart, in percentages, so that it fits any width with no script."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Bar:
    #: This label is written under the bar. It may be empty.
    tick: str
    #: This text is the bar's tooltip, and what a screen reader says.
    title: str
    value: float
    #: A second bar of this value, which is at most `value`, is drawn over the first.
    inner: float | None = None
    #: Counting stopped at `value`, so the true value is higher.
    capped: bool = False
    url: str | None = None


def chart(bars: list[Bar], peak: str) -> dict[str, Any] | None:
    """Return the context of `chart.html`, or None if there is nothing to draw."""
    if not any(bar.value or bar.inner is not None for bar in bars):
        return None
    top, pitch = max(bar.value for bar in bars) or 1, 100 / len(bars)

    def shape(value: float | None, shown: bool) -> dict[str, str] | None:
        # A minimum height keeps the smallest bar visible.
        height = max(100 * (value or 0) / top, 1.5)
        return {"y": f"{100 - height:.2f}%", "height": f"{height:.2f}%"} if shown else None

    drawn = [
        {
            "bar": bar,
            "left": f"{place * pitch:.2f}%",
            "x": f"{(place + 0.12) * pitch:.2f}%",
            "middle": f"{(place + 0.5) * pitch:.2f}%",
            "outer": shape(bar.value, bool(bar.value)),
            "inner": shape(bar.inner, bar.inner is not None),
        }
        for place, bar in enumerate(bars)
    ]
    return {"bars": drawn, "pitch": f"{pitch:.2f}%", "width": f"{0.76 * pitch:.2f}%", "peak": peak}
