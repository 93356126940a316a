import pickle

import pytest
from django.core.exceptions import FieldError
from django.db import NotSupportedError, connection
from django.db.models import F
from django.db.models.functions import Now

from cadence_app import Delay, Refused, delay_many
from cadence_app.models import DelayedCall
from tests.sample.models import Reminder
from tests.sample.tasks import act, actions, fail, labels, note, runs
from tests.support import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    arm,
    open_transaction,
    other_connection,
    raises,
    row,
    start_and_die,
    state,
    states,
    submit_blocked,
)

calls = DelayedCall.objects


def test_a_prefix_cancels_only_what_it_begins(timeline):
    spared = ["user:70:a", "USER:7:a", "user:7", "user_7:a"]
    for key in ["user:7:a", "user:7:b", *spared]:
        arm(note.s(key), key=key)
    assert calls.filter(key__startswith="user:7:").cancel() == 2
    timeline.advance(HOUR)
    assert labels() == spared


@pytest.mark.parametrize("prefix", ["%", "_", "*", "?", "[a-z]", "\\"])
def test_a_prefix_has_no_wildcards(timeline, prefix):
    arm(note.s("plain"), key="abc")
    arm(note.s("odd"), key=f"{prefix}bc")
    assert calls.filter(key__startswith=prefix).cancel() == 1
    timeline.advance(HOUR)
    assert labels() == ["plain"]


@pytest.mark.parametrize("prefix", ["user:7:", "😀", "\ud7ff", "a\U0010ffff", "\U0010ffff"])
def test_a_prefix_finds_any_character_after_it(timeline, prefix):
    """Among enough others that the index is used."""
    delay_many(Delay(note.s(n), after=HOUR, overdue=None, key=f"other:{n}") for n in range(500))
    for rest in ("", " ", "a", "é", "😀", "\U0010ffff"):
        arm(note.s(rest), key=prefix + rest)
    assert calls.filter(key__startswith=prefix).cancel() == 6


def test_lookups_that_ignore_case_do_so(timeline):
    call = arm(note.s("a"), key="User:7")
    for lookup in ("key__icontains", "key__iexact", "key__istartswith", "key__iendswith"):
        assert list(calls.filter(task__iexact="NOTE", **{lookup: "uSER:7"})) == [call]
    assert not calls.filter(key="user:7").exists()
    assert not calls.filter(key__iexact="üser:7").exists()


def test_a_queryset_can_be_pickled(timeline):
    call = arm(note.s("a"), key="12")
    chosen = calls.filter(task__iexact="NOTE", key__startswith=1, due_at__lte=call.due_at)
    assert list(pickle.loads(pickle.dumps(chosen)).all()) == [call]


def test_cancel_counts_waiting_calls_and_stops_the_retries_of_running_ones(timeline):
    counts = []

    def cancel_all_and_fail(_):
        counts.append(calls.cancel())
        raise ValueError

    actions["running"] = cancel_all_and_fail
    arm(note.s("done"), NOW)
    arm(act.s("running"), SECOND)
    arm(note.s("sent"), 2 * SECOND)
    arm(note.s("pending"))
    timeline.advance(DAY)
    assert (counts, states()) == ([2], {"done": 1, "failed": 1, "cancelled": 2})


def test_run_now_resets_overdue_and_needs_no_tick(committing):
    arm(note.s("late"), MINUTE, overdue=SECOND)
    arm(note.s("early"), DAY, overdue=SECOND)
    committing.jump(HOUR)

    assert calls.run_now() == 2
    while committing.messages:
        committing.deliver(committing.messages[0])
    assert (labels(), calls.run_now()) == (["late", "early"], 0)


def test_replay_runs_failed_dropped_and_refused_calls_afresh(timeline):
    actions["refused"] = raises(Refused("NO"))
    arm(act.s("refused"), NOW)
    arm(note.s("dropped"), -HOUR, overdue=MINUTE)
    failed = arm(fail.s("failed"), NOW, attempts=2)
    arm(note.s("done"), NOW)
    arm(note.s("expired"), HOUR, expires=timeline.now + MINUTE)
    calls.filter(pk=arm(note.s("cancelled")).pk).cancel()
    timeline.advance(DAY)
    runs.clear()

    assert calls.replay() == 3
    timeline.advance(DAY)
    assert labels() == ["refused", "dropped", "failed", "failed"]
    assert (state(failed), row(failed).attempt) == ("failed", 2)


def test_replay_keeps_to_one_waiting_call_per_key(timeline):
    for label, key in [("older", "twice"), ("newer", "twice"), ("superseded", "taken")]:
        arm(fail.s(label), NOW, key=key, attempts=1)
        timeline.advance(MINUTE)
    arm(note.s("waiting"), key="taken")
    runs.clear()

    assert calls.replay() == 1
    timeline.advance(HOUR)
    assert labels() == ["newer", "waiting"]


def test_times_can_be_filtered_and_ordered_as_datetimes(timeline):
    soon, late = arm(note.s("a"), MINUTE), arm(note.s("b"), DAY, overdue=HOUR)
    assert list(calls.filter(due_at__lt=timeline.now + HOUR)) == [soon]
    assert list(calls.filter(due_at__range=(timeline.now + HOUR, late.due_at))) == [late]
    assert list(calls.filter(overdue__gte=MINUTE)) == [late]
    assert list(calls.order_by("-due_at")) == [late, soon]


@pytest.mark.parametrize("time", [Now(), F("armed_at") + HOUR])
def test_the_databases_own_times_are_refused_and_not_compared_wrongly(db, time):
    with pytest.raises(FieldError, match="stored as integers"):
        calls.filter(due_at__lt=time)


@pytest.mark.parametrize(
    "three_of",
    [
        lambda chosen: chosen.order_by("id")[:3],
        lambda chosen: calls.filter(pk__in=chosen.filter(pk__in=[c.pk for c in chosen[:3]])),
        lambda chosen: chosen.union(chosen).order_by("id")[:3],
        lambda chosen: chosen.select_for_update(skip_locked=True)[:3],
    ],
    ids=["slice", "subquery", "union", "locking"],
)
def test_a_limited_queryset_changes_just_that_many(timeline, three_of):
    for number in range(20):
        arm(fail.s(number), key=f"k{number}" if number % 2 else None, attempts=1)
    assert three_of(calls.waiting()).cancel() == 3
    timeline.advance(HOUR)
    assert three_of(calls.filter(state="failed")).replay() == 3
    assert states() == {"cancelled": 3, "pending": 3, "failed": 14}


def test_a_sliced_subquery_is_obeyed_or_refused(timeline):
    for number in range(5):
        arm(note.s(number))
    three = calls.filter(pk__in=calls.order_by("id").values("pk")[:3])
    if connection.features.allow_sliced_subqueries_with_in:
        assert three.cancel() == 3
    else:
        with pytest.raises(NotSupportedError, match="Wrap it in list"):
            three.cancel()
        assert states() == {"pending": 5}


def test_empty_united_and_joined_querysets(timeline):
    first, second, joined, _ = (arm(note.s(number)) for number in range(4))
    Reminder.objects.create(call=joined)
    assert [calls.none().cancel(), calls.filter(pk__in=[]).replay()] == [0, 0]
    assert calls.filter(pk=first.pk).union(calls.filter(pk=second.pk)).cancel() == 2
    assert calls.filter(reminder__isnull=False).values("task").cancel() == 1
    assert states() == {"cancelled": 3, "pending": 1}


@pytest.mark.parametrize("change", ["cancel", "run_now"])
def test_a_joined_queryset_that_races_a_start_leaves_the_call_running(committing, change):
    call = arm(note.s("a"), NOW)
    Reminder.objects.create(call=call)
    with other_connection() as caller:
        with open_transaction(
            lambda: start_and_die(committing, committing.messages[0]), commit=True
        ):
            count = submit_blocked(caller, getattr(calls.filter(reminder__isnull=False), change))
        assert (count.result(), state(call)) == (0, "running")
