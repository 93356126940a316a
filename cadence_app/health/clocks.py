"""Hosts whose clocks differ from the database's."""

from collections.abc import Iterator

from cadence_app import runtime
from cadence_app.core import clock
from cadence_app.dispatch import marks
from cadence_app.health.problem import Problem, seconds
from cadence_app.models import Mark

MAX_SKEW = 2 * clock.SECOND
CLOCK_MARK_LIFE = 300 * clock.SECOND


def own_skew(alias: str) -> int:
    return runtime.current().clock_skew(alias)


def problems(alias: str) -> Iterator[Problem]:
    own = own_skew(alias)
    recent = Mark.objects.using(alias).filter(
        name__startswith=marks.CLOCK, at__gte=clock.now() - own - CLOCK_MARK_LIFE
    )
    skews = {**dict(recent.values_list("name", "value")), marks.this_clock(): own}
    for name, skew in skews.items():
        if skew and abs(skew) > MAX_SKEW:
            host, way = name.removeprefix(marks.CLOCK), "ahead of" if skew > 0 else "behind"
            yield Problem(
                "clock_skew",
                f"The clock of {host} is {seconds(abs(skew))} {way} that of the database "
                f"{alias!r}, so calls can be that early or late.",
                "Synchronise both clocks, with NTP for example.",
            )
