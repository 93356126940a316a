"""The quick start and the tutorial, and nothing else, in a new environment and an empty project."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from urllib.error import URLError

import pytest

from harness.deployment import ROOT
from harness.processes import Process
from harness.servers.base import free_port
from project.browser import Browser
from tests import markdown

pytestmark = pytest.mark.system

QUICK_START = markdown.section(ROOT / "README.md", "quick-start")
TUTORIAL = markdown.section(ROOT / "docs/tutorial.md", "tutorial")
LOGIN = {"username": "reader", "password": "a password for this test"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


class Reader:
    """Does what a page's code blocks say, in their order. docs/contributing.md has the rules."""

    def __init__(self, home, stack):
        self.home = self.directory = home
        self.stack = stack
        self.address = f"127.0.0.1:{free_port()}"
        self.servers = {}
        self.tests_run = []
        run(sys.executable, "-m", "venv", home / "venv")

    def follow(self, tokens, changes=()):
        """`changes` are patterns, with what this reader writes in their place."""
        for block in (token for token in tokens if token.type == "fence"):
            text = block.content
            for pattern, replacement in changes:
                text = re.sub(pattern, replacement, text)
            {"python": self.python, "sh": self.sh, "text": self.expect}[block.info](text)

    def python(self, text):
        if named := re.match(r"# (\S+\.py)\n", text):
            with (self.directory / named[1]).open("a") as file:
                file.write(text)
        else:
            self.run("python", "manage.py", "shell", "-c", text)

    def sh(self, text):
        for line in text.splitlines():
            match words := shlex.split(line):
                case ["cd", name]:
                    self.directory /= name
                case ["celery", *_, name]:
                    self.serve(name, *words)
                case [*_, "runserver"]:
                    self.serve("web", *words, self.address)
                case [*_, "createsuperuser"]:
                    self.run(*words, "--noinput")
                case [*_, "test"]:
                    self.tests_run.append(int(re.search(r"Ran (\d+) test", self.run(*words))[1]))
                case _:
                    self.run(*words)

    def expect(self, text):
        self.servers["worker"].wait_for_output(text.strip())

    def run(self, *words):
        return run(*self._command(*words), cwd=self.directory)

    def serve(self, name, *words):
        if name in self.servers:
            self.servers[name].stop()
        server = Process(self._command(*words), log=self.home / f"{name}.log", cwd=self.directory)
        self.stack.callback(server.start().kill)
        self.servers[name] = server

    def log_in(self):
        browser = Browser(f"http://{self.address}")

        def answers():
            with suppress(URLError):
                return browser.get("/admin/login/")

        self.servers["web"].wait_until(answers, "the admin's login page")
        browser.post("/admin/login/?next=/admin/", **LOGIN)
        return browser

    def _command(self, program, *arguments):
        return [self.home / "venv" / "bin" / program, *arguments]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    for name in ("DJANGO_SETTINGS_MODULE", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    for field, value in {**LOGIN, "email": "reader@example.com"}.items():
        monkeypatch.setenv(f"DJANGO_SUPERUSER_{field.upper()}", value)
    with ExitStack() as stack:
        yield Reader(tmp_path, stack)


def test_the_quick_start_and_then_the_tutorial_work_from_a_wheel(reader, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", f"--outdir={tmp_path}", ROOT)
    [wheel] = tmp_path.glob("*.whl")

    reader.follow(QUICK_START, [("/path/to/cadence", str(wheel))])
    reader.follow(TUTORIAL)

    installed = reader.run("pip", "freeze").lower()
    assert "django==6.1" in installed
    assert "django-celery-beat" not in installed
    assert reader.tests_run == [1, 3, 4]
    reader.run("python", "manage.py", "cadence", "status")
    browser = reader.log_in()
    # Each row of the tutorial's last table is an address, and what that page shows.
    rows = re.findall(
        r"<http://127.0.0.1:8000(\S+)> \|.*`(.+)`", (ROOT / "docs/tutorial.md").read_text()
    )
    assert len(rows) == 3
    for path, shown in rows:
        assert f">{shown}<" in browser.get(path).text


def test_the_quick_start_works_from_a_git_url_and_on_redis(redis, reader):
    url = ROOT.as_uri()
    source = r"/path/to/cadence(\[.*\])", rf"django-celery-cadence\1 @ git+{url}"
    broker = r'(?s)# [^\n]*With Redis, write only (\w+) = "redis:.*', rf'\1 = "{redis.url}"\n'

    reader.follow(QUICK_START, [source, broker])

    assert f":{redis.port}/0" in reader.servers["worker"].output()
    assert reader.tests_run == [1]
    reader.run("python", "manage.py", "cadence", "status")
