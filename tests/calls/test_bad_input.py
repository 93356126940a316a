from datetime import UTC, date, datetime, timedelta

import pytest
from celery import chain, chord, group, signature

from cadence_app import Delay, InvalidCall, cancel, delay, delay_many, reschedule
from cadence_app.models import DelayedCall
from tests.sample.tasks import batch, echo, note
from tests.support import HOUR, arm

pytestmark = pytest.mark.django_db

AWARE = datetime(2030, 1, 1, tzinfo=UTC)
NAIVE = AWARE.replace(tzinfo=None)

BAD_OPTIONS = [
    ({"after": 60}, r"after is 60.*timedelta\(seconds=60\)"),
    ({"after": "1h"}, "after is '1h'"),
    ({"after": AWARE}, "after is datetime"),
    ({"after": timedelta.max}, "years 1 and 9999"),
    ({"after": None}, "either after"),
    ({"at": AWARE}, "not both"),
    ({"after": None, "at": NAIVE}, "naive"),
    ({"after": None, "at": date(2030, 1, 1)}, "aware datetime"),
    ({"overdue": 0}, "overdue is 0"),
    ({"overdue": False}, "overdue is False"),
    ({"overdue": -HOUR}, "overdue is negative"),
    ({"expires": NAIVE}, "expires is the naive"),
    ({"expires": HOUR}, "expires is datetime.timedelta"),
    ({"key": ""}, "0 characters"),
    ({"key": "k" * 256}, "256 characters"),
    ({"key": 7}, "key is 7"),
    ({"key": "a\0b"}, "NUL"),
    ({"key": "a\ud800"}, "surrogate"),
    ({"on_conflict": "ignore"}, "on_conflict is 'ignore'"),
    ({"max_wait": HOUR}, "max_wait needs a key"),
    ({"max_wait": HOUR, "key": "k", "on_conflict": "keep"}, "max_wait needs"),
    ({"max_wait": 5, "key": "k"}, "max_wait is 5"),
    ({"attempts": 0}, "attempts is 0"),
    ({"attempts": True}, "attempts is True"),
    ({"attempts": 5.0}, "attempts is 5.0"),
    ({"backoff": 10}, "backoff is 10"),
    ({"using": "nowhere"}, "'nowhere'"),
]


def frozen():
    made = note.s("a")
    made.freeze()
    return made


BAD_SIGNATURES = [
    (lambda: note, "Got a task where"),
    (lambda: "note", "Got a str"),
    (lambda: dict(note.s("a")), "Got a dict"),
    (lambda: signature("notes"), "No task is called 'notes'. Did you mean 'note'"),
    (lambda: note.s(), "do not fit note.*label"),
    (lambda: note.s("a", colour="red"), "do not fit note.*colour"),
    (lambda: chain(note.s("a"), note.s()), "A chain"),
    (lambda: group(note.s("a")), "A group"),
    (lambda: chord([note.s("a")], note.s()), "A chord"),
    (lambda: note.s("a").set(countdown=5), "sets countdown"),
    (lambda: note.s("a").set(eta=AWARE), "sets eta"),
    (lambda: note.s("a").set(expires=5), "sets expires"),
    (frozen, "sets task_id"),
    (lambda: note.s("a").set(headers={"x": object()}), "options cannot be stored"),
    (lambda: note.s("a").set(headers={"x": "y" * 20_000}), "options take more than"),
    (lambda: note.s("a").set(queue="q" * 300), "queue has 300 characters"),
    (lambda: note.s("a").set(queue="a\0"), "queue is"),
    (lambda: note.s("a").set(priority="5"), "priority is '5'"),
    (lambda: note.s("a").set(priority=1000), "0 to 255"),
    (lambda: note.s("a").set(time_limit="30"), "number of seconds"),
    (lambda: note.s("a").set(headers="x"), "Give a dict"),
    (lambda: note.s("a").set(serializer="jsn"), "serializer is 'jsn'"),
    (lambda: batch.s("a").set(link=note.s()), "can have no link"),
    (lambda: echo.signature(kwargs={1: 2}), "names of keyword arguments"),
]


def arm_one(signature, **options):
    delay(signature, **{"after": HOUR, "overdue": None, **options})


def arm_in_bulk(signature, **options):
    good = Delay(note.s("good"), after=HOUR, overdue=None)
    delay_many([good, Delay(signature, **{"after": HOUR, "overdue": None, **options})])


@pytest.mark.parametrize("how", [arm_one, arm_in_bulk])
@pytest.mark.parametrize(("options", "message"), BAD_OPTIONS)
def test_a_bad_option_is_named_and_nothing_is_written(how, options, message):
    with pytest.raises(InvalidCall, match=message):
        how(note.s("a"), **options)
    assert not DelayedCall.objects.exists()


@pytest.mark.parametrize("how", [arm_one, arm_in_bulk])
@pytest.mark.parametrize(("make", "message"), BAD_SIGNATURES)
def test_a_bad_signature_is_named_and_nothing_is_written(how, make, message):
    with pytest.raises(InvalidCall, match=message):
        how(make())
    assert not DelayedCall.objects.exists()


def test_overdue_has_no_default():
    with pytest.raises(TypeError, match="overdue"):
        delay(note.s("a"), after=HOUR)


def test_a_queue_that_cannot_be_routed_to_is_refused(celery_conf):
    celery_conf(task_routes=[lambda *_, **__: 1 / 0])
    with pytest.raises(InvalidCall, match=r"note cannot be routed.*ZeroDivision"):
        arm(note.s("a"))


def test_the_longest_durations_are_stored(timeline):
    huge = {"overdue": timedelta.max, "max_wait": timedelta.max, "backoff": timedelta.max}
    call = arm(note.s("a"), key="k" * 255, expires=datetime.max.replace(tzinfo=UTC), **huge)
    assert arm(note.s("b"), key="k" * 255, **huge).id == call.id
    timeline.advance(HOUR)
    assert DelayedCall.objects.get().state == "done"


@pytest.mark.parametrize("change", [cancel, lambda *a, **k: reschedule(*a, after=HOUR, **k)])
def test_a_change_needs_exactly_one_of_id_and_key(change):
    call = arm(note.s("a"), key="k")
    for args, kwargs in [((), {}), ((call.id,), {"key": "k"}), ((call,), {}), ((7,), {})]:
        with pytest.raises(InvalidCall):
            change(*args, **kwargs)


@pytest.mark.parametrize(("celerys", "ours"), [("countdown", "after"), ("eta", "at")])
def test_celery_s_own_keyword_is_answered_with_ours(celerys, ours):
    with pytest.raises(TypeError, match=f"takes no {celerys}. Write {ours}="):
        delay(note.s(1), overdue=None, **{celerys: 5})
