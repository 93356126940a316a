"""Imports rows when a router keeps calls in another database, so that no transaction covers both.

There are three steps: disable the row and note it as moving, arm its call, and note it as moved.
Before the first, a recovery call is armed, which does the last two if the command dies.
"""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import uuid4

from celery import shared_task

from cadence_app.beat_import import rows
from cadence_app.beat_import.policy import Policy
from cadence_app.beat_import.rows import Row
from cadence_app.beat_import.translate import translate
from cadence_app.calls.arm import delay
from cadence_app.calls.bulk import delay_many
from cadence_app.calls.change import cancel
from cadence_app.core.errors import InvalidCall
from cadence_app.models import DelayedCall
from cadence_app.storage.databases import alias_for

#: This header holds the token of the row's note, which proves that the row's call has been armed.
HEADER = "cadence_import"
FINISH_AFTER = timedelta(seconds=10)


class CrossDatabaseImport:
    """The import of one batch of rows, with its recovery call."""

    def __init__(self, pks: Sequence[Any], policy: Policy) -> None:
        self.token = uuid4().hex
        self.signature = finish_import.s([str(pk) for pk in pks], asdict(policy))
        self.key = f"beat-import:{self.token}"

    def begin(self, locked: Sequence[Row]) -> None:
        """Arm the recovery call, and disable the rows.

        This runs in the rows' transaction. The recovery call locks them too, so it cannot overtake.
        """
        delay(self.signature, after=FINISH_AFTER, overdue=None, key=self.key, attempts=30)
        rows.disable(locked, self.token)

    def cancel_recovery(self) -> None:
        cancel(key=self.key)


@shared_task(name="cadence_app.finish_import", ignore_result=True)
def finish_import(pks: list[str], policy: dict[str, Any]) -> None:
    if failures := finish(pks, Policy(**policy)):
        name, reason = next(iter(failures.items()))
        raise InvalidCall(f"{len(failures)} row(s) of beat are half imported. {name!r}: {reason}")


def finish(pks: Sequence[Any], policy: Policy) -> dict[str, str]:
    """Arm the calls of rows noted as moving. Return the reason for each failure, by row name."""
    return rows.with_locked(pks, partial(_finish, policy))


def _finish(policy: Policy, locked: list[Row]) -> dict[str, str]:
    moving = [row for row in locked if row.token]
    delays, failures = [], {}
    for row in _unarmed(moving):
        try:
            delays.append(translate(row, policy, **{HEADER: str(row.token)}))
        except InvalidCall as error:
            failures[row.name] = f"It is disabled and not armed yet. {error} Then import again."
    delay_many(delays)
    rows.disable([row for row in moving if row.name not in failures])
    return failures


def _unarmed(moving: list[Row]) -> list[Row]:
    """Return the rows with no call in any state: one may have run or been cancelled by now."""
    calls = DelayedCall.objects.using(alias_for(None)).filter(key__in=[row.key for row in moving])
    tokens = {row.key: str(row.token) for row in moving}
    found = calls.values_list("key", "options")
    armed = {key for key, options in found if tokens[str(key)] in (options or "")}
    return [row for row in moving if row.key not in armed]
