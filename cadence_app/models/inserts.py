"""Stores new calls, one or many, and settles a clash over a key in the same statement."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.db import connections
from django.db.models import Expression, Field, UUIDField
from django.db.models.base import ModelState

from cadence_app import clock
from cadence_app.models import transitions
from cadence_app.models.call import DelayedCall
from cadence_app.models.compiled import assignments, execute, expressions, literal, table
from cadence_app.models.dialects import Connection, dialect
from cadence_app.models.fields import InstantField, SpanField

OnConflict = Literal["replace", "keep"]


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

    def too_late_already(self) -> bool:
        bounds = (self.expires_at, self.overdue and self.due_at + self.overdue)
        return any(bound is not None and bound < self.armed_at for bound in bounds)


def _uuid(value: str | UUID) -> UUID:
    return UUID(value) if isinstance(value, str) else value


FIELDS: dict[str, Any] = {field.name: field for field in DelayedCall._meta.concrete_fields}
DEFAULTS = {name: f.get_default() for name, f in FIELDS.items() if name not in NewCall._fields}
FILLED = {name: value for name, value in DEFAULTS.items() if value is not None}
_FROM_DATABASE = {InstantField: clock.to_datetime, SpanField: clock.to_timedelta, UUIDField: _uuid}
CONVERTERS: list[tuple[str, Any]] = [
    (name, _FROM_DATABASE[type(field)])
    for name, field in FIELDS.items()
    if type(field) in _FROM_DATABASE
]
#: Returned after a clash over a key. `armings` is 1 if there was none.
SURVIVOR = ("armings", "id", "due_at", "state")


class Incoming(Expression):
    """A column of the row that could not be inserted."""

    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__(output_field=FIELDS[name])

    def as_sql(self, compiler: Any, connection: Connection) -> Any:
        return f"excluded.{connection.ops.quote_name(self.name)}", []


def _columns(connection: Connection, names: Sequence[str]) -> str:
    return ", ".join(connection.ops.quote_name(FIELDS[name].column) for name in names)


@cache
def _frame(using: str, on_conflict: OnConflict | None, returning: tuple[str, ...]) -> str:
    """The INSERT, with `{}` in place of its rows. It returns `keep_until` last."""
    connection = connections[using]
    columns = _columns(connection, [*FILLED, *NewCall._fields])
    text = f"INSERT INTO {table(connection)} ({columns}) {{}}"
    if on_conflict:
        rule = transitions.replace if on_conflict == "replace" else transitions.keep
        text += " ON CONFLICT (slot, lane) WHERE lane IS NOT NULL AND slot IS NOT NULL"
        text += f" DO UPDATE SET {assignments(connection, rule(Incoming)).text}"
    if not returning:
        return text
    return f"{text} RETURNING {expressions(connection, *returning, transitions.keep_until()).text}"


@cache
def _one_row(using: str, on_conflict: OnConflict | None, *given: bool) -> str:
    """Half of a call's columns are usually NULL, and each parameter costs time at both ends."""
    values = [*map(literal, FILLED.values()), *("%s" if each else "NULL" for each in given)]
    frame = _frame(using, on_conflict, SURVIVOR if on_conflict else ())
    return frame.format(f"VALUES ({', '.join(values)})")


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
    connection, clash = connections[using], on_conflict if new.slot else None
    given = [value is not None for value in new]
    text, params = _one_row(using, clash, *given), list(compress(new, given))
    rows = execute(connection, text, params, fetch=bool(clash), fixed=True)
    if not rows or rows[0][0] == 1:
        call = _instance(using, DEFAULTS | new._asdict())
        call.created = True
        return call
    if clash == "keep" and rows[0][-1] < new.armed_at:
        return insert(using, new, "replace")
    survivor = dict(zip(SURVIVOR, rows[0][:-1], strict=True))
    known = ("key", "owner", "name", *(transitions.REPLACED if clash == "replace" else ()))
    return _instance(using, {name: getattr(new, name) for name in known} | survivor)


def insert_many(
    using: str,
    calls: Sequence[NewCall],
    on_conflict: OnConflict | None,
    meanwhile: Callable[[str, Sequence[Any]], None] | None = None,
) -> None:
    """Store calls in one statement. No two of them may have the same key.

    `meanwhile` may be handed the statement to run, where its answer is not needed.
    """
    connection = connections[using]
    fields: list[Field[Any, Any]] = [FIELDS[name] for name in (*FILLED, *NewCall._fields)]
    select, params = dialect(connection).select_rows(
        [*((value,) for value in FILLED.values()), *zip(*calls, strict=True)],
        [str(field.cast_db_type(connection)) for field in fields],
    )
    returning = ("slot", "armings") if on_conflict == "keep" else ()
    text = _frame(using, on_conflict, returning).format(select)
    if meanwhile and not returning:
        return meanwhile(text, params)
    rows = execute(connection, text, params, fetch=bool(returning))
    now = calls[0].armed_at
    if spent := {_uuid(slot).hex for slot, armings, until in rows if armings > 1 and until < now}:
        insert_many(using, [call for call in calls if call.slot in spent], "replace")
