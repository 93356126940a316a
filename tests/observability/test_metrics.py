import pytest
from django.db import OperationalError
from prometheus_client.parser import text_string_to_metric_families

from cadence_app import cancel, signals
from tests.sample.tasks import fail, note
from tests.support import HOUR, MINUTE, NOW, SECOND, arm


@pytest.fixture
def scrape(rf):
    from cadence_app import prometheus  # It listens from then on, which other tests would pay for.

    def scrape():
        text = prometheus.metrics(rf.get("/metrics")).content.decode()
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    for metric in (prometheus.outcomes, prometheus.lateness, prometheus.duration):
        metric.clear()
    for signal in signals.ALL:
        signal.connect(prometheus.count)
    yield scrape
    for signal in signals.ALL:
        signal.disconnect(prometheus.count)


def test_outcomes_and_lateness_are_counted_by_task(timeline, scrape):
    arm(note.s("a"))
    arm(fail.s("b"), attempts=1)
    cancel(arm(note.s("c")).id)
    timeline.jump(HOUR + 2 * SECOND)
    timeline.run_due()
    found = scrape()
    assert {key[1:]: n for key, n in found.items() if key[0] == "cadence_outcomes_total"} == {
        ("done", "note"): 1,
        ("failed", "fail"): 1,
        ("cancelled", "note"): 1,
    }
    assert found["cadence_lateness_seconds_sum", "note"] == 2
    assert found["cadence_healthy",] == 1


def test_a_backlog_shows_with_its_cause(timeline, scrape):
    queue = 'odd "name\\'
    arm(note.s("a").set(queue=queue), NOW)
    for _ in range(2):
        timeline.jump(MINUTE)
        timeline.sweep()
    found = scrape()
    assert (found["cadence_healthy",], found["cadence_problems", "undrained_queue"]) == (0, 1)
    assert found["cadence_lag_seconds", "default", queue, "sent"] == 120
    assert found["cadence_due_calls", "default", queue, "sent"] == 1
    swept = found["cadence_last_sweep_timestamp_seconds", "default"]
    assert swept == pytest.approx(timeline.now.timestamp(), abs=0.001)


def test_a_database_that_is_down_is_a_problem_and_not_an_error(scrape, monkeypatch):
    def down():
        raise OperationalError

    monkeypatch.setattr("cadence_app.health.problems", down)
    found = scrape()
    assert (found["cadence_healthy",], found["cadence_problems", "database"]) == (0, 1)
