"""The fixture and the TestCase, as a user's own pytest and `manage.py test` meet them."""

import os
import re
import subprocess
import sys

import pytest

FILES = {
    "settings.py": """
from celery import Celery

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()

SECRET_KEY = "test"
INSTALLED_APPS = ["cadence_app"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "real.sqlite3"}}
""",
    "shop.py": """
from datetime import timedelta
from celery import shared_task
from cadence_app import delay, periodic

HOUR = timedelta(hours=1)

@periodic(every=HOUR, missed="latest", overlap="skip")
@shared_task
def tick(): pass

@shared_task
def divide(n): return 1 / n

def arm(n): delay(divide.s(n), after=HOUR, overdue=None)
""",
    "test_fixture.py": """
from datetime import UTC, datetime
import pytest
from shop import HOUR, arm, divide, tick

START = datetime(2040, 1, 1, tzinfo=UTC)
pytestmark = pytest.mark.cadence_timeline(START)

def test_passes(cadence_timeline):
    arm(1)
    cadence_timeline.advance(hours=2)
    cadence_timeline.assert_ran(divide, at=START + HOUR)
    cadence_timeline.assert_scheduled(tick)

@pytest.mark.cadence_timeline(declared=False, strict=False)
def test_options(cadence_timeline):
    arm(0)
    cadence_timeline.advance(hours=2)
    cadence_timeline.assert_not_run(tick)
    assert cadence_timeline.now == START + 2 * HOUR

def test_wrong_time(cadence_timeline):
    arm(1)
    cadence_timeline.assert_armed(divide, after=2 * HOUR)

def test_target_raises(cadence_timeline):
    arm(0)
    cadence_timeline.advance(hours=1)

def test_own_assertion(cadence_timeline):
    arm(0)
    cadence_timeline.advance(hours=1)
    assert "its effect" == "missing"
""",
    "cases.py": """
from cadence_app.testing import TimelineTestCase
from shop import HOUR, arm, divide

class Cases(TimelineTestCase):
    def test_wrong_time(self):
        arm(1)
        self.timeline.assert_armed(divide, after=2 * HOUR)

    async def test_async(self):
        await self.timeline.aassert_ran(divide)

    def test_target_raises(self):
        arm(0)
        self.timeline.advance(hours=1)

    def test_own_assertion(self):
        arm(0)
        self.timeline.advance(hours=1)
        self.fail("its effect is missing")
""",
    "test_plain.py": """
import sys

def test_nothing_is_loaded():
    assert "cadence_app.pytest_plugin" in sys.modules
    assert not {"celery", "cadence_app.testing"} & set(sys.modules)

def test_uses_it(cadence_timeline): pass
""",
}


@pytest.fixture
def run(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("DJANGO", "PYTEST"))}

    def run(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert not (tmp_path / "real.sqlite3").exists()
        return done.stdout + done.stderr

    return run


def test_the_fixture_needs_no_set_up(run):
    output = run("-m", "pytest", "--ds=settings", "--strict-markers", "-rN", "test_fixture.py")

    assert " 3 failed, 2 passed in " in output
    wrong_time, target_raises, own = output.split("_ test_")[1:]
    assert ">       cadence_timeline.assert_armed(divide, after=2 * HOUR)" in wrong_time
    assert "shop.divide(1)  pending" in wrong_time
    assert "cadence_app/" not in wrong_time
    for report in (target_raises, own):
        shown = report.split("Captured")[0]
        assert "The target shop.divide raised" in shown
        assert "ZeroDivisionError" in shown


def test_the_test_case_under_djangos_runner(run):
    output = run("-m", "django", "test", "--settings=settings", "cases")

    assert "FAILED (failures=4)" in output
    unmarked = re.sub(r"\n +[~^]+(?=\n)", "", output)  # Drops the lines that underline code.
    in_async, own, target_raises, wrong_time = unmarked.split("FAIL: ")[1:]
    assert "self.timeline.assert_armed(divide, after=2 * HOUR)\nAssertionError" in wrong_time
    assert "await self.timeline.aassert_ran(divide)\nAssertionError" in in_async
    assert "ZeroDivisionError" in own
    assert "ZeroDivisionError" in target_raises


HIDE = "import sys, pytest; sys.modules['time_machine'] = None; pytest.main(sys.argv[1:])"
ONLY_OURS = ["--disable-plugin-autoload", "-p", "cadence", "-p", "django"]


@pytest.mark.parametrize(
    ("command", "lack"),
    [
        (["-m", "pytest"], "Django's settings"),
        (["-m", "pytest", "-p", "no:django"], "pytest-django"),
        (["-c", HIDE, *ONLY_OURS, "--ds=settings", "-k", "uses_it"], "time-machine"),
    ],
)
def test_only_a_test_that_uses_the_fixture_is_told_what_is_missing(run, command, lack):
    output = run(*command, "test_plain.py")

    assert f"The cadence_timeline fixture needs {lack}" in output
    assert "1 error in" in output
    assert "failed" not in output
