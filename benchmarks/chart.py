"""Draws the results: `python -m benchmarks.chart RESULTS CHART`, in the peers' environment."""

import sys
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks import results
from benchmarks.catalogue import SIDES
from benchmarks.report import number

RATE, CPU = "calls a second; more is better", "% of a core; less is better"
# A title, a unit, a measure, and its figures, each with what it adds to the side's name.
PANELS = [
    ("Arm one call", RATE, "arm", {"arm": "", "task.delay": " task.delay()"}),
    ("Cancel one call", RATE, "arm", {"cancel": ""}),
    ("Arm in bulk", RATE, "arm", {"bulk": ""}),
    ("Hand-over to workers", RATE, "handover", {"hand-over": "", "task.delay": " task.delay()"}),
    ("Burst, end to end", RATE, "burst", {"batched": ", batched", "burst": ""}),
    ("p99 lateness", "ms; less is better", "lateness", {"far p99": ", far", "near p99": ", near"}),
    ("CPU, idle", CPU, "cpu", {"idle": ""}),
    ("CPU, 20 calls a second", CPU, "cpu", {"busy": ""}),
]
OURS, THEIRS = "#0b6bcb", "#aab2bd"


def draw(stored: results.Results, path: Path) -> None:
    # A fixed salt and no date: the same results give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "cadence", "svg.fonttype": "none", "font.size": 10})
    figure = Figure(figsize=(10, 10), layout="constrained")
    figure.suptitle("Bars are medians; whiskers span the rounds", fontsize=10)
    for axes, (title, unit, measure, names) in zip(figure.subplots(4, 2).flat, PANELS, strict=True):
        result = stored.get(measure, results.Result(rounds=0))
        bars = {
            library.title + suffix: values
            for side, library in SIDES.items()
            for name, suffix in names.items()
            if (values := result.values(side, name))
        }
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set_xlabel(unit if bars else "not run")
        _bars(axes, bars)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _bars(axes: Any, bars: dict[str, list[float]]) -> None:
    for label, values in bars.items():
        middle = median(values)
        whiskers = [[middle - min(values)], [max(values) - middle]]
        colour = OURS if label.startswith(SIDES["cadence"].title) else THEIRS
        bar = axes.barh(label, middle, xerr=whiskers, color=colour, error_kw={"linewidth": 1})
        axes.bar_label(bar, [number(middle)], padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    axes.set_xticks([])
    axes.tick_params(left=False, labelleft=bool(bars))
    axes.spines[["top", "right", "bottom"]].set_visible(False)


if __name__ == "__main__":
    draw(results.load(Path(sys.argv[1])), Path(sys.argv[2]))
