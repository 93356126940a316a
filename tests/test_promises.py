"""Any order of callers' steps, sweeps, faults and time, checked against a model of the promises."""

import logging
import random
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import Q
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cadence_app import (
    BatchedCall,
    Delay,
    InvalidCall,
    cancel,
    delay,
    delay_many,
    health,
    reschedule,
)
from cadence_app.calls import keys
from cadence_app.celeryapp import call_header, registry
from cadence_app.models import DelayedCall, Mark
from cadence_app.storage import rounds, statements, transitions
from cadence_app.testing import Timeline
from cadence_app.worker import drain
from tests.backlogs import drain_and_die, small_window
from tests.observability.carriers import as_tenant, tenant
from tests.sample import tasks
from tests.support import DAY, MONGODB, SECOND, SQLITE, rolled_back, start_and_die

ATTEMPTS = 2
RETRY_IN = 3 * SECOND
FINISHED = {"done", "failed", "cancelled", "dropped"}

SEARCHING = settings(
    max_examples=300, stateful_step_count=40, phases=[Phase.generate], report_multiple_bugs=False
)

spans = st.sampled_from([0, 3, 8, 40]).map(lambda seconds: seconds * SECOND)
numbers = st.integers(0, 20)


@dataclass
class Call:
    """What the caller was told about a call, and what has been seen of it."""

    tenant: str | None
    key: str | None
    label: str
    armed: datetime
    due: datetime
    overdue: timedelta | None
    behaviour: str
    #: A call under the same key armed it, so it takes the place of no retry.
    is_next_round: bool = False
    #: It waits for a retry beside a next round, where no newer call replaces it.
    beside: bool = False
    #: Its first attempt was in a slice whose worker died, so it may not have begun.
    unbegun: bool = False
    #: A cancel came too late for it, and it is to run once more.
    halted: bool = False
    state: str = "waiting"
    starts: list = field(default_factory=list)
    failures: int = 0
    retries: int = 0

    @property
    def slot(self):
        return self.key and (self.tenant, self.key)


class Lines(logging.Handler):
    text = ""

    def emit(self, record):
        self.text += record.getMessage()


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        random.seed(0)
        tasks.runs.clear()
        drain._turns.clear()
        # MongoDB's transactions do not nest, so there each step commits.
        self.block = nullcontext() if MONGODB else rolled_back()
        self.block.__enter__()
        self.timeline = Timeline(datetime(2030, 1, 1, tzinfo=UTC)).__enter__()
        self.log = Lines()
        logging.getLogger("cadence_app").addHandler(self.log)
        self.calls = {}
        self.delivered = []
        self.ran_in, self.next_rounds = {}, {}
        self.armings = 0
        self.swept_at = None

    def teardown(self):
        try:
            self.in_the_end_every_call_has_a_recorded_end()
        finally:
            logging.getLogger("cadence_app").removeHandler(self.log)
            self.timeline.__exit__()
            DelayedCall._base_manager.all().delete()
            Mark.objects.all().delete()
            self.block.__exit__(None, None, None)

    # Callers.

    @rule(
        tenant=st.sampled_from([None, "a", "a", "b"]),
        key=st.sampled_from([None, "k", "k", "k", "other"]),
        on_conflict=st.sampled_from(["replace", "replace", "keep"]),
        after=spans,
        max_wait=st.sampled_from([None, None, 4 * SECOND]),
        overdue=st.sampled_from([None, None, 5 * SECOND]),
        task=st.sampled_from([tasks.act, tasks.batch]),
        behaviour=st.sampled_from(["succeeds", "fails", "calls retry", "arms its key and fails"]),
        in_bulk=st.booleans(),
        then_sweep=st.booleans(),
    )
    def arm(
        self,
        tenant,
        key,
        on_conflict,
        after,
        max_wait,
        overdue,
        task,
        behaviour,
        in_bulk,
        then_sweep,
    ):
        if behaviour == "calls retry" and task is tasks.batch:
            behaviour = "fails"  # It would be the whole batch's.
        new = self.new_call(tenant, key, after, overdue, behaviour)
        max_wait = max_wait if key and on_conflict == "replace" else None
        options = {"after": after, "overdue": overdue, "attempts": ATTEMPTS, "backoff": SECOND}
        options |= {"key": key, "on_conflict": on_conflict, "max_wait": max_wait}
        waiting = self.replaceable_under(new.slot)
        with as_tenant(tenant):
            if in_bulk:
                assert delay_many([Delay(task.s(new.label), **options)]) == 1
                added = DelayedCall.objects.exclude(pk__in=self.calls).values_list("pk", flat=True)
                [call_id] = added or [waiting]
            else:
                call = delay(task.s(new.label), **options)
                call_id = call.id
                assert call.created == (waiting is None)
        self.armed(call_id, new, on_conflict, max_wait)
        if then_sweep:
            self.sweep()

    def new_call(self, tenant, key, after, overdue, behaviour):
        self.armings += 1
        now = self.timeline.now
        new = Call(tenant, key, f"arming {self.armings}", now, now + after, overdue, behaviour)
        tasks.actions[new.label] = lambda task_or_call: self.target(new, task_or_call)
        return new

    def armed(self, call_id, new, on_conflict="replace", max_wait=None):
        waiting, now = self.replaceable_under(new.slot), self.timeline.now
        assert call_id == waiting if waiting else call_id not in self.calls, "keys were confused"
        old = self.calls.get(waiting)
        doomed = old and old.overdue and old.due + old.overdue < now
        if old is None or on_conflict == "replace" or old.starts or doomed:
            if old and not old.starts:
                new.armed = old.armed
            if max_wait:
                new.due = min(new.due, max(new.armed + max_wait, now))
            self.calls[call_id] = new

    def target(self, call, task_or_call):
        self.ran_in[call.label] = tenant.get(None)
        if call.behaviour == "calls retry":
            raise task_or_call.retry(countdown=RETRY_IN.total_seconds(), max_retries=1)
        if call.behaviour == "arms its key and fails" and call.key:
            new = self.new_call(call.tenant, call.key, 3 * SECOND, None, "succeeds")
            new.is_next_round = True
            options = {"key": call.key, "attempts": ATTEMPTS, "backoff": SECOND}
            stored = delay(tasks.act.s(new.label), after=3 * SECOND, overdue=None, **options)
            self.next_rounds[call.label] = stored.id, new
        if call.behaviour != "succeeds":
            if not isinstance(task_or_call, BatchedCall):
                raise ValueError
            task_or_call.fail(ValueError())

    @rule(key=st.sampled_from([None, "k"]), after=spans)
    def arm_and_roll_back(self, key, after):
        with rolled_back():
            delay(tasks.note.s("rolled back"), after=after, overdue=None, key=key)

    @precondition(lambda self: self.calls)
    @rule(number=numbers, by_key=st.booleans())
    def cancel(self, number, by_key):
        call_id, call = self.pick(list(self.calls.items()), number)
        if by_key and call.key:
            affected = [each for each in self.calls.values() if each.slot == call.slot]
            holders = {
                each.tenant
                for each in self.calls.values()
                if each.key == call.key and each.state == "waiting"
            }
            # With no tenant, it is an error to miss a call that only a tenant has.
            amiss = call.tenant is None and holders and None not in holders
            with as_tenant(call.tenant), pytest.raises(InvalidCall) if amiss else nullcontext():
                assert cancel(key=call.key) == (call.tenant in holders)
        else:
            affected = [call]
            assert cancel(call_id) == (call.state in ("waiting", "cancelled"))
        for each in affected:
            each.state = {"waiting": "cancelled", "running": "halted"}.get(each.state, each.state)

    @precondition(lambda self: self.calls)
    @rule(number=numbers, after=spans)
    def reschedule(self, number, after):
        call_id, call = self.pick(list(self.calls.items()), number)
        assert reschedule(call_id, after=after) == (call.state == "waiting")
        if call.state == "waiting":
            call.due = self.timeline.now + after

    # Sweeps, the broker, workers and the clock.

    @rule()
    def sweep(self):
        self.timeline.sweep()
        self.swept_at = self.timeline.now

    @rule(by=st.sampled_from([1, 3, 6, 35]))
    def time_passes(self, by):
        self.timeline.jump(seconds=by)

    @precondition(lambda self: self.timeline.messages)
    @rule(number=numbers, fate=st.sampled_from(["arrives"] * 3 + ["lost", "worker dies"]))
    def deliver(self, number, fate):
        message = self.pick(self.timeline.messages, number)
        self.delivered.append(message)
        if fate == "lost":
            self.timeline.messages.remove(message)
        elif fate == "worker dies" and message.task == registry.DRAIN:
            for started in drain_and_die(self.timeline, message):
                call = next(call for id, call in self.calls.items() if str(id) == started.id)
                assert not call.starts, "a later attempt started in a slice"
                # A slice takes late calls too. They would have been dropped, and still must be.
                overdue, call.overdue = call.overdue, None
                self.check_start(call, started.attempt, self.timeline.now)
                call.state, call.unbegun, call.overdue = "running", True, overdue
        elif fate == "worker dies" and call_header.NAME in message.headers:
            for started in start_and_die(self.timeline, message):
                call = next(call for id, call in self.calls.items() if str(id) == started.id)
                self.check_start(call, started.attempt, self.timeline.now)
                call.state = "running"
        else:
            self.hand_over(message)

    def hand_over(self, message):
        self.timeline.deliver(message)
        if message.task == registry.SWEEP:
            self.swept_at = self.timeline.now

    @precondition(lambda self: self.delivered)
    @rule(number=numbers)
    def deliver_again(self, number):
        self.hand_over(self.pick(self.delivered, number))

    # The promises.

    def check_start(self, call, attempt, at):
        assert call.state == "waiting", "it started though cancelled, finished or running"
        assert at >= call.due, "it started early"
        assert attempt == len(call.starts) + 1, "an attempt started twice"
        if (attempt == 1 or call.unbegun) and call.overdue is not None:
            assert at <= call.due + call.overdue, "it started past its overdue"
        beside = [each for each in self.calls.values() if call.key and each.slot == call.slot]
        assert not any(each.state in ("running", "halted") for each in beside), "a key overlapped"
        call.starts.append(at)

    @invariant()
    def rows_and_runs_agree_with_the_model(self):
        rows = {row.id: row for row in DelayedCall.objects.all()}
        lost = [
            (call_id, call)
            for call_id, call in self.calls.items()
            if call.state in ("running", "halted") and rows[call_id].state != "running"
        ]
        for _, call in lost:
            assert self.timeline.now >= call.starts[-1] + 45 * SECOND, "rescued too soon"
            self.attempt_failed(call)
        while tasks.runs:
            run = tasks.runs.pop(0)
            call = self.calls[run.call.id]
            assert run.label == call.label, "it ran with arguments that had been replaced"
            assert self.ran_in[call.label] == call.tenant, "it ran as another tenant"
            self.check_start(call, run.call.attempt, run.at)
            call.state = "done" if call.behaviour == "succeeds" else "running"
            if next_round := self.next_rounds.pop(call.label, None):
                self.armed(*next_round)
            if call.behaviour == "calls retry":
                call.retries += 1
                self.attempt_ended(call, again=call.retries == 1, wait=RETRY_IN)
            elif call.behaviour != "succeeds":
                self.attempt_failed(call)
        assert rows.keys() == self.calls.keys(), "a call exists only if its arming committed"
        for call_id, call in self.calls.items():
            self.check_row(rows[call_id], call)

    def attempt_failed(self, call):
        call.failures += 1
        self.attempt_ended(call, again=call.failures < ATTEMPTS, wait=SECOND)

    def attempt_ended(self, call, again, wait):
        newer = self.calls.get(self.replaceable_under(call.slot))
        call.halted |= call.state == "halted"
        call.unbegun &= len(call.starts) == 1
        again &= (call.unbegun or not call.halted) and (newer is None or newer.is_next_round)
        end = "cancelled" if call.unbegun else "failed"
        call.state, call.beside = "waiting" if again else end, newer is not None
        call.due = call.due if call.unbegun else call.starts[-1] + wait

    def check_row(self, row, call):
        if row.state == "dropped" and call.state == "waiting":
            assert call.unbegun or not call.starts
            assert self.timeline.now > call.due + call.overdue, "it was dropped in time"
            call.state = "dropped"
        same = {"pending": "waiting", "sent": "waiting", "queued": "waiting"}.get(
            row.state, row.state
        )
        assert same == {"halted": "running"}.get(call.state, call.state)
        if call.state == "waiting" and not call.starts:
            assert row.due_at == call.due, "it is not due when it was asked to be"
        if row.state in ("dropped", "failed"):
            word = row.state.capitalize()
            assert f"{word} {row.task}[{row.id}]" in self.log.text, "it ended silently"

    @invariant()
    def a_missing_sweep_is_reported(self):
        silence = self.timeline.now - self.swept_at if self.swept_at else DAY
        if silence > 35 * SECOND:
            assert "no_sweep" in [problem.code for problem in health.problems("default")]

    def in_the_end_every_call_has_a_recorded_end(self):
        for _ in range(40):
            self.rows_and_runs_agree_with_the_model()
            if {call.state for call in self.calls.values()} <= FINISHED:
                return
            self.timeline.jump(seconds=10)
            self.sweep()
            self.rows_and_runs_agree_with_the_model()
            for message in self.timeline.messages.copy():
                self.timeline.deliver(message)
                self.rows_and_runs_agree_with_the_model()
        raise AssertionError(f"a call was lost: {self.calls}")

    def replaceable_under(self, slot):
        waiting = ((id, c) for id, c in self.calls.items() if c.state == "waiting" and not c.beside)
        return next((id for id, c in waiting if slot and c.slot == slot), None)

    @staticmethod
    def pick(items, number):
        return items[number % len(items)]


@pytest.fixture(autouse=True)
def tenants(settings):
    carried = {"tenant": "tests.observability.carriers.tenant"}
    settings.CADENCE = {"CONTEXT": carried, "TENANT": "tenant"}


@pytest.mark.django_db
@pytest.mark.parametrize("window", [100, 0.5], ids=["messages", "slices"])
def test_the_promises_hold_in_any_order(monkeypatch, window):
    small_window(monkeypatch, window)
    depth = settings(max_examples=30 if SQLITE else 10, stateful_step_count=40)
    run_state_machine_as_test(Promises, settings=depth)


@pytest.mark.sqlite
@pytest.mark.django_db
def test_the_machine_notices_a_guard_without_its_version_check(monkeypatch):
    start = transitions.start

    def start_any_version(*args):
        change = start(*args)
        kept = [part for part in change.where.children if part != ("version", args[0])]
        assert len(kept) == len(change.where.children) - 1
        return change._replace(where=Q(*kept))

    monkeypatch.setattr(transitions, "start", start_any_version)
    for statement in (statements.start, statements.start_with_payload):
        monkeypatch.setattr(statement, "_compiled", {})
    with pytest.raises(AssertionError, match=r"replaced|it started|running"):
        run_state_machine_as_test(Promises, settings=SEARCHING)


@pytest.mark.sqlite
@pytest.mark.django_db
@pytest.mark.parametrize(
    ("module", "name", "fault"),
    [
        (keys, "slot", lambda key, *_, slot=keys.slot, **__: slot(key)),
        (rounds, "lane_for", lambda *args, f=rounds.lane_for: 1 if f(*args) == 1 else None),
    ],
    ids=["keys that tenants share", "a next round that ends its round's retries"],
)
def test_the_machine_notices(monkeypatch, module, name, fault):
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(AssertionError):
        run_state_machine_as_test(Promises, settings=SEARCHING)
