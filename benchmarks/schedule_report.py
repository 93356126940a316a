"""The results for schedules as Markdown."""

from benchmarks import report
from benchmarks.catalogue import SCHEDULERS
from benchmarks.results import Results
from benchmarks.targets import SCHEDULE_TARGETS

# A title, a measure and a figure.
SIDE_BY_SIDE = [
    ("Store a new schedule, /s", "schedules_store", "new"),
    ("Store it again unchanged, /s", "schedules_store", "unchanged"),
    ("Replace it, /s", "schedules_store", "replace"),
    ("End it, /s", "schedules_store", "unschedule"),
    ("`instance.delays.schedule()`, /s", "schedules_store", "owned"),
    ("**Schedules stored**", "schedules_held", "size"),
    ("Idle sweep or tick with none, ms", "schedules_held", "idle, none"),
    ("Idle sweep or tick with those stored, ms", "schedules_held", "idle"),
    ("p50 lateness of occurrences, ms", "schedules_held", "occurrence p50"),
    ("p99 lateness of occurrences, ms", "schedules_held", "occurrence p99"),
    ("**Due at once**", "schedules_due", "size"),
    ("Hand-over of plain delays, /s", "schedules_due", "plain"),
    ("Hand-over, one cron, first occurrence, /s", "schedules_due", "cron, first"),
    ("Hand-over, one cron, fired before, /s", "schedules_due", "cron"),
    ("Hand-over, intervals, fired before, /s", "schedules_due", "every"),
]


def render(results: Results) -> str:
    sections = {
        "Targets for schedules": report.targets(SCHEDULE_TARGETS, results),
        "Beside other schedulers": report.side_by_side(SIDE_BY_SIDE, SCHEDULERS, results),
        "Failed trials of schedules": report.failures(results),
        "Measured with": report.machines(results),
    }
    return report.headed(sections, "###")
