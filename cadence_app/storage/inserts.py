"""Stores new calls, one or many, and resolves a conflict over a key."""

from collections.abc import Callable, Sequence
from typing import Any, Literal
from uuid import UUID

from django.db import connections
from django.db.models import Expression
from django.db.models.base import ModelState

from cadence_app.core import clock
from cadence_app.models import DelayedCall
from cadence_app.models.fields import IdField, InstantField, SpanField
from cadence_app.storage import transitions
from cadence_app.storage.backends import get_backend

OnConflict = Literal["replace", "keep"]

#: A call that is not stored yet. It has every column of the model, by name and in the model's
#: order, with values as the database takes them. Start one with `new_call`.
type NewCall = dict[str, Any]
#: Groups of calls, each with what its calls do to one that waits under the same key.
type Groups = Sequence[tuple[Sequence[NewCall], OnConflict | None]]
#: A function that starts a statement whose answer is not needed, and returns without waiting.
type Submit = Callable[[str, Sequence[Any]], None] | None

FIELDS: dict[str, Any] = {field.name: field for field in DelayedCall._meta.concrete_fields}
DEFAULTS: NewCall = {
    name: field.get_default() if field.has_default() and not field.primary_key else None
    for name, field in FIELDS.items()
}
#: The columns that an insert returns about the call that survives a conflict over a key.
#: `armings` is 1 if there was no conflict.
SURVIVOR = ("armings", "id", "due_at", "state")


def new_call(**columns: Any) -> NewCall:
    """Return a call with these columns, and the model's defaults in the others."""
    new = DEFAULTS | columns
    if len(new) > len(DEFAULTS):
        raise TypeError(f"A call has no column {min(new.keys() - DEFAULTS)!r}.")
    return new


def by_column(calls: Sequence[NewCall]) -> dict[str, Sequence[Any]]:
    """Return each column's values, call by call."""
    # Slices of one flat list take less than half the time of `zip` over the dicts.
    flat: list[Any] = []
    for new in calls:
        flat += new.values()
    return {name: flat[place :: len(FIELDS)] for place, name in enumerate(FIELDS)}


def is_constant(values: Sequence[Any]) -> bool:
    """Return whether a column is the same in every row, and so can be sent once."""
    return values.count(values[0]) == len(values)


def is_too_late(new: NewCall) -> bool:
    """Return whether the call is past its `overdue` or `expires` as it is armed."""
    bounds = (new["expires_at"], new["overdue"] and new["due_at"] + new["overdue"])
    return any(bound is not None and bound < new["armed_at"] for bound in bounds)


class Incoming(Expression):
    """A column of the new call, in a statement that gives it to the waiting one."""

    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__(output_field=FIELDS[name])

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return f"excluded.{connection.ops.quote_name(self.name)}", []

    def as_mql(self, compiler: Any, connection: Any, as_expr: bool = False) -> str:
        return f"$excluded.{self.name}"


def insert(using: str, new: NewCall, on_conflict: OnConflict) -> DelayedCall:
    """Store a call. Return it, or the call that survives under its key."""
    connection = connections[using]
    # A call that is finished already, as one that the loop guard refused is, contends for no key.
    contends = new["slot"] and new["lane"] is not None
    conflict = get_backend(connection).insert(connection, new, on_conflict if contends else None)
    if conflict is None:
        call = _instance(using, new.copy())
        call.created = True
        return call
    *survivor, keep_until = conflict
    if on_conflict == "keep" and keep_until < new["armed_at"]:
        return insert(using, new, "replace")
    known = ("key", "owner", "name", *(transitions.REPLACED if on_conflict == "replace" else ()))
    columns = {name: new[name] for name in known} | dict(zip(SURVIVOR, survivor, strict=True))
    return _instance(using, columns)


def insert_groups(using: str, groups: Groups, submit: Submit = None) -> None:
    """Store one chunk of calls, within a transaction. No two of them may have the same key."""
    connection = connections[using]
    backend = get_backend(connection)
    if slots := [new["slot"] for calls, on_conflict in groups if on_conflict for new in calls]:
        backend.hold_keys(connection, slots)
    for calls, on_conflict in groups:
        kept = backend.insert_many(connection, calls, on_conflict, submit)
        if stale := {UUID(slot).hex for slot, until in kept if until < calls[0]["armed_at"]}:
            newer = [new for new in calls if new["slot"] in stale]
            backend.insert_many(connection, newer, "replace", None)


def _uuid(value: str | UUID) -> UUID:
    return UUID(value) if isinstance(value, str) else value


_TO_PYTHON = {InstantField: clock.to_datetime, SpanField: clock.to_timedelta, IdField: _uuid}
_CONVERTERS: list[tuple[str, Any]] = [
    (name, _TO_PYTHON[type(field)]) for name, field in FIELDS.items() if type(field) in _TO_PYTHON
]


def _instance(using: str, columns: dict[str, Any]) -> DelayedCall:
    """Return a saved instance, which loads any column that is not given when it is first read."""
    for name, convert in _CONVERTERS:
        if (value := columns.get(name)) is not None:
            columns[name] = convert(value)
    call = DelayedCall.__new__(DelayedCall)
    call.__dict__ = columns
    call._state = ModelState()
    call._state.adding, call._state.db = False, using
    return call
