"""A message that comes after a newer one under its key has no effect."""

from dataclasses import replace

import pytest

from cadence_app.core import clock
from cadence_app.gateway import arming
from cadence_app.models import DelayedCall
from tests.gateway.support import message, take, waiting


def again(body=b"old", **given):
    return message(body, key="k", maybe_out_of_order=True, **given)


@pytest.mark.parametrize("end", ["sent", "cancelled", "cancelled in the admin", "dropped"])
def test_it_gives_way_to_one_that_has_ended(timeline, monkeypatch, end):
    monkeypatch.setattr("cadence_app.gateway.task._send", lambda *_: [])
    take(message(b"new", key="k", sent=20, delay=1000, overdue=60_000))
    if end == "cancelled":
        take(message(key="k", cancel=True))
    elif end == "cancelled in the admin":
        DelayedCall.objects.cancel()
    else:
        timeline.jump(seconds=2 if end == "sent" else 3600)
        timeline.run_due()
    take(again(sent=10))
    assert (waiting(), DelayedCall.objects.count()) == ([], 1)
    take(again(b"newest", sent=30))
    assert waiting() == [b"newest"]


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("maybe_out_of_order", [False, True])
def test_it_gives_way_to_a_cancel_whether_or_not_that_found_a_message(
    timeline, earlier, maybe_out_of_order
):
    take(*[message(key="k", sent=5)] * earlier)
    for sent in 15, 30:
        take(message(key="k", sent=sent, cancel=True, maybe_out_of_order=maybe_out_of_order))
    take(again(sent=10, cancel=True))
    take(again(sent=20))
    assert (waiting(), DelayedCall.objects.count()) == ([], earlier)


def test_it_gives_way_to_a_cancel_that_another_gateway_stores_meanwhile(timeline, monkeypatch):
    store = arming.store_many

    def store_after_a_cancel(delays):
        monkeypatch.setattr(arming, "store_many", store)
        take(message(key="k", sent=20, cancel=True))
        return store(delays)

    monkeypatch.setattr(arming, "store_many", store_after_a_cancel)
    take(again(sent=10))
    assert waiting() == []


def test_the_same_message_does_not_undo_its_own_cancel(timeline):
    take(twice := again(sent=10))
    DelayedCall.objects.cancel()
    take(twice)
    assert waiting() == []


@pytest.mark.parametrize(("sent", "left"), [(7000, b"in seconds"), (6000, b"in milliseconds")])
def test_a_time_in_seconds_stands_for_its_whole_second(timeline, sent, left):
    take(message(b"in milliseconds", key="k", sent=7500))
    take(replace(again(b"in seconds", sent=sent), sent_in_seconds=True))
    assert waiting() == [left]


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize(("seconds", "gives_way"), [(-1, True), (1, False)])
def test_one_that_was_given_back_keeps_its_place(timeline, cancels, seconds, gives_way):
    take(other := message(b"other", key="k", cancel=cancels))
    received = other.received + seconds * clock.SECOND
    take(replace(again(b"given back"), received=received, received_before=True))
    assert waiting() == ([b"other"] * (not cancels) if gives_way else [b"given back"])


@pytest.mark.parametrize("cancels", [False, True])
def test_one_that_an_outage_held_up_gives_way_to_what_another_gateway_received_later(
    timeline, cancels
):
    held = message(b"old", key="k")
    timeline.jump(seconds=5)
    take(message(b"new", key="k", cancel=cancels))
    take(held)
    assert waiting() == [b"new"] * (not cancels)
