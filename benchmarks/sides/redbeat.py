"""celery-redbeat: a delayed call is an entry in Redis whose rule has one occurrence."""

import math
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import uuid4

from celery.schedules import crontab, schedule
from redbeat import RedBeatSchedulerEntry
from redbeat.schedules import rrule

from benchmarks.project.tasks import app, ordinary
from benchmarks.sides.eta import broker
from benchmarks.sides.recurring import DAY, Recurring, key_of
from benchmarks.timing import ahead


class Redbeat(Recurring):
    bulk = burst = hand_overs = all_due = 3000
    scheduler = "redbeat:RedBeatScheduler"

    def install(self) -> None:
        """It has no tables."""

    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        due = datetime.fromtimestamp(math.ceil(at.timestamp()), UTC)  # It keeps whole seconds.
        once = rrule("SECONDLY", due, count=1)
        entry = _entry(key or uuid4().hex, number, once)
        # With no last run, an entry is scored as due at once and is loaded on every tick.
        entry.last_run_at = min(ahead(0), due - timedelta(seconds=1))
        return entry.save()

    def arm_many(self, numbers: range, at: datetime) -> None:
        for number in numbers:  # It has no bulk path.
            self.arm(number, at)

    def cancel(self, handle: Any) -> None:
        handle.delete()

    def waiting(self) -> int:
        return int(broker.zcount(app.redbeat_conf.schedule_key, 0, "+inf"))

    def release(self, numbers: range) -> None:
        # Far enough ahead that all are stored before the first falls due.
        at = ahead(len(numbers) / 2000)
        self.arm_many(numbers, at)
        time.sleep(max(0, math.ceil(at.timestamp()) - time.time()))

    def schedule(self, number: int, hour: int) -> object:
        return _entry(key_of(number), number, crontab(0, hour)).save()

    def unschedule(self, number: int) -> object:
        return RedBeatSchedulerEntry(key_of(number), app=app).delete()

    def schedule_many(self, due: dict[int, datetime], *, cron: bool, fired: bool) -> None:
        """An entry is the same whether or not it has `fired`: it always has a last run."""
        scores = {}
        for number, at in due.items():
            when = crontab(at.minute, at.hour) if cron else schedule(DAY)
            entry = _entry(key_of(number), number, when, last_run_at=at - DAY).save()
            scores[entry.key] = int(at.timestamp())
        # As that run would have left them. `save` scores an entry too early if its run is past.
        broker.zadd(app.redbeat_conf.schedule_key, scores)

    def schedules(self, hour: int | None = None) -> int:
        ours = app.redbeat_conf.key_prefix + key_of(0).removesuffix("0")
        keys = [key for key in _keys() if key.startswith(ours)]
        if hour is None:
            return len(keys)
        return sum(RedBeatSchedulerEntry.from_key(key, app).schedule.hour == {hour} for key in keys)

    def clear(self) -> None:
        broker.delete(app.redbeat_conf.schedule_key, *_keys())
        app.control.purge()


def _entry(name: str, number: int, when: Any, **more: Any) -> Any:
    return RedBeatSchedulerEntry(name, ordinary.name, when, [number], app=app, **more)


def _keys() -> list[str]:
    return [key.decode() for key in broker.zrange(app.redbeat_conf.schedule_key, 0, -1)]
