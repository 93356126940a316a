"""Every way a call can change, each as a conditional update.

A rule takes plain values or placeholders alike, so the same rule serves a queryset of any size
and a statement compiled once.

    pending ⇄ sent or queued ─▶ running ─▶ done | refused | failed
    any of the first three ─▶ cancelled | dropped          running ─▶ pending | queued
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.db.models import (
    BigIntegerField,
    BooleanField,
    Case,
    ExpressionWrapper,
    F,
    Q,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Coalesce, Greatest, Least, StrIndex
from django.db.models.lookups import GreaterThan, GreaterThanOrEqual, LessThan

from cadence_app.celeryapp import ends
from cadence_app.models import DelayedCall, states
from cadence_app.models.states import REPLAYABLE, Lane, State

INTEGER: Any = BigIntegerField()
NO_LIMIT = Value(2**62, output_field=INTEGER)
IS_WAITING = states.IS_WAITING
#: The one waiting call under a key that a newer call replaces. See `Lane`.
IS_REPLACEABLE = Q(lane=Lane.WAITING)
IS_RUNNING = Q(lane=Lane.RUNNING)
IS_LIVE = Q(lane__gte=Lane.WAITING)
NEXT_VERSION = F("version") + 1
UNTRIED = {
    "attempt": 0,
    "failures": 0,
    "retries": 0,
    "bounces": 0,
    "halted": False,
    "retry_expires_at": None,
    "sliced": None,
}
#: What takes turns on a shelf.
TURN = Coalesce("partition", "tenant", Value(""), output_field=TextField())


class Change(NamedTuple):
    where: Q
    set: dict[str, Any]
    #: If the call has a key, no call under that key may be in this lane.
    free_lane: Lane | None = None

    def only(self, *conditions: Any, **lookups: Any) -> Change:
        return self._replace(where=self.where & Q(*conditions, **lookups))


def _plus(left: Any, right: Any) -> Any:
    total = left + right
    return total if isinstance(total, int) else ExpressionWrapper(total, output_field=INTEGER)


def _wide(value: Any) -> Any:
    """A bare int would be bound as 32 bits."""
    return Value(value, output_field=INTEGER) if isinstance(value, int) else value


def _either(condition: Q, then: Any, otherwise: Any) -> Case:
    return Case(When(condition, then=_wide(then)), default=otherwise, output_field=INTEGER)


def nearly_always(condition: Q) -> Q:
    """Hide from the planner a condition that nearly every row of an index's range meets.

    PostgreSQL would guess that one row meets it, and so sort the whole range to find the first few.
    """
    return Q(Case(When(condition, then=True), default=False, output_field=BooleanField()))


def start_by(first_attempt: int = 0) -> Coalesce:
    """Return the last instant at which a call may start. `overdue` bounds only the first start.

    A call that was lost in a slice may never have begun, so its next start is bounded too.
    """
    expiry = Coalesce("expires_at", NO_LIMIT, output_field=INTEGER)
    bound = Least(_plus(F("due_at"), F("overdue")), expiry, output_field=INTEGER)
    retry_expiry = Coalesce("retry_expires_at", NO_LIMIT, output_field=INTEGER)
    later = Least(retry_expiry, expiry, output_field=INTEGER)
    is_first = Q(attempt=first_attempt) | Q(sliced=True)
    return Coalesce(_either(is_first, bound, None), later, output_field=INTEGER)


def _pending(due: Any) -> dict[str, Any]:
    """Return the columns of a pending call.

    Its new version makes every message sent so far stale.
    """
    return {
        "state": State.PENDING,
        "version": NEXT_VERSION,
        "due_at": due,
        "wake_at": due,
        "shelf": None,
    }


def _into_lane(change: Change, lane: Any) -> Change:
    """Make a call wait in a lane that is known to be free, or else in its key's own if that is."""
    if lane is None:
        return Change(change.where, change.set | {"lane": Lane.WAITING}, free_lane=Lane.WAITING)
    return Change(change.where, change.set | {"lane": lane})


def finished(state: Any, now: Any) -> dict[str, Any]:
    """Return the columns of a call that has ended. While `wake_at` is set, Celery is owed the news.

    Celery's tracer never reports a drop or a refusal. `dispatch.celery_ends` does.
    """
    wake_at = now if state in (State.DROPPED, State.REFUSED) else None
    return {"state": state, "lane": None, "wake_at": wake_at, "finished_at": now, "shelf": None}


def _finished_waiting(state: State, now: Any, *options: str) -> dict[str, Any]:
    """Return `finished` for a waiting call, with a report owed only if anything may await one.

    If the settings watch no call, that is a call which a monitor may have seen start, or whose
    options have one of these words.
    """
    if ends.are_watched():
        return finished(state, now) | {"wake_at": now}
    awaited = Q(attempt__gt=0)
    for word in options:
        awaited |= Q(GreaterThan(StrIndex("options", Value(word)), 0), options__isnull=False)
    # A bare parameter would have no type on PostgreSQL.
    at = Least("armed_at", _wide(now), output_field=INTEGER)
    return finished(state, now) | {"wake_at": _either(awaited, at, None)}


# The caller's side.

#: The columns that say which call a row is, where it stands and what has become of it.
_NOT_REPLACED = {
    *("id", "key", "owner", "name", "slot", "schedule_id", "occurs_at", "armings"),
    *("state", "lane", "version", "due_at", "wake_at", "armed_at", "started_at", "finished_at"),
    *(*UNTRIED, "shared", "suspect", "worker", "reason", "traceback", "history"),
    *("shelf", "turn"),
}
#: The columns that a waiting call takes from a new one under its key. A new column is among them.
REPLACED = [f.name for f in DelayedCall._meta.concrete_fields if f.name not in _NOT_REPLACED]


def replace(new: Callable[[str], Any]) -> Change:
    """Give a waiting call the columns of a `new` one. A call that waits to retry begins afresh."""
    armed_at = _either(Q(attempt=0), F("armed_at"), new("armed_at"))
    limit = _plus(armed_at, Coalesce(new("max_wait"), NO_LIMIT, output_field=INTEGER))
    # The limit never moves the call into the past, where `overdue` would count lateness from before
    # this arming.
    limit_or_now = Greatest(limit, new("armed_at"), output_field=INTEGER)
    due = Least(new("due_at"), limit_or_now, output_field=INTEGER)
    columns = {name: new(name) for name in REPLACED}
    fresh = {"armed_at": armed_at, "started_at": None, "reason": None, "traceback": None}
    return Change(IS_REPLACEABLE, columns | fresh | UNTRIED | _pending(due) | keep(new).set)


def keep(new: Callable[[str], Any]) -> Change:
    """Keep the waiting call, and count the arming.

    The write locks the call until the caller commits, so it cannot run on old data.
    """
    return Change(IS_REPLACEABLE, {"armings": F("armings") + 1})


def keep_until() -> Case:
    """Return the instant after which a newer call replaces this one even under `keep`.

    Without that, neither call might run. A call that waits to retry is replaced at once, and any
    other once it can only be dropped.
    """
    return _either(Q(attempt=0), start_by(), Value(-NO_LIMIT.value, output_field=INTEGER))


def cancel(now: Any) -> Change:
    return Change(IS_WAITING, _finished_waiting(State.CANCELLED, now, "ignore"))


def cancel_or_halt(now: Any) -> Change:
    """Cancel a waiting call, or forbid a running one to retry.

    It is one step, so that no start can slip in between.
    """
    cancelled = cancel(now)
    columns = {
        name: _either(cancelled.where, Value(value) if name == "state" else value, F(name))
        for name, value in cancelled.set.items()
    }
    return Change(IS_LIVE, columns | {"halted": True, "shelf": None})


def reschedule(due: Any) -> Change:
    return Change(IS_WAITING, _pending(due))


def expire(at: Any) -> Change:
    return Change(IS_LIVE, {"expires_at": at})


def replay(now: Any, lane: Any = None) -> Change:
    unexpired = Q(expires_at__isnull=True) | Q(expires_at__gte=now)
    cleared = {"finished_at": None, "reason": None}
    columns = _pending(now) | UNTRIED | cleared
    return _into_lane(Change(Q(state__in=REPLAYABLE) & unexpired, columns), lane)


# The sweep's side.


def claim(now: Any, recovery_delay: Any, home: Any) -> Change:
    """Take a call to be sent. Recovery looks at it if it has not started in time."""
    wake_at = _plus(Greatest("due_at", now, output_field=INTEGER), recovery_delay)
    return Change(Q(state=State.PENDING), {"state": State.SENT, "wake_at": wake_at, "region": home})


def shelve(shelf: Any, queue: Any) -> Change:
    """Leave a due call in the table, for a worker to take in its turn."""
    columns = {"state": State.QUEUED, "shelf": shelf, "turn": TURN, "queue": queue}
    return Change(Q(state=State.PENDING), columns)


def next_on(shelf: Any, turn: Any, task: Any, queue: Any, now: Any) -> Q:
    """Return the calls on a shelf from this turn on. Two tasks' digests might be the same."""
    where = Q(shelf=shelf, turn__gte=turn, due_at__lte=now)
    return where & nearly_always(Q(state=State.QUEUED, task=task, queue=queue))


def claim_shelved(where: Q, now: Any, recovery_delay: Any, home: Any) -> Change:
    columns = claim(now, recovery_delay, home).set | {"shelf": None}
    return Change(where, columns, free_lane=Lane.RUNNING)


def probe(now: Any, recovery_delay: Any, home: Any) -> Change:
    """Claim a sent call again.

    Its version stays, so that whichever copy arrives first starts it.
    """
    late = Q(state=State.SENT, wake_at__lte=now)
    return Change(late, claim(now, recovery_delay, home).set, free_lane=Lane.RUNNING)


def release() -> Change:
    """Make a call pending again, as its message was not sent, was lost or could not be used."""
    return Change(IS_WAITING, postpone(F("due_at")).set)


def give_back(region: Any) -> Change:
    """Release a call to the rank that it was claimed from, whose own broker may be working."""
    return Change(IS_WAITING, release().set | {"region": region})


def postpone(wake_at: Any) -> Change:
    return Change(IS_WAITING, {"state": State.PENDING, "wake_at": wake_at, "shelf": None})


def reroute(queue: Any) -> Change:
    return Change(Q(state=State.SENT), {"queue": queue})


def bounce(wake_at: Any) -> Change:
    return Change(IS_WAITING, postpone(wake_at).set | {"bounces": F("bounces") + 1})


def drop(now: Any) -> Change:
    dropped = _finished_waiting(State.DROPPED, now, "ignore", "link")
    return Change(IS_WAITING & Q(LessThan(start_by(), now)), dropped)


def reject(now: Any, reason: Any) -> Change:
    """Fail a waiting call that cannot be sent, or whose task no worker knows."""
    return Change(IS_WAITING, finished(State.FAILED, now) | {"reason": reason, "wake_at": now})


def supersede(now: Any, since: Any, reason: Any) -> Change:
    """Fail an occurrence, or its retry, that would start no sooner than the next occurrence."""
    why = Coalesce("reason", reason, output_field=INTEGER)
    return reject(now, why).only(due_at__gte=since)


def suspect(now: Any, look_again: Any) -> Change:
    expired = Q(state=State.RUNNING, wake_at__lte=now, suspect=False)
    return Change(expired, {"suspect": True, "wake_at": look_again})


def report_at(wake_at: Any) -> Change:
    """Put off the report of a call's end, or with None record that it has been made."""
    owed = Q(state__in=(State.CANCELLED, *REPLAYABLE), wake_at__isnull=False)
    return Change(owed, {"wake_at": wake_at})


# The worker's side.


def start(version: Any, now: Any, lease_end: Any, worker: Any, shared: Any) -> Change:
    in_time = Q(GreaterThanOrEqual(start_by(), now), due_at__lte=now)
    where = IS_WAITING & Q(version=version) & in_time
    return Change(where, _running(now, lease_end, worker, shared), free_lane=Lane.RUNNING)


def _running(now: Any, lease_end: Any, worker: Any, shared: Any) -> dict[str, Any]:
    return renew(lease_end).set | {
        "state": State.RUNNING,
        "lane": Lane.RUNNING,
        "attempt": F("attempt") + 1,
        "started_at": now,
        "worker": worker,
        "shared": shared,
        "shelf": None,
    }


def start_slice(where: Q, now: Any, lease_end: Any, worker: Any, shared: Any, home: Any) -> Change:
    """Start calls of a shelf. Late ones are taken too, and dropped, to be out of the way."""
    columns = _running(now, lease_end, worker, shared) | {"sliced": True, "region": home}
    return Change(where, columns, free_lane=Lane.RUNNING)


def begun() -> Change:
    """Record that a slice's call is in its task, so that `overdue` bounds no retry."""
    return Change(IS_RUNNING, {"sliced": None})


def put_back(shelf: Any, region: Any) -> Change:
    """Undo the start of a slice's call whose task was not called."""
    columns = _pending(F("due_at")) | {"state": State.QUEUED, "shelf": shelf, "region": region}
    del columns["due_at"]
    unstarted = {"attempt": F("attempt") - 1, "started_at": None, "sliced": None}
    return _into_lane(Change(IS_RUNNING, columns | unstarted), None)


def drop_started(now: Any) -> Change:
    """Drop a call whose time ran out while its start was being written. Its task was not called."""
    return Change(IS_RUNNING, finished(State.DROPPED, now) | {"attempt": F("attempt") - 1})


def renew(lease_end: Any) -> Change:
    return Change(IS_RUNNING, {"wake_at": lease_end, "suspect": False})


def succeed(now: Any) -> Change:
    return Change(IS_RUNNING, finished(State.DONE, now) | {"reason": None, "traceback": None})


def claim_hooks(until: Any) -> Change:
    """Take the calling of an end's hooks. The new version makes other messages for them stale."""
    put_off = report_at(until)
    return Change(put_off.where, put_off.set | {"version": NEXT_VERSION})


#: What `retry()` may change about the next attempt.
RETRIED = ("retries", "retry_expires_at", "payload", "size", "shape", "options")


def _ended(given: Callable[[str], Any], columns: dict[str, Any]) -> Change:
    """End an attempt only if the row is still as it was read, since that decided the outcome."""
    read = {name: given(name) for name in ("version", "halted", "wake_at")}
    record = {name: given(name) for name in ("reason", "traceback", "failures", "history")}
    return Change(IS_RUNNING & Q(**read), columns | record)


def give_up(given: Callable[[str], Any], reported: bool) -> Change:
    more = {"attempt": given("attempt"), "wake_at": None if reported else given("report_at")}
    return _ended(given, finished(given("state"), given("now")) | more)


def retry(given: Callable[[str], Any], lane: Any = None) -> Change:
    changed: dict[str, Any] = {
        name: Coalesce(given(name), name, output_field=INTEGER) for name in RETRIED
    }
    changed["sliced"] = given("sliced")
    return _into_lane(_ended(given, _pending(given("due")) | changed), lane)
