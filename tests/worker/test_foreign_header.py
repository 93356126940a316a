"""A project may have a header of its own that is also named `cadence`."""

import pytest

from cadence_app.worker import parent
from cadence_app.worker.tracer import GuardedTracer
from tests.sample.tasks import note


@pytest.mark.parametrize("value", ["weekly", "", "[1, 2]", "[1,2,3,4]", 7, [1, "a"], {"every": 7}])
def test_a_plain_task_runs_with_its_header_intact(value):
    traced = []
    GuardedTracer(note, lambda *given: traced.append(given))("id", ["a"], {}, {"cadence": value})

    assert traced == [("id", ["a"], {}, {"cadence": value})]
    assert parent.header_in({"cadence": value}) is None
