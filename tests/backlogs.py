"""Gives a timeline backlogs, with a window and slices that a few calls fill."""

from collections import defaultdict
from unittest import mock

from cadence_app.celeryapp import registry
from cadence_app.dispatch import immediate, window
from cadence_app.testing.runtime import TimelineRuntime
from cadence_app.worker import drain, pace, slices

WINDOW, SLICE = 4, 3


def small_window(monkeypatch, messages=WINDOW):
    monkeypatch.setattr(TimelineRuntime, "has_backlogs", True)
    monkeypatch.setattr(window, "MESSAGES", messages)
    monkeypatch.setattr(immediate, "UNCHECKED", 0)
    monkeypatch.setattr(drain, "_turns", defaultdict(drain.Turns))
    # Nothing may depend on how fast this machine is.
    monkeypatch.setattr(pace, "is_quick", lambda _: True)
    monkeypatch.setattr(pace, "size", lambda *_: SLICE)
    monkeypatch.setattr(slices, "OVERRUN_SECONDS", 3600)
    monkeypatch.setattr(drain, "SHARE", 0)
    monkeypatch.setattr(drain, "STAY_SECONDS", 0)


def drain_messages(timeline):
    return [each for each in timeline.messages if each.task == registry.DRAIN]


def drain_once(timeline):
    timeline.deliver(drain_messages(timeline)[0])


def drain_and_die(timeline, message=None):
    """What a worker leaves behind when it is killed as a slice starts. Returns the starts."""
    started = []

    def die(self, *_, **__):
        started.extend(call for calls, _, _ in (*self._late, *self.steps) for call in calls)

    with mock.patch.object(slices.Slice, "run", die):
        timeline.deliver(message or drain_messages(timeline)[0])
    return started
