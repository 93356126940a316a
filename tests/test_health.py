import json
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import OperationalError, connections

from cadence_app import health, runtime
from cadence_app.core import clock
from cadence_app.dispatch import marks
from cadence_app.dispatch.live import LiveRuntime
from cadence_app.models import DelayedCall, Mark
from tests.sample.tasks import labels, note
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, arm, states


def command(*arguments):
    out = StringIO()
    try:
        call_command("cadence", *arguments, stdout=out)
    except SystemExit as exit:
        return exit.code, out.getvalue()
    return 0, out.getvalue()


def codes():
    return [problem.code for problem in health.status().problems]


def test_a_healthy_status_has_the_figures(timeline):
    arm(note.s("done"), NOW)
    arm(note.s("pending"))
    timeline.run_due()

    code, output = command("status", "--json")
    report = json.loads(output)
    assert (code, report["healthy"], report["problems"]) == (0, True, [])
    assert (report["counts"]["done"], report["counts"]["pending"]) == (1, 1)
    assert report["last_sweep"].startswith(timeline.now.isoformat()[:19])
    assert "Healthy" in command("status")[1]


def test_with_no_sweep_status_exits_1_with_the_cause_and_fix(timeline):
    code, output = command("status")
    assert code == 1
    assert "No sweep has run yet" in output
    assert "Fix: Start Celery beat" in output

    timeline.sweep()
    timeline.jump(MINUTE)
    assert "No sweep has run for 60 s" in health.problems()[0].cause


def test_with_no_sweep_arming_warns_once(transactional_db, caplog, monkeypatch):
    monkeypatch.setattr("cadence_app.storage.on_commit._next_check", {})
    with runtime.override(LiveRuntime()):
        for _ in range(5):
            arm(note.s("a"))
    assert caplog.text.count("no sweep has run lately") == 1


def test_a_queue_that_nobody_drains_is_told_from_one_that_is_behind(timeline):
    for queue in ("forgotten", "busy", "busy"):
        arm(note.s(queue).set(queue=queue), NOW)
    timeline.sweep()
    timeline.jump(MINUTE)
    timeline.sweep()
    timeline.deliver(timeline.messages[1])

    found = {problem.code: problem for problem in health.problems()}
    assert found.keys() == {"undrained_queue", "lag"}
    assert "'busy'" in found["lag"].cause
    assert "-Q forgotten" in found["undrained_queue"].fix
    assert health.status().lag_seconds == 60


def test_a_call_armed_for_the_past_is_not_lag(timeline):
    timeline.sweep()
    arm(note.s("a"), -DAY)
    assert codes() == []


def test_vanished_tasks_and_changed_parameters_are_named_beforehand(timeline, settings):
    timeline.sweep()
    DelayedCall.objects.filter(pk=arm(note.s("a")).pk).update(task="old.note")
    DelayedCall.objects.filter(pk=arm(note.s("b")).pk).update(shape='[1,"colour"]')

    changed, vanished = health.status().problems
    assert (changed.code, vanished.code) == ("bad_arguments", "vanished_task")
    assert health.problems() == [changed, vanished]
    assert "colour" in changed.cause
    assert '"old.note"' in vanished.fix
    warnings = StringIO()
    call_command("check", "--database=default", stderr=warnings)
    assert warnings.getvalue().count("cadence.W001") == 2

    settings.CADENCE = {"RENAMED": {"old.note": "note"}}
    assert codes() == ["bad_arguments"]


@pytest.mark.parametrize("seconds", [30, -30])
def test_this_hosts_skew_is_reported(db, monkeypatch, seconds):
    assert "clock_skew" not in codes()
    true = clock.now
    monkeypatch.setattr(clock, "now", lambda: true() + seconds * clock.SECOND)

    assert "clock_skew" in codes()
    assert health.status().skew_seconds == pytest.approx(seconds, abs=1)


def test_the_skew_of_a_host_that_sweeps_is_reported_elsewhere(db, monkeypatch):
    true = clock.now
    with runtime.override(LiveRuntime()), monkeypatch.context() as worker:
        worker.setattr("socket.gethostname", lambda: "worker-2")
        worker.setattr(clock, "now", lambda: true() + 30 * clock.SECOND)
        command("sweep")
    assert Mark.objects.filter(name=f"{marks.CLOCK}worker-2").exists()
    [problem] = health.problems()
    assert "worker-2 is 30 s ahead" in problem.cause


def test_a_database_that_is_down_is_a_status_and_not_a_traceback(db, monkeypatch):
    def down():
        raise OperationalError("refused")

    monkeypatch.setattr(health, "status", down)
    code, output = command("status", "--json")
    assert (code, json.loads(output)["problems"][0]["code"]) == (1, "database")


def test_the_command_sweeps_and_prunes(timeline):
    arm(note.s("a"), SECOND)
    assert command("sweep") == (0, "Swept 1 call(s).\n")
    assert len(runtime.current().broker.messages) == 1
    timeline.advance(HOUR)
    timeline.jump(30 * DAY)
    assert command("prune") == (0, "Pruned 1 call(s).\n")
    assert (labels(), states()) == (["a"], {})


@pytest.mark.django_db(databases=["default", "other"])
def test_another_database_that_cannot_be_asked_is_reported(timeline, monkeypatch):
    def down():
        raise OperationalError("refused")

    timeline.sweep()
    monkeypatch.setattr(connections["other"].introspection, "table_names", down)
    [problem] = health.status().problems
    assert (problem.code, "'other'" in problem.cause) == ("database", True)


def test_a_sweep_dated_by_a_fast_clock_does_not_hide_that_none_runs(timeline):
    Mark.objects.put(marks.sweep(0), clock.now() + 3600 * clock.SECOND)
    assert codes() == ["no_sweep"]


def test_status_mentions_a_call_that_is_late_but_not_yet_a_problem(timeline, capsys):
    arm(note.s("a"), NOW)
    timeline.jump(seconds=14)
    timeline.sweep()
    call_command("cadence", "status")
    assert "But a call is 14 s late, which is a problem from 30 s." in capsys.readouterr().out
