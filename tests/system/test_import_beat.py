"""`cadence import-beat` beside a real beat that is sending the same rows."""

import signal

import pytest

from harness.deployment import Deployment
from harness.waiting import wait_for
from tests.system.support import QUICK, outlast, settled, started, starts_by_label

pytestmark = [pytest.mark.system, pytest.mark.beat]

ROWS = 40
ONCE_EACH = {f"row-{number}": 1 for number in range(ROWS)}

PRELUDE = f"""
import os, signal
from datetime import timedelta
from django.core.management import call_command
from django.utils import timezone
from django_celery_beat.models import *
from harness.record import Record
from harness.waiting import wait_for

def make_rows(gap, last):
    now = timezone.now()
    waits = [timedelta(seconds=n * gap) for n in range({ROWS} - 1)] + [timedelta(seconds=last)]
    PeriodicTask.objects.bulk_create(
        PeriodicTask(
            name=f"row-{{n}}", task="work", args=f'["row-{{n}}"]', one_off=True,
            clocked=ClockedSchedule.objects.create(clocked_time=now + waits[n]),
        )
        for n in range({ROWS})
    )
    PeriodicTasks.update_changed()

def import_beat(*options):
    call_command("cadence", "import-beat", "--overdue=none", "--apply", *options)
"""


def shell(site, code):
    return site.manage("shell", "--command", PRELUDE + code)


def test_each_row_runs_once_whichever_side_has_it(postgres, redis, new_database, watch):
    site = watch(Deployment.on(new_database(postgres, "migrated"), redis, cadence=QUICK))
    site.beat("--scheduler=django", "--max-interval=1")
    site.worker()
    caller = site.caller()
    outlast(caller, 2)

    importer = shell(
        site,
        """
make_rows(0.25, last=3600)  # However slow the import, one row is left for it.
wait_for(lambda: Record.of_this_process().starts("row-0"), "beat to have the rows in memory")
import_beat("--margin=3s")
import_beat("--margin=3s")
""",
    )
    assert importer.wait() == 0
    enabler = shell(
        site,
        """
moved = PeriodicTask.objects.filter(description__contains="Moved to Cadence")
moved = moved.exclude(name="row-39")  # Beat disables a row only when it is due.
moved.update(enabled=True)
PeriodicTasks.update_changed()
wait_for(lambda: not moved.filter(enabled=True).exists(), "beat to disable them")
""",
    )
    assert enabler.wait() == 0
    wait_for(lambda: len(starts_by_label(site.record)) == ROWS - 1, "the near rows to run")
    assert caller.run_all_now() == 1
    settled(caller)
    outlast(caller, 2)

    assert starts_by_label(site.record) == ONCE_EACH
    by_cadence = [each for each in site.record.starts() if each.call and each.label in ONCE_EACH]
    assert 0 < len(by_cadence) < ROWS
    assert len(by_cadence) == importer.output().count("import  'row-")


def test_a_worker_finishes_an_import_that_was_killed_between_two_databases(
    postgres, redis, new_database, watch
):
    env = {"SITE_CALLS_DATABASE_URL": new_database(postgres, "migrated")}
    site = watch(
        Deployment.on(
            new_database(postgres, "migrated"),
            redis,
            cadence=QUICK,
            env=env,
        )
    )
    importer = shell(
        site,
        """
from cadence_app.beat_import import cross_database
cross_database.FINISH_AFTER = timedelta(seconds=1)
cross_database.delay_many = lambda _: os.kill(os.getpid(), signal.SIGKILL)
make_rows(0, last=0)
import_beat("--beat-stopped")
""",
    )
    site.worker()
    assert importer.wait() == -signal.SIGKILL
    site.beat("--scheduler=django")

    started(site.record, times=ROWS)
    assert settled(site.caller()) == {"done": ROWS + 1}
    assert starts_by_label(site.record) == ONCE_EACH
