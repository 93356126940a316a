"""What `status` says of regions."""

import json
from contextlib import contextmanager

import pytest
from django.db import connection, transaction

from cadence_app import cancel
from cadence_app.celeryapp.registry import SWEEP
from cadence_app.core import clock
from cadence_app.dispatch import deployments, marks
from cadence_app.dispatch.standby import sweep_if_overdue
from cadence_app.health import regions
from cadence_app.models import DelayedCall, Mark
from project.celery import app
from tests.regions.world import Region, status
from tests.support import DAY, HOUR, MINUTE, NOW, SECOND, start_and_die, state


@pytest.mark.parametrize("left", ["pending", "sent", "running"])
def test_status_names_a_rank_that_nobody_sweeps_once_it_has_due_calls(world, east, west, left):
    call = west.arm("a", MINUTE if left == "pending" else NOW)
    if left == "running":
        with west:
            start_and_die(world.timeline, west.messages[0])
    west.lose()
    world.run(10)
    assert east.codes() == []

    world.run(55)
    assert state(call) == left
    with east:
        text, report = status(), json.loads(status("--json"))
    assert "No deployment sweeps rank 1" in text
    assert 'CADENCE["REGIONS"] = [0, 1]' in text
    assert [problem["code"] for problem in report["problems"]] == ["unswept_region"]

    east.name(0, 1)
    assert east.problems()[-1].fix.startswith("Restart")
    world.run(5)
    assert east.codes() == []


def test_every_unswept_rank_is_found_among_finished_and_distant_calls(world, east):
    for rank, after in ((2, MINUTE), (3, DAY), (4, MINUTE), (32767, MINUTE)):
        call = Region(world, "memory://", {"REGION": rank}).arm("a", after)
        if rank == 4:
            cancel(call.id)
    world.timeline.jump(HOUR)
    east.sweep()
    assert [problem.cause.split()[4] for problem in east.problems()] == ["2", "32767"]


def test_looking_for_unswept_ranks_reads_no_more_for_more_calls(world, east, west):
    for region in (east, west):
        region.arm_many(1500, lambda n: HOUR)
    DelayedCall.objects.cancel()
    for region in (east, west):
        region.arm_many(1500, lambda n: HOUR)
    world.timeline.jump(DAY)
    with east, calls_read() as count:
        assert [problem.code for problem in regions.problems("default")] == ["unswept_region"]
    assert 0 < count() < 100


@contextmanager
def calls_read():
    """Gives a count, by the database itself, of the rows and index entries read in the block."""
    if connection.vendor == "mongodb":
        database = connection.database
        database.command("profile", 2)
        try:
            yield lambda: total
        finally:
            database.command("profile", 0)
        profile = database["system.profile"]
        total = sum(op.get("keysExamined", 0) + op.get("docsExamined", 0) for op in profile.find())
        profile.drop()
    elif connection.vendor == "sqlite":
        steps = []  # It counts no rows, but each takes a few of its instructions.
        connection.connection.set_progress_handler(lambda: steps.append(1), 20)
        try:
            yield lambda: len(steps)
        finally:
            connection.connection.set_progress_handler(None, 0)
    else:
        counter = {
            "mysql": "SHOW SESSION STATUS WHERE Variable_name IN "
            "('Handler_read_key', 'Handler_read_next')",
            "postgresql": "SELECT 0, seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables "
            "WHERE relname = 'cadence_app_delayedcall'",
        }[connection.vendor]

        def read():
            cursor.execute(counter)
            return sum(int(value) for _, value in cursor.fetchall())

        with transaction.atomic(), connection.cursor() as cursor:
            before = read()
            yield lambda: total
            total = read() - before


def test_the_admin_shows_a_rank_that_nobody_sweeps(world, east, west, admin_client):
    west.arm("a", MINUTE)
    world.timeline.jump(HOUR)
    with east:
        page = admin_client.get("/admin/cadence_app/delayedcall/")
    assert "No deployment sweeps rank 1" in page.text


def test_a_slower_region_with_other_code_and_a_backlog_is_no_alarm_here(world, east):
    west = world.deploy(1, DISCRETENESS=MINUTE)
    west.arm("backlog")
    DelayedCall.objects.filter(pk=west.arm("a", HOUR).pk).update(task="only.in.the.west")
    west.sweep()
    world.timeline.jump(seconds=59)
    east.sweep()
    assert (east.codes(), west.codes()) == ([], ["vanished_task"])


def test_work_in_another_region_does_not_hide_a_queue_that_nobody_drains(world, east, west):
    east.workers = False
    east.arm("stuck")
    west.arm("fine", 30 * SECOND)
    world.run(35)
    assert east.codes() == ["undrained_queue"]


@pytest.mark.parametrize(
    "urls",
    [
        ["redis://localhost", "redis://:hunter2@127.0.0.1:6379/0", "rediss://LOCALHOST/?a=b"],
        ["amqp://a:hunter2@one//;amqp://a:hunter2@two//", "pyamqp://b:c@two:5672;pyamqp://one"],
        ["sqs://KEY:hunter2/x@", "sqs://"],
    ],
)
def test_beats_of_one_deployment_are_one_whatever_their_credentials(world, urls):
    beats = [world.deploy(0, url) for url in urls]
    world.run(5)
    assert beats[0].codes() == []
    assert Mark.objects.filter(name__startswith="sweeper:").count() == 1


def test_brokers_that_share_a_server_are_told_apart(world, celery_conf):
    addresses = []
    for url in ("redis://a/1", "redis://a/2", "redis://a:6380/1", "redis://b/1"):
        with world.deploy(0, url):
            addresses.append(deployments.address())
    celery_conf(broker_transport_options={"global_keyprefix": "other"})
    assert len({*addresses, deployments.address()}) == 5


def test_no_part_of_a_broker_url_is_stored_or_shown(world):
    both = [world.deploy(0, f"redis://admin:hunter2@{host}.invalid?password=x") for host in "ab"]
    world.run(5)
    with both[0]:
        seen = status() + status("--json") + repr(list(Mark.objects.values_list()))
    assert "region_overlap" in seen
    assert [word for word in ("admin", "hunter2", "invalid", "password") if word in seen] == []


def tick(region, headers):
    with region:
        app.tasks[SWEEP].apply(headers=headers).get()


def test_workers_that_know_the_broker_by_other_names_count_as_their_beat(world, east):
    with east:
        headers = {deployments.HEADER: deployments.address()}
        sweep_if_overdue()
    for url in ("redis://10.0.0.5", "redis://sidecar"):
        world.timeline.jump(seconds=5)
        worker = Region(world, url, east.cadence)
        tick(worker, headers)
        tick(worker, {})  # As for a booked sweep.
        assert worker.codes() == []
    with east:
        assert sweep_if_overdue() == 7.5 * clock.SECOND


@pytest.mark.parametrize("header", [7, "x" * 400, "0:1"])
def test_a_tick_with_a_bad_header_still_sweeps(world, east, header):
    call = east.arm("a", MINUTE)
    world.timeline.jump(MINUTE)
    tick(east, {deployments.HEADER: header})
    assert (state(call), east.codes()) == ("sent", [])


def test_the_longest_queue_name_fits_in_a_mark(world):
    with world.deploy(32767):
        assert len(marks.probe(32767, "q" * 255)) <= Mark._meta.get_field("name").max_length
