"""The README's steps, and nothing else, in a new environment and an empty project."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harness.deployment import ROOT
from harness.processes import Process

pytestmark = pytest.mark.system


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(directory):
    run(sys.executable, "-m", "build", "--wheel", f"--outdir={directory}", ROOT)
    return next(directory.glob("*.whl"))


def git_url(directory):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_readmes_steps_make_a_delayed_call_run(source, redis, tmp_path, monkeypatch):
    section = (ROOT / "README.md").read_text().split("## Add it to a project")[1].split("\n## ")[0]
    section = section.replace("redis://127.0.0.1:6379/0", redis.url)
    *files, arming = re.findall(r"```python\n(.*?)```", section, re.S)
    install, commands = re.findall(r"```sh\n(.*?)```", section, re.S)
    for name in ("DJANGO_SETTINGS_MODULE", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)

    def command(line):
        program, *arguments = shlex.split(line)
        return [tmp_path / "venv" / "bin" / program, *arguments]

    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(*command(install.replace("/path/to/cadence", str(source(tmp_path)))))
    run(*command("django-admin startproject mysite"), cwd=tmp_path)
    site = tmp_path / "mysite"
    run(*command("python manage.py startapp shop"), cwd=site)
    for text in files:
        with (site / text.split()[1]).open("a") as file:
            file.write(text)

    migrate, *servers = commands.splitlines()
    run(*command(migrate), cwd=site)
    with ExitStack() as stack:
        worker, beat = (
            Process(command(line), log=tmp_path / f"{number}.log", cwd=site)
            for number, line in enumerate(servers)
        )
        for process in (worker, beat):
            stack.callback(process.start().kill)
        run(*command("python manage.py shell -c"), arming, cwd=site)

        worker.wait_for_output("Hello, world")
        run(*command("python manage.py cadence status"), cwd=site)
