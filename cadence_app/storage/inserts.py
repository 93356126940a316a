"""Stores new calls, one or many, and settles a clash over a key."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.db import connections
from django.db.models import Expression
from django.db.models.base import ModelState

from cadence_app.core import clock
from cadence_app.models.call import DelayedCall
from cadence_app.models.fields import IdField, InstantField, SpanField
from cadence_app.storage import transitions
from cadence_app.storage.backends import get_backend

OnConflict = Literal["replace", "keep"]
#: Takes a statement whose answer is not needed, and runs it while Python goes on.
Meanwhile = Callable[[str, Sequence[Any]], None] | None


class NewCall(NamedTuple):
    """The columns that arming decides, as the database takes them."""

    id: str
    task: str
    queue: str
    payload: str
    size: int
    shape: str
    options: str | None
    remote: bool
    region: int
    due_at: int
    wake_at: int | None
    overdue: int | None
    expires_at: int | None
    armed_at: int
    key: str | None
    owner: str | None
    name: str | None
    slot: str | None
    max_wait: int | None
    max_attempts: int
    backoff: int
    parent_id: str | None
    trail: str | None
    state: str
    lane: int | None
    finished_at: int | None
    reason: str | None
    schedule_id: str | None
    occurs_at: int | None
    context: str | None
    trace: str | None

    def too_late_already(self) -> bool:
        bounds = (self.expires_at, self.overdue and self.due_at + self.overdue)
        return any(bound is not None and bound < self.armed_at for bound in bounds)


#: Calls, each group with what it does to a call that waits under its key.
Parts = Sequence[tuple[Sequence[NewCall], OnConflict | None]]


def is_constant(values: Sequence[Any]) -> bool:
    """Most columns are the same in every row of a bulk, and are sent once."""
    return values.count(values[0]) == len(values)


def _uuid(value: str | UUID) -> UUID:
    return UUID(value) if isinstance(value, str) else value


FIELDS: dict[str, Any] = {field.name: field for field in DelayedCall._meta.concrete_fields}
DEFAULTS = {name: f.get_default() for name, f in FIELDS.items() if name not in NewCall._fields}
FILLED = {name: value for name, value in DEFAULTS.items() if value is not None}
_FROM_DATABASE = {InstantField: clock.to_datetime, SpanField: clock.to_timedelta, IdField: _uuid}
CONVERTERS: list[tuple[str, Any]] = [
    (name, _FROM_DATABASE[type(field)])
    for name, field in FIELDS.items()
    if type(field) in _FROM_DATABASE
]
#: Returned after a clash over a key. `armings` is 1 if there was none.
SURVIVOR = ("armings", "id", "due_at", "state")


class Incoming(Expression):
    """A column of the row that takes the place of a waiting one."""

    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__(output_field=FIELDS[name])

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return f"excluded.{connection.ops.quote_name(self.name)}", []

    def as_mql(self, compiler: Any, connection: Any, as_expr: bool = False) -> str:
        return f"$excluded.{self.name}"


def _instance(using: str, columns: dict[str, Any]) -> DelayedCall:
    """A saved instance. Columns that are not given load when they are first read."""
    for name, convert in CONVERTERS:
        if (value := columns.get(name)) is not None:
            columns[name] = convert(value)
    call = DelayedCall.__new__(DelayedCall)
    call.__dict__ = columns
    call._state = ModelState()
    call._state.adding, call._state.db = False, using
    return call


def insert(using: str, new: NewCall, on_conflict: OnConflict) -> DelayedCall:
    """Store a call. Returns it, or the call that survives under its key."""
    connection = connections[using]
    clash = get_backend(connection).insert(connection, new, on_conflict if new.slot else None)
    if clash is None:
        call = _instance(using, DEFAULTS | new._asdict())
        call.created = True
        return call
    if on_conflict == "keep" and clash[-1] < new.armed_at:
        return insert(using, new, "replace")
    survivor = dict(zip(SURVIVOR, clash[:-1], strict=True))
    known = ("key", "owner", "name", *(transitions.REPLACED if on_conflict == "replace" else ()))
    return _instance(using, {name: getattr(new, name) for name in known} | survivor)


def insert_parts(using: str, parts: Parts, meanwhile: Meanwhile = None) -> None:
    """Store one chunk, within a transaction. No two of its calls may have the same key."""
    connection = connections[using]
    database = get_backend(connection)
    if slots := [str(new.slot) for calls, on_conflict in parts if on_conflict for new in calls]:
        database.hold_keys(connection, slots)
    for calls, on_conflict in parts:
        kept = database.insert_many(connection, calls, on_conflict, meanwhile)
        if spent := {UUID(slot).hex for slot, until in kept if until < calls[0].armed_at}:
            database.insert_many(connection, [c for c in calls if c.slot in spent], "replace", None)
