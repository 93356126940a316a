"""Callers, sweeps and workers on connections of their own, all at once."""

import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from threading import Event

import pytest
from django.db import DatabaseError, connection

from cadence_app import Delay, cancel, delay_many, reschedule
from cadence_app.calls import keys
from cadence_app.core import clock
from cadence_app.dispatch import window
from cadence_app.dispatch.prune import prune
from cadence_app.models import DelayedCall, State
from cadence_app.storage import statements
from cadence_app.storage.attempts import AttemptResult, record_attempt
from harness.waiting import wait_for
from tests.sample.tasks import labels, note
from tests.support import (
    HOUR,
    MINUTE,
    MONGODB,
    NOW,
    SECOND,
    arm,
    atomic,
    in_transaction,
    open_transaction,
    other_connection,
    rolled_back,
    states,
    submit_blocked,
    together,
)

calls = DelayedCall.objects


def caller(seed):
    chance, ids = random.Random(seed), []
    for _ in range(150):
        key = f"k{chance.randrange(4)}"
        steps = [
            lambda key=key: ids.append(arm(note.s(1), MINUTE, key=key).id),
            lambda key=key: arm(note.s(1), MINUTE, key=key, on_conflict="keep"),
            lambda key=key: cancel(key=key),
            lambda key=key: reschedule(key=key, after=MINUTE),
            lambda: [
                cancel(each) for each in calls.filter(pk__in=ids[-1:]).values_list("pk", flat=True)
            ],
        ]
        step = chance.choice(steps)
        if block := chance.choice([None, atomic, atomic, rolled_back]):
            # The pause keeps the step's locks held while other threads run.
            in_transaction(block, lambda step=step: (step(), time.sleep(0.001)))
        else:
            step()


def worker(seed, finished):
    """Claims, starts and ends calls, by a clock on which all are due. Returns the starts."""
    chance, starts, name = random.Random(seed), [], {"worker": "w", "shared": False}
    now = clock.now() + 3600 * clock.SECOND
    while not finished.is_set():
        due = {"now": now, "recovery_delay": 1, "home": 0, "region": 0, "until": now}
        ids = [call.id for call in window.read("default", 0, now, 3)]
        for call_id, _, version, *_ in statements.claim_ids("default", ids=ids, **due):
            call = {"ids": [call_id], "version": version, "now": now}
            if not statements.start("default", lease_end=now, **call, **name):
                statements.release("default", ids=[call_id])
                continue
            starts.append((call_id, version))
            # As a worker does: a write can land though its answer says that it did not.
            while calls.filter(pk=call_id, version=version, state=State.RUNNING).exists():
                if chance.random() < 0.5:
                    statements.finish("default", **call)
                else:
                    with suppress(DatabaseError):  # It gives way to callers, and tries again.
                        record_attempt(
                            "default",
                            call_id,
                            AttemptResult(State.PENDING, "again"),
                            version=version,
                        )
    return starts


def test_no_deadlock_reaches_a_caller_and_a_key_keeps_to_one_call_per_lane(committing):
    finished, crowded = Event(), []

    def callers():
        try:
            together(*(partial(caller, seed) for seed in range(5)))
        finally:
            finished.set()

    def watch():
        while not finished.is_set():
            live = calls.filter(lane__gte=1).values_list("key", "lane")
            # One snapshot, which a lone query on MongoDB is not.
            lanes = in_transaction(atomic, lambda live=live: Counter(live))
            crowded.extend(lane for lane, count in lanes.items() if count > 1)
            time.sleep(0.005)

    workers = [partial(worker, seed, finished) for seed in range(2)]
    *_, first, second = together(watch, callers, *workers)

    assert crowded == []
    assert set(Counter(first + second).values()) == {1}


def test_many_transactions_arm_one_new_key_and_most_roll_back(committing):
    def submit_held_up(thread, block, key):
        tries = []
        work = partial(in_transaction, block, lambda: (tries.append(1), arm(note.s(key), key=key)))
        if not MONGODB:
            return submit_blocked(thread, work)
        future = thread.submit(work)
        wait_for(lambda: len(tries) > 1, "MongoDB to undo the transaction", interval=0.005)
        return future

    with ExitStack() as stack:
        blocks = [rolled_back, rolled_back, atomic] * 2
        threads = {stack.enter_context(other_connection()): block for block in blocks}
        for key in map(str, range(10)):
            with open_transaction(partial(arm, note.s(key), key=key), commit=False):
                rivals = [submit_held_up(thread, block, key) for thread, block in threads.items()]
            for rival in rivals:
                rival.result()
    assert sorted(calls.values_list("key", "armings")) == [(str(n), 2) for n in range(10)]


def test_small_bulks_of_the_same_keys_all_succeed(committing):
    def bulk():
        for _ in range(5):
            delay_many(Delay(note.s(n), after=HOUR, overdue=None, key=str(n)) for n in range(5))

    together(bulk, bulk, bulk)
    assert list(calls.values_list("armings", flat=True)) == [15] * 5


if connection.vendor != "sqlite":  # There a transaction that writes holds the whole database.

    def test_an_open_transaction_holds_up_no_other_key(committing):
        names = sorted(map(str, range(12)), key=keys.slot)
        for key in names:
            cancel(arm(note.s("old"), key=key).id)
        held, others = names[::2], names[1::2]
        with open_transaction(lambda: [arm(note.s("held"), key=k) for k in held], commit=True):
            with other_connection() as thread:
                thread.submit(lambda: [arm(note.s(k), SECOND, key=k) for k in others]).result(20)
            committing.advance(MINUTE)
            assert labels() == others

    @pytest.mark.parametrize("held", [slice(0, 30), slice(0, None, 7)], ids=["first", "scattered"])
    def test_a_sweep_goes_past_the_calls_that_a_transaction_holds(committing, monkeypatch, held):
        monkeypatch.setattr("cadence_app.dispatch.window.PAGE", 10)
        ids = [arm(note.s(n), MINUTE + n * SECOND).id for n in range(50)]
        committing.jump(HOUR)
        with open_transaction(calls.filter(pk__in=ids[held]).cancel, commit=False):
            assert committing.sweep() == 50 - len(ids[held])
        committing.advance(MINUTE)
        assert sorted(labels()) == list(range(50))

    def test_pruning_goes_past_a_call_that_is_being_replayed(committing):
        held, _ = (arm(note.s(n), -HOUR, overdue=MINUTE, key=str(n)) for n in range(2))
        committing.jump(days=31)
        with open_transaction(calls.filter(pk=held.pk).replay, commit=True):
            # On MongoDB the count leaves out what a try that timed out had deleted.
            assert prune() in ((0, 1) if connection.vendor == "mongodb" else (1,))
            assert list(calls.values_list("pk", flat=True)) == [held.pk]
        committing.run_due()
        assert states() == {"done": 1}

    @pytest.mark.parametrize(
        "change",
        [
            lambda call: cancel(call.id),
            lambda _: calls.filter(key="k").cancel(),
            lambda _: calls.run_now(),
        ],
        ids=["id", "queryset", "run_now"],
    )
    def test_changing_a_call_and_then_arming_its_key_deadlocks_with_no_lone_arming(
        committing, change
    ):
        call = arm(note.s("first"), key="k")
        with other_connection() as thread:
            with atomic():
                change(call)
                lone = submit_blocked(thread, partial(arm, note.s("lone"), key="k"))
                arm(note.s("second"), key="k")
            lone.result()
        assert calls.waiting().get().args == ("lone",)

    def test_a_cancel_outside_a_transaction_waits_to_tell_the_truth(committing):
        call = arm(note.s("a"), NOW)
        with other_connection() as thread:
            with open_transaction(lambda: reschedule(call.id, after=HOUR), commit=False):
                answer = submit_blocked(thread, partial(cancel, call.id))
            assert answer.result()


if MONGODB:

    @pytest.mark.parametrize(("meanwhile", "claimed"), [("$set", 1), ("$unset", 0)])
    def test_a_write_whose_confirmation_ran_late_is_known_by_its_token(
        timeline, monkeypatch, meanwhile, claimed
    ):
        """Another process moves the call on, or else a server that crashed forgets the write."""
        from cadence_app.storage.backends.mongodb.writes import COLLECTION, Write

        run, call = Write._run, arm(note.s("a"), NOW)

        def late(write, command, patience):
            answer = run(write, command, patience)
            field = "state" if meanwhile == "$set" else write.token_field
            connection.database[COLLECTION].update_one({}, {meanwhile: {field: "running"}})
            return answer | {"writeConcernError": {}}

        monkeypatch.setattr(Write, "_run", late)
        now = clock.now()
        which = {"ids": [call.id.hex], "region": 0, "until": now}
        assert (
            len(statements.claim_ids("default", now=now, recovery_delay=1, home=0, **which))
            == claimed
        )
