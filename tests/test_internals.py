"""docs/internals.md tells the truth about the code, and patches stay where it says."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from textwrap import dedent

import pytest

from cadence_app import patches
from cadence_app.models import DelayedCall
from cadence_app.storage.inserts import new_call

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "internals.md").read_text()

REPORT = """
    def report():
        from billiard.pool import Pool
        from celery import Task
        from celery.worker.consumer import Consumer
        from celery.worker.request import Request

        methods = Request.on_failure, Consumer.on_connection_error_after_connected
        found = [each.__name__ for each in (*methods, Pool._join_exited_workers)
                 if hasattr(each, "patched_by_cadence")]
        print("PATCHED", *found, *["__trace__"] * (vars(Task)["__trace__"] is not None))
"""


def section(title):
    return PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]


def python(code):
    script = dedent(REPORT) + "import django; django.setup()\n" + dedent(code)
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "tests.settings"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def test_every_name_on_the_way_of_a_call_exists():
    names = re.findall(r"`([a-z_]+(?:\.\w+)+)`", section("One call, from top to bottom"))
    assert len(names) > 20
    for name in names:
        resolve_name(f"cadence_app.{name}")


def test_every_patch_is_listed():
    listed = {
        name.rpartition(".")[2]
        for name in re.findall(r"^\| `(\S+)` \|.*\|.*\|$", section("Patches"), re.MULTILINE)
    }
    installed = set()
    for node in ast.walk(ast.parse(Path(patches.__file__).read_text())):
        match node:
            case ast.Call(ast.Name("_wrap"), [_, ast.Constant(name), _]):
                installed.add(name)
            case ast.Assign([ast.Attribute(ast.Name("Task"), name)]):
                installed.add(name)
            case ast.Call(ast.Name("_install_stack_protection" as name)):
                installed.add(name)
    assert listed == installed


def test_a_web_process_patches_nothing_and_loads_no_worker():
    code = """
        import sys
        from cadence_app import cancel, delay, schedule
        print({"cadence_app.worker.tracer", "celery.worker.consumer"} & set(sys.modules))
        report()
    """
    assert python(code) == (0, "set()\nPATCHED\n")


def test_a_worker_is_patched_as_it_starts():
    code = """
        from project.celery import app
        app.WorkController(pool="solo")
        report()
    """
    patched = "PATCHED on_failure on_connection_error_after_connected __trace__\n"
    assert python(code) == (0, patched)


def test_a_worker_that_cannot_be_guarded_does_not_start():
    code = """
        from celery.worker.request import Request
        from project.celery import app
        del Request.on_failure
        app.WorkController(pool="solo")
    """
    status, output = python(code)
    assert (status, "Cadence cannot set this worker up" in output) == (1, True), output


def test_a_new_call_has_the_columns_of_the_model_and_no_other():
    new = new_call(task="a")
    assert list(new) == [field.name for field in DelayedCall._meta.concrete_fields]
    assert (new["task"], new["armings"], new["key"]) == ("a", 1, None)
    with pytest.raises(TypeError, match="no column 'colour'"):
        new_call(colour="red")
