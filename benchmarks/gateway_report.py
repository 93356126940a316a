"""The gateway's targets and results as Markdown."""

from benchmarks import report
from benchmarks.results import Results
from benchmarks.targets import EveryRound, Target

TARGETS = [
    *(
        Target(figure.capitalize(), "gateway", figure, "/s", "≥", 0.5, (("cadence", loop),))
        for loop in ("loop", "confirming loop")
        for figure in ("intake", "forwarding")
    ),
    Target("p99 lateness at 200 messages a second", "gateway", "p99", "ms", "<", 50),
    EveryRound("Earliest arrival, after the due time", "gateway", "earliest", "ms", "≥", 0),
]


def render(results: Results) -> str:
    sections = {
        "Targets for the gateway": report.targets(TARGETS, results),
        "Failed trials of the gateway": report.failures(results),
        "The gateway was measured with": report.machines(results),
    }
    return report.headed(sections, "###")
