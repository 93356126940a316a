"""The schedules that this process's code declares. `@periodic` and `@pulse` register them here."""

from collections.abc import Iterator
from typing import Any, Protocol

from cadence_app.core.errors import InvalidCall
from cadence_app.storage.schedule_rows import ScheduleRow, definition


class Declared(Protocol):
    @property
    def task(self) -> Any: ...

    @property
    def region(self) -> int | None:
        """This is the one rank in which it runs, or None if it runs in each."""

    def row(self, rank: int) -> ScheduleRow:
        """Return its row for a rank. Raises `InvalidCall` if it does not fit its task."""


declarations: list[Declared] = []


def rows(rank: int) -> tuple[dict[str, ScheduleRow], list[str]]:
    """Return the rows that the code declares for a rank, by id, and the mistakes in the rest."""
    found: dict[str, ScheduleRow] = {}
    wrong = []
    for declaration in declarations:
        try:
            if declaration.region in (None, rank):
                row = declaration.row(rank)
                # A module can be imported twice.
                if definition(found.setdefault(row.id, row)) != definition(row):
                    raise InvalidCall(f"Another has the key {row.key!r}. Give each its own key.")
        except InvalidCall as error:
            name = getattr(declaration.task, "name", "a task")
            wrong.append(f"The schedule declared on {name} cannot be kept. {error}")
    return found, wrong


def mistakes() -> Iterator[str]:
    ranks = {each.region or 0 for each in declarations}
    return iter(dict.fromkeys(mistake for rank in sorted(ranks) for mistake in rows(rank)[1]))
