"""What a measure may ask of a library that keeps schedules. Each of them runs once a day."""

from abc import abstractmethod
from collections.abc import Callable
from datetime import datetime, timedelta
from pkgutil import resolve_name

from benchmarks.project.tasks import app
from benchmarks.sides.on_celery import OnCelery

DAY = timedelta(days=1)


def key_of(number: int) -> str:
    return f"schedule:{number}"


class Recurring(OnCelery):
    # Less for a library that would take minutes over so many.
    held = all_due = 100_000

    @abstractmethod
    def schedule(self, number: int, hour: int) -> object:
        """Store a cron schedule under the number's key, or replace the one that is there."""

    @abstractmethod
    def unschedule(self, number: int) -> object:
        """End one, given only its key."""

    @abstractmethod
    def schedule_many(self, due: dict[int, datetime], *, cron: bool, fired: bool) -> None:
        """Store schedules whose next occurrences are then, and which may have `fired` a day before.

        With `cron` they share one expression, so all must be due at one whole minute. Otherwise
        each is an interval with a start of its own. This is never timed.
        """

    @abstractmethod
    def schedules(self, hour: int | None = None) -> int:
        """Count those in force, or those that `schedule` gave this hour."""

    @abstractmethod
    def clear(self) -> None:
        """No schedules, calls or messages."""

    def sweeper(self) -> Callable[[], object]:
        """What makes one pass in search of due work, in this process."""
        tick: Callable[[], object] = resolve_name(self.scheduler)(app=app).tick
        return tick
