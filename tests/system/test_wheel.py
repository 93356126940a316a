import subprocess
import sys
from zipfile import ZipFile

import pytest

from harness.deployment import ROOT

pytestmark = pytest.mark.system


def test_the_wheel_holds_the_whole_library_and_nothing_else(tmp_path):
    # With no flag it builds the wheel from the source distribution, so that both are tried.
    command = [sys.executable, "-m", "build", f"--outdir={tmp_path}", ROOT]
    build = subprocess.run(command, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr
    [wheel] = tmp_path.glob("django_celery_cadence-*.whl")
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}

    library = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "cadence_app").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert held == library
    assert held >= {
        "cadence_app/py.typed",
        "cadence_app/migrations/0001_initial.py",
        "cadence_app/templates/cadence/list.html",
    }
