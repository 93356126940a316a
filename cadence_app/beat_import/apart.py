"""An import when a router keeps calls in another database, so that no transaction covers both.

A row is first taken from beat and noted as moving, then armed, then noted as moved. Before all
that, a call is armed that does the last two steps, in case the command does not live to.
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

#: Carries the token of the row's note, by which a call is known to have been armed for it.
HEADER = "cadence_import"
FINISH_AFTER = timedelta(seconds=10)


class Handover:
    def __init__(self, pks: Sequence[Any], policy: Policy) -> None:
        self.token = uuid4().hex
        self.signature = finish_import.s([str(pk) for pk in pks], asdict(policy))
        self.key = f"beat-import:{self.token}"

    def begin(self, locked: Sequence[Row]) -> None:
        """Within the rows' transaction, so that the call, which takes their lock, comes after."""
        delay(self.signature, after=FINISH_AFTER, overdue=None, key=self.key, attempts=30)
        rows.retire(locked, self.token)

    def call_off(self) -> None:
        cancel(key=self.key)


@shared_task(name="cadence_app.finish_import", ignore_result=True)
def finish_import(pks: list[str], policy: dict[str, Any]) -> None:
    if stuck := finish(pks, Policy(**policy)):
        name, why = next(iter(stuck.items()))
        raise InvalidCall(f"{len(stuck)} row(s) of beat are half imported. {name!r}: {why}")


def finish(pks: Sequence[Any], policy: Policy) -> dict[str, str]:
    """Returns why each row that is still moving could not be armed, by its name."""
    return rows.with_locked(pks, partial(_finish, policy))


def _finish(policy: Policy, locked: list[Row]) -> dict[str, str]:
    moving = [row for row in locked if row.token]
    delays, stuck = [], {}
    for row in _unarmed(moving):
        try:
            delays.append(translate(row, policy, **{HEADER: str(row.token)}))
        except InvalidCall as error:
            stuck[row.name] = f"It is disabled and not armed yet. {error} Then import again."
    delay_many(delays)
    rows.retire([row for row in moving if row.name not in stuck])
    return stuck


def _unarmed(moving: list[Row]) -> list[Row]:
    """A call counts in any state: it may have run, or been cancelled, since the crash."""
    calls = DelayedCall.objects.using(alias_for(None)).filter(key__in=[row.key for row in moving])
    tokens = {row.key: str(row.token) for row in moving}
    found = calls.values_list("key", "options")
    armed = {key for key, options in found if tokens[str(key)] in (options or "")}
    return [row for row in moving if row.key not in armed]
