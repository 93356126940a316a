"""Calls that fail together do not retry together, whatever their backoff."""

import pytest

from cadence_app.models import DelayedCall
from tests.sample.tasks import fail, note
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, start_and_die


def waits(timeline):
    return sorted(call.due_at - timeline.now for call in DelayedCall.objects.waiting())


@pytest.mark.parametrize("backoff", [10 * SECOND, 50 * MINUTE, 59 * MINUTE, HOUR, DAY])
def test_retries_are_spread_over_a_quarter_of_the_backoff(timeline, backoff):
    for number in range(20):
        arm(fail.s(number), NOW, backoff=backoff)
    timeline.run_due()
    first, *_, last = spread = waits(timeline)
    assert len(spread) == 20
    assert backoff <= first < last <= 1.25 * backoff
    assert last - first > backoff / 10


def test_so_are_those_of_a_lost_worker(timeline):
    for number in range(20):
        arm(note.s(number), NOW)
    timeline.sweep()
    for message in timeline.messages.copy():
        start_and_die(timeline, message)
    for seconds in (31, 16):
        timeline.jump(seconds=seconds)
        timeline.sweep()
    first, *_, last = waits(timeline)
    assert last - first > SECOND / 2
    assert last <= 10 * SECOND
