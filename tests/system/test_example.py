"""`make demo` and `make run`, started as the Makefile starts them."""

import re
import signal
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

from cadence_app.models import DelayedCall
from harness.deployment import ROOT
from harness.processes import Process
from project.browser import Browser
from project.databases import from_url

pytestmark = pytest.mark.system


@pytest.fixture
def start(tmp_path):
    (tmp_path / "tmp").mkdir()
    default = {
        "DATABASE_URL": "",
        "CALLS_DATABASE_URL": "",
        "BROKER_URL": "",
        "VAR_DIR": str(tmp_path / "var"),
        "TMPDIR": str(tmp_path / "tmp"),
    }
    with ExitStack() as stack:

        def start(name, **env):
            command = [sys.executable, "-u", "-m", f"project.{name}"]
            process = Process(command, log=tmp_path / f"{name}.log", env=default | env, cwd=ROOT)
            return stack.enter_context(process)

        yield start


def family_once_up(process, text="The shop is up"):
    process.wait_for_output(text)
    return process.family()


def survivors(family):
    return [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_the_demo_shows_a_lapse_and_leaves_nothing_behind(start, tmp_path):
    demo = start("demo")
    family = family_once_up(demo)

    assert demo.wait() == 0, demo.output()
    assert "Order 1 is approved, and its call is cancelled." in demo.output()
    assert re.search(r"It lapsed \d+ ms after its deadline", demo.output())
    assert survivors(family) == []
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("name", ["postgres", "mariadb", "mongodb"])
def test_the_demo_passes_twice_on_the_same_database_and_redis(
    shared, new_database, redis, start, name
):
    env = {"DATABASE_URL": new_database(shared(name)), "BROKER_URL": redis.url}
    lapsed = set()
    for _ in range(2):
        demo = start("demo", **env)
        assert demo.wait() == 0, demo.output()
        lapsed.update(re.findall(r"Order (\w+) is lapsed", demo.output()))
    assert len(lapsed) == 2
    assert redis.client().keys("_kombu.binding.*")


def test_the_demo_passes_with_only_its_calls_in_mongodb(shared, new_database, redis, start):
    orders, calls = new_database(shared("postgres")), new_database(shared("mongodb"))
    demo = start("demo", DATABASE_URL=orders, CALLS_DATABASE_URL=calls, BROKER_URL=redis.url)
    assert demo.wait() == 0, demo.output()

    with psycopg.connect(orders) as postgres, shared("mongodb").client() as mongodb:
        tables = {name for (name,) in postgres.execute("SELECT tablename FROM pg_tables")}
        collections = set(mongodb[from_url(calls)["NAME"]].list_collection_names())
    both = {"orders_order", DelayedCall._meta.db_table}
    assert (both & tables, both - collections) == ({"orders_order"}, {"orders_order"})


def test_the_demo_fails_if_its_worker_dies(start):
    demo = start("demo")
    family = family_once_up(demo, "Waiting for the deadline")
    next(p for p in family[0].children() if "worker" in p.cmdline()).kill()

    assert demo.wait() == 1
    assert "--- worker.log" in demo.output()
    assert survivors(family) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_stops_everything_and_does_not_claim_success(start, number):
    demo = start("demo")
    family = family_once_up(demo)
    demo.send(number)

    assert demo.wait() == 128 + number
    assert survivors(family) == []


def test_run_prints_a_login_that_works_and_listens_on_loopback_only(start):
    run = start("run")
    family = family_once_up(run, "Ctrl-C stops")
    told = dict(re.findall(r"^(\w+) {2,}(\S+)", run.output(), re.MULTILINE))
    browser = Browser(told["Shop"])
    login = browser.get(told["Admin"]).url
    page = browser.post(login, username=told["Username"], password=told["Password"])
    listening = [c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"]

    assert page.url == told["Admin"]
    assert "errornote" not in page.text
    assert listening == [("127.0.0.1", urlsplit(told["Shop"]).port)]

    run.send(signal.SIGINT)
    assert run.wait() == 0
    assert survivors(family) == []
