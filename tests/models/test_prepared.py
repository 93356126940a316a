from contextlib import nullcontext

import pytest
from django.db import Error, connection
from uuid_utils import uuid7

from cadence_app import Delay, cancel, delay_many, reschedule
from cadence_app.calls import bulk, draft
from cadence_app.models import DelayedCall
from cadence_app.storage.backends import prepared
from tests.sample.models import Document
from tests.sample.tasks import fail, labels, note
from tests.support import HOUR, MINUTE, MONGODB, NOW, arm, atomic, rolled_back, states


def prepared_statements():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_prepared_statements")
        return cursor.fetchone()[0]


@pytest.fixture
def always_hot(committing, monkeypatch):
    connection.close()
    monkeypatch.setattr(prepared, "HOT", 1)
    monkeypatch.setattr(prepared, "SECONDS", 3600)
    yield committing
    connection.close()


def test_hot_statements_do_what_cold_ones_do(always_hot):
    awkward = "100% '$1' \\"
    for number in range(3):
        with rolled_back():
            arm(note.s("rolled back"), key=awkward)
        assert cancel(arm(note.s("cancelled")).id)
        assert reschedule(arm(note.s(number), key=f"{awkward}{number}").id, after=MINUTE)
        arm(note.s("cancelled"), key="k", max_wait=HOUR)
        assert cancel(key="k")
    always_hot.advance(HOUR)
    assert (labels(), states()) == ([0, 1, 2], {"done": 3, "cancelled": 6})


def test_the_input_of_a_bulk_arming_sees_the_chunks_before_it(timeline, monkeypatch):
    monkeypatch.setattr(bulk, "CHUNK_CALLS", 100)
    seen = []

    def delays():
        for _ in range(4):
            seen.append(len(DelayedCall.objects.values_list("pk")))
            yield from (Delay(note.s(n), after=HOUR, overdue=None) for n in range(100))

    with atomic():
        delay_many(delays())
    assert (seen, connection.execute_wrappers) == ([0, 100, 200, 300], [])


def test_a_chunk_that_the_database_refuses_undoes_the_others(committing, monkeypatch):
    monkeypatch.setattr(bulk, "CHUNK_CALLS", 2)
    first = uuid7()
    monkeypatch.setattr(draft, "uuid7", iter([first, uuid7(), uuid7(), first]).__next__)
    with (
        pytest.raises(Error, match=r"(?i)duplicate|unique"),
        atomic() if MONGODB else nullcontext(),
    ):
        delay_many(Delay(note.s(n), after=HOUR, overdue=None) for n in range(4))
    assert states() == {}


if connection.vendor == "postgresql":

    def test_plans_are_replaced_and_do_not_pile_up(always_hot):
        for _ in range(5):
            for _ in range(2):
                cancel(arm(note.s("a")).id)
            assert prepared_statements() == 2
            prepared._sessions[connection.connection].until = 0

    def test_nothing_is_prepared_through_a_pooler(always_hot, monkeypatch):
        connection.ensure_connection()
        monkeypatch.setattr(type(connection.connection.info), "backend_pid", 1)
        for _ in range(3):
            arm(note.s("a"))
        assert (prepared_statements(), states()) == (0, {"pending": 3})

    def test_every_path_works_with_server_side_binding(always_hot, monkeypatch):
        monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", True)
        document = Document.objects.create()
        document.delays.arm(note.s("owned"), after=HOUR, overdue=None)
        document.delete()
        for label in ("stale", "adopted"):
            arm(note.s(label), NOW, key="k", max_wait=HOUR)
        always_hot.deliver(always_hot.messages[0])
        delay_many([Delay(fail.s("bulk"), after=HOUR, overdue=None, key="b", attempts=2)])
        assert DelayedCall.objects.run_now() == 1
        always_hot.advance(HOUR)
        assert (DelayedCall.objects.replay(), DelayedCall.objects.cancel()) == (1, 1)
        assert (labels(), prepared_statements()) == (["adopted", "bulk", "bulk"], 0)
