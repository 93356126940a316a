"""A write that follows a large `delay_many` whose caller died half-way wins over it."""

from contextlib import nullcontext

import pytest

from cadence_app import Delay, cancel, delay_many, reschedule
from cadence_app.calls import bulk
from cadence_app.models import DelayedCall
from tests.costs import statements
from tests.models.test_staging import Died, die
from tests.sample.tasks import labels, note
from tests.support import DAY, HOUR, MINUTE, MONGODB, arm, atomic, rolled_back

if MONGODB:  # Elsewhere it is one transaction.
    from cadence_app.storage.backends.mongodb import staging

    def keyed(label, key):
        return Delay(note.s(label), after=HOUR, overdue=None, key=f"k{key}")

    @pytest.fixture
    def killed(committing, monkeypatch):
        """Commits a `delay_many`, whose caller dies when it has moved one chunk of three calls."""
        monkeypatch.setattr(bulk, "CHUNK_CALLS", 3)

        def killed(delays):
            steps = iter([staging.Staged.move_one, die])
            with monkeypatch.context() as dying:
                dying.setattr(staging.Staged, "move_one", lambda staged: next(steps)(staged))
                with pytest.raises(Died):
                    delay_many(delays)

        return killed

    def ran(timeline):
        timeline.advance(MINUTE)
        timeline.advance(HOUR)
        return sorted(labels())

    LATER_WRITES = {
        "cancel": (lambda: cancel(key="k7"), []),
        "queryset": (lambda: DelayedCall.objects.filter(key="k7").cancel(), []),
        "reschedule": (lambda: reschedule(key="k7", after=DAY), []),
        "replace": (lambda: not arm(note.s(70), key="k7").created, [70]),
        "keep": (lambda: not arm(note.s(70), key="k7", on_conflict="keep").created, [7]),
        "delay_many": (lambda: delay_many([keyed(70, 7)]), [70]),
    }

    @pytest.mark.parametrize("block", [nullcontext, atomic])
    @pytest.mark.parametrize("name", LATER_WRITES)
    def test_the_later_write_wins(committing, killed, name, block):
        write, under_the_key = LATER_WRITES[name]
        assert cancel(key="k7") is False
        killed(keyed(n, n) for n in range(8))
        with block():
            assert write()
        assert ran(committing) == [*range(7), *under_the_key]

    def test_a_later_write_that_is_rolled_back_loses_no_call(committing, killed):
        killed(keyed(n, n) for n in range(8))
        with rolled_back():
            assert cancel(key="k7")
        assert ran(committing) == [*range(8)]

    def test_of_two_inputs_whose_callers_died_the_later_wins(committing, killed):
        killed(keyed(n, n) for n in range(8))
        killed(keyed(10 + n, n) for n in reversed(range(8)))
        assert ran(committing) == [*range(10, 18)]

    def test_a_process_that_has_found_nothing_staged_does_not_look_again_at_once(db, monkeypatch):
        monkeypatch.setattr(staging, "_quiet_until", {})
        monkeypatch.setattr(staging, "NOTICE_SECONDS", 3600)
        sent = statements(lambda: [cancel(key=f"k{n}") for n in range(5)])
        assert sum(staging.COLLECTION in command for command in sent) == 1
