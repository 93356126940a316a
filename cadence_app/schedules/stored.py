"""The caller's side of a stored schedule."""

from collections.abc import Sequence
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from celery.canvas import Signature
from django.db import IntegrityError, connections
from django.db.models import Q

from cadence_app.calls import keys
from cadence_app.core import tenants, validation
from cadence_app.core.readonly import require_writable
from cadence_app.models import Schedule
from cadence_app.propagation import context
from cadence_app.schedules.terms import (
    Identity,
    MissedPolicy,
    OverlapPolicy,
    ScheduleOptions,
    check,
    draft,
)
from cadence_app.storage import on_commit, schedule_rows
from cadence_app.storage.backends import get_backend
from cadence_app.storage.databases import alias_for
from cadence_app.storage.schedule_rows import ScheduleRow


def schedule(
    signature: Signature,
    *,
    key: str,
    missed: MissedPolicy,
    overlap: OverlapPolicy,
    using: str | None = None,
    **terms: Unpack[ScheduleOptions],
) -> Schedule:
    """Call `signature` by a `cron` expression or `every` so long, from the caller's commit on.

    If the schedule in force under `key` has the same values, nothing changes. If it has other
    values, it is replaced. Raises `InvalidCall`, before anything is written, if the schedule cannot
    be stored as given.
    """
    require_writable("store a schedule")
    alias = alias_for(using)
    return put(alias, draft(signature, identity(alias, key), check(missed, overlap, **terms)))


def unschedule(key: str, *, using: str | None = None) -> bool:
    """End a schedule, in the caller's transaction, so that it makes no further start.

    Return False if no schedule was in force under the key.
    """
    alias = alias_for(using)
    schedules = Schedule.objects.using(alias)
    if schedules.filter(pk=identity(alias, key).id).unschedule():
        return True
    keys.refuse_if_a_tenants(schedules.in_force(), key)
    return False


def identity(alias: str, key: Any, owners: Sequence[str] = ()) -> Identity:
    """Return the id and names of the current tenant's schedule, whether it is stored or not.

    One that is in force keeps its id, though its owner was renamed or it was stored before tenants
    were told apart. `owners` are the names of one instance, the first being its own.
    """
    tenant, owner = tenants.current(), next(iter(owners), None)
    digest, text = keys.slot(key, owner, b"schedule", tenant), validation.name("key", key)
    if owner is None:
        own, stored = Identity(digest, text), Q(pk=keys.slot(key, None, b"schedule"))
    else:
        own, stored = Identity(digest, None, owner, text), Q(owner__in=owners, name=text)
    if owner is None and tenant is None:
        return own
    in_force = Schedule.objects.using(alias).in_force()
    taken = False
    for row in in_force.filter(stored | Q(pk=digest)).values("id", "owner", "tenant", "context"):
        if owner is not None and row["owner"] not in owners:
            taken = True  # Its owner's model has been renamed, and another now has the old name.
        elif tenant is None or context.is_current_tenants(row):
            return own._replace(id=row["id"].hex, owner=row["owner"])
    while taken:
        own = own._replace(id=keys.slot(own.id, owner, b"schedule", tenant))
        taken = in_force.filter(pk=own.id).exclude(owner=owner).exists()
    return own


def put(alias: str, new: ScheduleRow, always: bool = False) -> Schedule:
    connection = connections[alias]
    for old in schedule_rows.read(connection, [new.id]):
        if schedule_rows.is_unchanged(old, new) and not always:
            return schedule_rows.to_model(alias, old)

    def write() -> tuple[ScheduleRow, bool]:
        old = next(iter(schedule_rows.lock(connection, [new.id])), None)
        created = old is None or old.state == schedule_rows.ENDED
        return schedule_rows.put(connection, old, new), created

    try:
        stored, created = get_backend(connection).atomically(connection, write)
    except IntegrityError:  # Another caller has just stored the key.
        stored, created = get_backend(connection).atomically(connection, write)
    on_commit.arm_schedules(alias, [stored])
    instance = schedule_rows.to_model(alias, stored)
    instance.created = created
    return instance


aschedule = sync_to_async(schedule)
aunschedule = sync_to_async(unschedule)
