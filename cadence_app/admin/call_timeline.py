"""What happened to one call, in a sentence and as a timeline."""

import json
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from cadence_app.admin import history, privacy
from cadence_app.admin.display import duration, pluralize, time_tag, timestamp
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.models import DelayedCall, State
from cadence_app.models.states import WAITING_STATES, Lane


class Event(NamedTuple):
    at: datetime
    title: str
    #: The event is drawn in the colour of this state.
    colour: str = ""
    note: str | None = None
    error: str | None = None

    @property
    def time_tag(self) -> str | None:
        return time_tag(self.at)


def is_late(call: DelayedCall) -> bool:
    since = clock.instant(max(call.due_at, call.armed_at))
    return call.state in WAITING_STATES and clock.now() - since > conf().stale_after


def summary(call: DelayedCall) -> str:
    tries = pluralize(call.attempt, "attempt")
    if call.state in WAITING_STATES:
        return _waiting_summary(call)
    match call.state:
        case State.RUNNING:
            halted = " It was cancelled meanwhile, so it will not be retried." * call.halted
            return f"Attempt {call.attempt} is running on {call.worker}.{halted}"
        case State.DONE:
            return f"It succeeded{f' on attempt {call.attempt}' * (call.attempt > 1)}."
        case State.FAILED if not call.attempt:
            return "It failed without starting."
        case State.FAILED:
            halted = " It was cancelled while running." * call.halted
            return f"It failed after {tries}, and will not be tried again.{halted}"
        case State.REFUSED if not call.attempt:
            return "The loop guard refused it: its task had armed itself too often."
        case State.REFUSED:
            return "Its task refused it, so it is not retried."
        case State.CANCELLED:
            return f"It was cancelled {f'after {tries}' if call.attempt else 'before it started'}."
        case State.SKIPPED:
            return "It was skipped, as its schedule's last run was still going."
    if call.expires_at and call.finished_at and call.finished_at > call.expires_at:
        return "It was dropped, as it had expired before it could start."
    limit = f": at most {duration(call.overdue)} was allowed" if call.overdue else ""
    return f"It was dropped, as it could only have started too late{limit}."


def _waiting_summary(call: DelayedCall) -> str:
    what = f"Attempt {call.attempt + 1}" if call.attempt else "It"
    if call.expires_at and call.expires_at < call.due_at:
        return f"{what} is due after the call expires, so it will be dropped."
    if not is_late(call):
        sent = " Its message is with the broker." * (call.state == State.SENT)
        return f"{what} is due at {timestamp(call.due_at)}.{sent}"
    late = duration(timedelta(seconds=(clock.now() - clock.instant(call.due_at)) // clock.SECOND))
    running = DelayedCall.objects.using(call._state.db).filter(slot=call.slot, lane=Lane.RUNNING)
    if call.slot and running.exists():
        return f"{what} is {late} late. It waits for the run under the same key to end."
    if call.state == State.SENT:
        return f"{what} is {late} late. It was sent to the queue {call.queue}; no worker took it."
    if call.state == State.QUEUED:
        return f"{what} is {late} late. It waits its turn in the backlog of the queue {call.queue}."
    if call.bounces:
        return f"{what} is {late} late. The workers that got it do not have its task."
    return f"{what} is {late} late, and has not been sent."


def events(call: DelayedCall, inspect: bool) -> list[Event]:
    armings = f"Its key was armed {call.armings:,} times." if call.armings > 1 else None
    found = [Event(call.armed_at, "Armed", note=armings)]
    if call.attempt or not call.finished_at or call.due_at <= call.finished_at:
        again = call.attempt > 1 or (call.started_at and call.started_at < call.due_at)
        colour = "" if call.finished_at else "pending"
        found.append(Event(call.due_at, "Due again" if again else "Due", colour))
    past = json.loads(call.history or "[]")
    inherited = _count_inherited(call, past)
    found[:0] = [
        _attempt_event(entry, inspect, " of a replaced call") for entry in past[:inherited]
    ]
    found += [_attempt_event(entry, inspect) for entry in past[inherited:]]
    recorded = {datetime.fromisoformat(entry["started_at"]) for entry in past[inherited:]}
    if call.attempt and call.started_at and call.started_at not in recorded:
        late = call.started_at - max(call.due_at, call.armed_at)
        note = f"On {call.worker}, {f'{duration(late)} late' if late else 'on time'}."
        found.append(Event(call.started_at, f"Attempt {call.attempt} started", "running", note))
    for entry in reversed(history.latest([DelayedCall], 50, object_id=str(call.pk))):
        at = clock.to_datetime(clock.instant(entry.action_time))
        found.append(Event(at, f"{entry.user}, in the admin", note=entry.get_change_message()))
    if call.finished_at:
        ran = call.state == State.DONE and call.started_at
        took = f"It took {duration(call.finished_at - call.started_at)}." if ran else None
        found.append(Event(call.finished_at, call.state.capitalize(), call.state, took))
    elif call.expires_at:
        found.append(Event(call.expires_at, "Expires"))
    return sorted(found, key=lambda event: event.at)


def _count_inherited(call: DelayedCall, past: list[dict[str, Any]]) -> int:
    """Count the attempts in `past` that belong to calls that this one replaced under its key."""
    if call.armings == 1:
        return 0
    own = call.attempt - (call.state in (State.RUNNING, State.DONE))
    earlier = past[: max(len(past) - own, 0)]
    return sum(datetime.fromisoformat(entry["started_at"]) <= call.armed_at for entry in earlier)


def _attempt_event(entry: dict[str, Any], inspect: bool, whose: str = "") -> Event:
    start, end = (datetime.fromisoformat(entry[name]) for name in ("started_at", "ended_at"))
    note = f"On {entry['worker']}, after {duration(end - start)}."
    # An entry does not say whether its reason is an exception's or a refusal's.
    error = entry["reason"] if inspect else privacy.error_name(entry["reason"], raised=False)
    title = f"Attempt {entry['attempt']}{whose} did not succeed"
    return Event(start, title, "" if whose else "failed", note, error)
