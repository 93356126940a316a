"""Finds, just before they run, the calls whose owner has been deleted.

A delete through the ORM cancels its owners' calls. This catches what Django sends no signal for
(`DB_CASCADE`, raw SQL), a call that was armed while its owner was being deleted, and a replay.
Whenever it cannot be sure that the owner is gone, the call runs.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import batched
from typing import Any

from django.db import connections, models

from cadence_app.celeryapp import payload
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.models import DelayedCall, Schedule
from cadence_app.storage import owner_names
from cadence_app.storage.backends import BACKENDS
from cadence_app.storage.connection import internal_connection
from cadence_app.storage.statements import Started

log = logging.getLogger("cadence_app.worker.run")

REASON = "OWNER_DELETED: the row that it belongs to no longer exists."
#: An owner in another database than its calls may be in a transaction that is open for this long.
LONGEST_TRANSACTION = 3600 * clock.SECOND
#: This many keys are within every database's limit on parameters.
OWNERS_PER_QUERY = 300


def orphans(alias: str, calls: Sequence[Started]) -> list[str]:
    """Return the ids of the calls whose owner is gone. Call it in the calls' own context."""
    by_table: dict[tuple[Any, str], dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for call in calls:
        if call.owner and (owner := owner_names.parse(call.owner)):
            by_table[owner.model, owner.alias][owner.pk].append(call.id)
    found = []
    for (model, owner_alias), ids_by_pk in by_table.items():
        try:
            for pk in list(_missing(model, owner_alias, list(ids_by_pk))):
                found += [each for each in ids_by_pk[pk] if _is_certain(alias, each, owner_alias)]
        except Exception as error:
            log.warning("Cannot tell whether a call's %s exists: %r", model._meta.label, error)
    return found


def _missing(model: Any, alias: str, pks: list[Any]) -> Iterator[Any]:
    # Celery closes Django's connection around each task, but only that one has the call's context.
    is_plain = not conf().context and connections[alias].vendor in BACKENDS
    with internal_connection(alias) if is_plain else nullcontext(alias) as using:
        rows: Any = models.QuerySet(model, using=using)  # A manager may hide rows that exist.
        for some in batched(pks, OWNERS_PER_QUERY):
            present = set(rows.filter(pk__in=some).values_list("pk", flat=True))
            for pk in some:
                # The database may take keys as equal that Python does not, as when it ignores case.
                if pk not in present and not rows.filter(pk=pk).exists():
                    if _hides_rows(connections[using], model):
                        return
                    yield pk


def _hides_rows(connection: Any, model: Any) -> bool:
    if connection.vendor != "postgresql":
        return False
    with connection.cursor() as cursor:
        table = connection.ops.quote_name(model._meta.db_table)
        cursor.execute("SELECT row_security_active(%s)", [table])
        return bool(cursor.fetchone()[0])


def _is_certain(alias: str, call_id: str, owner_alias: str) -> bool:
    """Return whether a missing owner must have been deleted, and is not just out of sight."""
    with internal_connection(alias) as using:
        columns = ("tenant", "context", "armed_at", "schedule_id")
        tenant, context, since, schedule = (
            DelayedCall.objects.using(using).values_list(*columns).get(pk=call_id)
        )
        if (
            conf().tenant
            and tenant is None
            and conf().tenant not in payload.decode(context or "{}")
        ):
            return False  # Nobody knows in which tenant's tables to look.
        if owner_alias == alias:
            return True
        for row in Schedule.objects.using(using).filter(pk=schedule).values_list("created_at"):
            (since,) = row
        return clock.now() - clock.instant(since) > LONGEST_TRANSACTION
