"""Schedules whose occurrences are not being armed, though sweeps run."""

from collections.abc import Iterator

from django.db import connections

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch.scheduler.occurrences import LONGEST_PAUSE
from cadence_app.dispatch.scheduler.sync import EVERY
from cadence_app.health.problem import Problem, seconds
from cadence_app.models import Schedule
from cadence_app.storage import schedule_rows


def problems(alias: str) -> Iterator[Problem]:
    now, rows = clock.now(), Schedule.objects.using(alias)
    # A schedule that waits for its last call is looked at only after a pause, so allow for that.
    late = rows.filter(
        region__in=conf().regions,
        wake_at__lte=now + conf().look_ahead + LONGEST_PAUSE + 1,
        next_at__lt=now - conf().stale_after - LONGEST_PAUSE,
    )
    found = list(
        late.filter(declared_at=None).only("key", "owner", "name", "next_at")[: schedule_rows.BATCH]
    )
    # A declared schedule counts only while sweeps find it in their code. Otherwise it soon ends.
    found += late.filter(seen_at__gte=now - conf().stale_after - EVERY)
    ids = [each.pk.hex for each in found[: schedule_rows.BATCH]]
    # A schedule whose last call is still live is not stuck. A late call is reported as lag.
    busy = {call.slot for call in schedule_rows.live(connections[alias], ids)} if ids else set()
    if stuck := [each for each in found[: schedule_rows.BATCH] if each.pk.hex not in busy]:
        first = min(stuck, key=lambda each: each.next_at)
        yield Problem(
            "schedule_lag",
            f"{len(stuck)} schedule(s) are not being armed. {str(first)!r} is "
            f"{seconds(now - clock.instant(first.next_at))} late.",
            "The sweep's log says if a host lacks a time zone. Otherwise end the transaction that "
            "holds them.",
        )
