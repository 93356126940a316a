"""Process loops under real web servers and workers, ended by real signals."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection

import psycopg
import pytest
from celery import Celery

from harness.deployment import ROOT
from harness.processes import Process
from harness.servers import HOST, free_port
from harness.waiting import wait_for

pytestmark = pytest.mark.system

SITE = "tests.system.process_site"
GUNICORN = f"gunicorn {SITE}.wsgi --bind={HOST}:{{port}} --no-control-socket"
UVICORN = f"uvicorn {SITE}.asgi:application --host={HOST} --port={{port}}"
CELERY = f"celery --app={SITE}.settings"
WORKER = f"{CELERY} worker --without-mingle --without-gossip"
RUNSERVER = f"django runserver {HOST}:{{port}}"

#: Each command, and how many children serve. With none, the process itself does.
SERVERS = {
    "gunicorn": (f"{GUNICORN} --workers=2", 2),
    "gunicorn-preload": (f"{GUNICORN} --workers=2 --threads=2 --preload", 2),
    "gunicorn-asgi": (f"{GUNICORN.replace('.wsgi', '.asgi')} --worker-class=asgi --preload", 1),
    "uvicorn": (UVICORN, 0),
    # A worker that exits between uvicorn's ping and its answer is waited for that long.
    "uvicorn-workers": (f"{UVICORN} --workers=2 --timeout-worker-healthcheck=20", 2),
    "prefork": (f"{WORKER} --concurrency=2", 2),
    "threads": (f"{WORKER} --pool=threads", 0),
    "solo": (f"{WORKER} --pool=solo", 0),
}


class Site:
    def __init__(self, directory, database_url, broker_url, stack):
        self.directory, self.database_url, self.stack = directory, database_url, stack
        self.broker_url, self.port = broker_url, free_port()
        (directory / "events").touch()

    def run(self, command, **env):
        self.is_worker = command.startswith(CELERY)
        env = {
            "DJANGO_SETTINGS_MODULE": f"{SITE}.settings",
            "DATABASE_URL": self.database_url,
            "BROKER_URL": self.broker_url,
            "DIRECTORY": str(self.directory),
            # Longer than any test waits, so that a process which sat it out would fail its test.
            "GRACE": "600",
        } | env
        words = [sys.executable, "-m", *command.format(port=self.port).split()]
        self.server = Process(words, log=self.directory / "log", env=env, cwd=ROOT).start()
        self.stack.callback(lambda server=self.server: print(server.output()) or server.kill())
        return self.server

    def serve(self, command, children=0, **env):
        """Returns the ids of the serving processes, once each has run its loops."""
        self.run(command, **env)
        self.until(lambda: len(self.pids("tick") & self.pids("dozing")) >= max(children, 1))
        return self.pids("tick")

    def events(self):
        return [json.loads(line) for line in (self.directory / "events").read_text().splitlines()]

    def pids(self, event):
        return {pid for name, pid, _ in self.events() if name == event}

    def values(self, event):
        return [value for name, _, value in self.events() if name == event]

    def until(self, condition):
        self.server.wait_until(condition, "an event")

    def send_task(self, action):
        with Celery(broker=self.broker_url, set_as_current=False) as app:
            app.send_task("act", [action])

    def act(self, action):
        """Have a view or a task do it, and wait until it has."""
        if self.is_worker:
            self.send_task(action)
            wait_for(lambda: action in self.values("acted"), "the task")
        else:
            assert wait_for(lambda: self._get(action), "an answer") == 200

    def _get(self, action):
        client = HTTPConnection(HOST, self.port, timeout=60)
        try:
            client.request("GET", f"/{action}")
            return client.getresponse().status
        except ConnectionRefusedError:
            return None
        finally:
            client.close()

    def open_sessions(self, sessions):
        with psycopg.connect(self.database_url) as database:
            query = "SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)"
            return database.execute(query, [sessions]).fetchall()


@pytest.fixture
def site(tmp_path, postgres, new_database, redis):
    with ExitStack() as stack:
        yield Site(tmp_path, new_database(postgres, template="migrated"), redis.url, stack)


@pytest.mark.parametrize("name", SERVERS)
def test_each_serving_process_runs_its_loops_until_sigterm(site, name):
    command, children = SERVERS[name]
    serving = site.serve(command, children)
    assert len(serving) == max(children, 1)
    assert (site.server.pid in serving) == (not children)

    site.act("context")
    site.until(lambda: site.values("context"))
    assert site.values("context") == [["en-us", "UTC", True, None]]

    sessions = site.values("before") + site.values("tick")
    site.until(lambda: not site.open_sessions(sessions))
    site.until(lambda: len(site.values("tick")) > len(sessions))

    with ThreadPoolExecutor() as pool:
        request = pool.submit(site.act, "drain")
        site.until(lambda: "drain" in site.values("acting"))
        site.server.send(signal.SIGTERM)
        try:
            site.until(lambda: site.pids("woken") == serving)
            assert "drain" not in site.values("acted")
        finally:
            (site.directory / "go on").touch()
        request.result()

    assert site.server.wait() == (-signal.SIGTERM if name == "uvicorn" else 0)
    assert sorted(site.values("flushed")) == ["last request", "spawned while draining"]
    assert {pid for _, pid, _ in site.events()} == serving
    for pid in serving:
        events = [event for event, where, _ in site.events() if where == pid]
        assert (events[0], events.count("before"), events.count("dozing")) == ("before", 1, 1)
    assert "Traceback" not in site.server.output()


@pytest.mark.parametrize("name", ["gunicorn-preload", "uvicorn", "prefork", "threads"])
def test_stuck_work_is_abandoned_after_the_grace_period(site, name):
    site.serve(*SERVERS[name], GRACE="2")
    site.act("hang")
    site.server.send(signal.SIGTERM)
    site.server.wait(timeout=25)  # Before gunicorn would kill its worker.
    assert "Abandoned after 2 s of grace: time.sleep." in site.server.output()
    assert site.values("flushed") == ["beside stuck work"]


@pytest.mark.parametrize("name", SERVERS)
def test_a_failing_step_stops_the_server(site, redis, name):
    (site.directory / "broken").touch()
    site.send_task("context")
    status = site.run(SERVERS[name][0]).wait()
    # uvicorn's supervisor ends with 0 whenever it gives up on a worker.
    assert status != 0 or name == "uvicorn-workers"
    assert "RuntimeError: The schema is too old" in site.server.output()
    assert "Start-up is aborted" in site.server.output()
    assert site.events() == []
    with redis.client() as broker:
        assert broker.llen("celery") == 1


def test_a_task_that_sleeps_at_sigterm_fails_like_any_other(site):
    site.serve(*SERVERS["solo"])
    site.send_task("sleep")
    site.until(lambda: site.values("acting"))
    site.server.send(signal.SIGTERM)
    assert site.server.wait() == 0
    assert "raised unexpected: ShutdownInTask" in site.server.output()


def test_preloaded_workers_that_replace_others_start_their_own_loops(site):
    (first,) = site.serve(f"{GUNICORN} --preload --max-requests=1")
    site.act("context")
    site.until(lambda: len(site.pids("dozing")) == 2 and site.pids("woken") == {first})
    site.server.send(signal.SIGHUP)
    site.until(lambda: len(site.pids("dozing")) == 3 and len(site.pids("woken")) == 2)
    assert len(site.values("before")) == 3
    assert site.server.pid not in site.pids("tick")
    assert not site.open_sessions(site.values("before")[:2])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_replaces_another_starts_its_own_loops(site, method):
    (first,) = site.serve(f"{WORKER} --concurrency=1 --max-tasks-per-child=1", START_METHOD=method)
    site.act("context")
    site.until(lambda: len(site.pids("dozing")) == 2)
    assert site.pids("woken") == site.pids("context") == {first}


def test_a_step_may_take_longer_than_celery_gives_a_child_to_start(site):
    site.send_task("context")
    site.serve(f"{WORKER} --concurrency=1", BEFORE_TAKES="6")
    site.until(lambda: site.values("context"))
    assert site.events()[0][0] == "before"
    assert "Timed out" not in site.server.output()


@pytest.mark.parametrize("command", [GUNICORN, f"{WORKER} --pool=solo"], ids=["view", "task"])
def test_a_fork_by_the_users_code_is_not_serving(site, command):
    serving = site.serve(command)
    site.act("fork")
    assert site.values("fork refused") == [1]
    assert site.pids("before") == site.pids("tick") == serving
    assert not site.pids("woken")


@pytest.mark.parametrize("reloads", [True, False])
def test_runserver_runs_loops_where_it_serves(site, reloads):
    (serving,) = site.serve(RUNSERVER if reloads else f"{RUNSERVER} --noreload")
    assert (serving == site.server.pid) != reloads
    (site.directory / "go on").touch()
    site.act("drain")
    site.server.family()[-1].terminate()
    site.server.wait()
    assert site.pids("woken") == {serving}
    assert sorted(site.values("flushed")) == ["last request", "spawned while draining"]


def test_nothing_starts_in_migrate_a_shell_or_beat(site):
    assert site.run("django migrate").wait() == 0
    assert site.run("django shell --command=pass").wait() == 0
    beat = site.run(f"{CELERY} beat --loglevel=INFO --schedule={site.directory / 'beat'}")
    beat.wait_for_output("Sending due task")
    assert site.events() == []


def test_nothing_starts_in_celerys_worker_for_tests(site):
    script = site.directory / "script.py"
    script.write_text(
        "from celery.contrib.testing.worker import start_worker\n"
        f"from {SITE}.settings import app\n"
        "with start_worker(app, perform_ping_check=False):\n"
        "    print('It ran.')\n"
    )
    assert site.run("script", PYTHONPATH=str(site.directory)).wait() == 0
    assert "It ran." in site.server.output()
    assert site.events() == []
