"""A large `delay_many` whose caller dies: all of it is stored, or none."""

import json
import zlib
from contextlib import suppress

import pytest
from django.db import connection

from cadence_app import Delay, delay_many
from cadence_app.calls import bulk
from cadence_app.storage.inserts import FIELDS
from tests.sample.tasks import labels, note
from tests.support import DAY, HOUR, MINUTE, MONGODB, states


class Died(BaseException):
    pass


def die(*_):
    raise Died


if MONGODB:  # Elsewhere it is one transaction.
    from cadence_app.storage.backends.mongodb import staging

    @pytest.fixture(autouse=True)
    def set_aside(committing, monkeypatch):
        monkeypatch.setattr(bulk, "CHUNK_CALLS", 3)
        yield
        assert list(connection.database[staging.COLLECTION].find()) == []

    def ten(then=lambda: None):
        """The last four are under one key, across two chunks."""
        for number in range(10):
            yield Delay(note.s(number), after=HOUR, overdue=None, key="k" if number > 5 else None)
        then()

    def test_nothing_is_armed_until_the_input_ends():
        seen = []
        assert delay_many(ten(lambda: seen.append(states()))) == 10
        assert (seen, states()) == ([{}], {"pending": 7})

    def test_a_caller_that_dies_before_the_end_arms_none(committing, monkeypatch):
        with monkeypatch.context() as killed, suppress(Died):
            killed.setattr(staging.Staged, "discard", die)
            delay_many(ten(die))
        assert connection.database[staging.COLLECTION].count_documents({}) == 4
        committing.advance(2 * DAY)
        assert (labels(), states()) == ([], {})

    @pytest.mark.parametrize("moved", [0, 2, 4])
    def test_a_caller_that_dies_after_the_commit_arms_all_once(committing, monkeypatch, moved):
        steps = iter([staging.Staged.move_one] * moved + [die])
        with monkeypatch.context() as killed:
            killed.setattr(staging.Staged, "move_one", lambda staged: next(steps)(staged))
            with pytest.raises(Died):
                delay_many(ten())
        committing.advance(MINUTE)
        committing.advance(HOUR)
        assert sorted(labels()) == [0, 1, 2, 3, 4, 5, 9]

    def test_the_spent_session_of_a_failed_commit_does_not_pass_for_a_transaction():
        connection.session = connection.database.client.start_session()
        try:
            with pytest.raises(Died):
                delay_many(ten(die))
        finally:
            connection.session = None
        assert states() == {}

    def test_an_input_that_was_given_up_for_dead_arms_none(committing):
        with pytest.raises(Exception, match="Nothing was armed"):
            delay_many(ten(lambda: committing.advance(2 * DAY)))
        assert states() == {}

    def test_a_chunk_that_an_earlier_release_set_aside_has_defaults_for_newer_columns():
        older = set(FIELDS) - {"context", "armings"}
        packed = [[{name: [name] for name in older} | {"id": ["a", "b"]}, None]]
        ((calls, _),) = staging._unpack(zlib.compress(json.dumps(packed).encode()))
        assert [(new["id"], new["task"], new["context"], new["armings"]) for new in calls] == [
            ("a", "task", None, 1),
            ("b", "task", None, 1),
        ]
