"""Cadence, on its default settings."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import time_machine

from benchmarks.project.tasks import ordinary
from benchmarks.sides.base import count
from benchmarks.sides.on_celery import OnCelery
from benchmarks.timing import ahead
from cadence_app import Delay, cancel, delay, delay_many
from cadence_app.dispatch.sweep import sweep
from cadence_app.models import DelayedCall

TABLE = DelayedCall._meta.db_table


class Cadence(OnCelery):
    def arm(self, number: int, at: datetime, key: str | None = None) -> Any:
        return delay(ordinary.s(number), at=at, overdue=None, key=key).id

    def arm_many(self, numbers: range, at: datetime) -> None:
        delay_many(Delay(ordinary.s(number), at=at, overdue=None) for number in numbers)

    def cancel(self, handle: Any) -> bool:
        return cancel(handle)

    def waiting(self) -> int:
        return count(f"{TABLE} WHERE state IN ('pending', 'sent')")

    def release(self, numbers: range) -> None:
        self.release_signatures(map(ordinary.s, numbers))

    def release_signatures(self, signatures: Iterable[Any]) -> None:
        # Armed "an hour ago", so that the sweep sends them and the commit does not.
        now = ahead(0)
        with time_machine.travel(ahead(-3600)):
            delay_many(Delay(signature, at=now, overdue=None) for signature in signatures)

    def hand_over(self, total: int) -> None:
        sweep()
