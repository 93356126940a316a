"""The embedded broker, used by real processes that share one file."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest
from celery import Celery
from django.core.exceptions import ImproperlyConfigured
from kombu import Connection, Queue

from harness.waiting import wait_for

TRANSPORT = "cadence_app.embedded:Transport"
PATIENCE = 60
forking = multiprocessing.get_context("fork")

# kombu's own models raise this under SQLAlchemy 2.1.
pytestmark = [
    pytest.mark.filterwarnings("ignore:The ``noload`` loader strategy"),
    # A prefork worker forks while it has threads, and these tests show that the broker survives it.
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'broker.sqlite3'}"


@contextmanager
def opened(url, name="jobs", **options):
    with Connection(url, transport=TRANSPORT, **options) as broker, broker.SimpleQueue(name) as q:
        yield q


def put(url, bodies, name="jobs"):
    with opened(url, name) as queue:
        for body in bodies:
            queue.put(body)


def take_all(url, name="jobs"):
    with opened(url, name) as queue:
        bodies = []
        while message := queue.queue.get(no_ack=True):
            bodies.append(message.payload)
        return bodies


def in_processes(*jobs):
    """Run each job in a process of its own, all starting together; return their results."""
    start, results = forking.Barrier(len(jobs)), forking.Queue()

    def run(index, job):
        start.wait(PATIENCE)
        try:
            results.put((index, job()))
        except Exception as error:
            results.put((index, AssertionError(repr(error))))

    processes = [forking.Process(target=run, args=numbered) for numbered in enumerate(jobs)]
    for process in processes:
        process.start()
    try:
        by_index = dict(results.get(timeout=PATIENCE) for _ in jobs)
    finally:
        for process in processes:
            process.kill()
            process.join()
    assert not [result for result in by_index.values() if isinstance(result, AssertionError)]
    return [by_index[index] for index in range(len(jobs))]


def test_each_queue_delivers_its_own_messages_in_order(url):
    put(url, range(50))
    put(url, ["other"], name="mail")
    put(url, range(50, 100))

    assert take_all(url) == list(range(100))
    assert take_all(url, "mail") == ["other"]


def test_size_and_purge_count_the_waiting_messages(url):
    put(url, range(5))
    with opened(url) as queue:
        queue.get_nowait().ack()
        assert (queue.qsize(), queue.clear(), queue.qsize()) == (4, 4, 0)


def test_waiting_on_an_empty_queue_times_out(url):
    with opened(url) as queue, pytest.raises(queue.Empty):
        queue.get(timeout=0.1)


def test_an_unacknowledged_message_returns_when_its_consumer_closes(url):
    put(url, ["finished", "held"])
    with opened(url) as queue:
        queue.get(timeout=PATIENCE).ack()
        queue.get(timeout=PATIENCE)

    assert take_all(url) == ["held"]


def test_an_acknowledgement_makes_room_without_waiting_for_the_next_poll(url):
    put(url, range(2))
    received = []
    options = {"polling_interval": 3600}
    with Connection(url, transport=TRANSPORT, transport_options=options) as broker:
        consumer = broker.Consumer(Queue("jobs"), on_message=received.append, prefetch_count=1)
        with consumer, ThreadPoolExecutor() as pool:
            broker.drain_events()
            acknowledged = broker.transport.acknowledged
            with mock.patch.object(acknowledged, "wait", wraps=acknowledged.wait) as pause:
                second = pool.submit(broker.drain_events, timeout=PATIENCE)
                wait_for(lambda: pause.called, "the consumer to find no room")
            assert len(received) == 1
            received[0].ack()
            second.result(timeout=PATIENCE / 2)

    assert [message.payload for message in received] == [0, 1]


def test_options_meant_for_another_broker_are_ignored(url):
    with opened(url, transport_options={"socket_timeout": 1, "confirm_publish": True}) as queue:
        queue.put("hello")

    assert take_all(url) == ["hello"]


@pytest.mark.parametrize("bad", ["sqlite://", "sqlite:///", "sqlite:///:memory:", "broker.db"])
def test_a_url_that_names_no_file_is_refused_with_the_fix(bad):
    with pytest.raises(ImproperlyConfigured, match="sqlite:////path"):
        Connection(bad, transport=TRANSPORT).connect()


def test_processes_that_start_together_share_a_new_file(tmp_path):
    for attempt in range(8):
        url = f"sqlite:///{tmp_path / str(attempt)}"
        in_processes(*(lambda n=n, url=url: put(url, [n]) for n in range(6)))
        assert sorted(take_all(url)) == list(range(6))


def test_competing_processes_neither_lose_nor_repeat_a_message(url):
    taken, total = forking.Value("i"), 900

    def consume():
        bodies, deadline = [], time.monotonic() + PATIENCE / 2
        while taken.value < total and time.monotonic() < deadline:
            batch = take_all(url)
            bodies += batch
            with taken.get_lock():
                taken.value += len(batch)
        return bodies

    producers = [lambda n=n: put(url, range(n, total, 3)) for n in range(3)]
    *_, first, second = in_processes(*producers, consume, consume)

    assert sorted(first + second) == list(range(total))


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_fork_while_threads_publish_loses_nothing(url):
    put(url, [0])
    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(put, url, range(n, 401, 2)) for n in (1, 2)]
        for n in range(401, 411):
            in_processes(lambda n=n: put(url, [n]))
        for thread in threads:
            thread.result()

    assert sorted(take_all(url)) == list(range(411))


def test_a_child_inherits_no_open_file(url, tmp_path):
    def open_here():
        return [f.path for f in psutil.Process().open_files() if f.path.startswith(str(tmp_path))]

    put(url, [0])

    assert open_here()
    assert in_processes(open_here) == [[]]


def test_the_file_stays_small_however_much_passes_through(url, tmp_path):
    def churn():
        for _ in range(10):
            put(url, ["x" * 100_000] * 30)
            take_all(url)

    in_processes(churn, churn)

    assert take_all(url) == []
    # About 80 MB went through. SQLite's log settles at 4 MB.
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 16_000_000


WORKER = """
import os, time
from celery import Celery

app = Celery(broker=os.environ["URL"])
app.conf.update(broker_transport="cadence_app.embedded:Transport", worker_timer_precision=0.05)

@app.task(name="note")
def note(label):
    with open("notes", "a") as notes:
        notes.write(label + "\\n")

@app.task(name="relay")
def relay(label):
    note.delay(label)
"""


@contextmanager
def worker(url, folder, pool):
    (folder / "tasks.py").write_text(WORKER)
    (folder / "notes").touch()
    root = str(Path(__file__).parent.parent)
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": root, "URL": url}
    command = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "-c", "2", "-P", pool]
    with subprocess.Popen([*command, "--max-tasks-per-child", "100"], cwd=folder, env=env) as child:
        try:
            yield child
        finally:
            child.terminate()


def wait_for_notes(folder, count):
    def notes():
        return (folder / "notes").read_text().split()

    wait_for(lambda: len(notes()) >= count, f"{count} tasks to run", timeout=PATIENCE)
    return notes()


@pytest.mark.parametrize("pool", ["prefork", "threads", "solo"])
def test_a_worker_runs_a_burst_behind_more_distant_tasks_than_it_prefetches(url, tmp_path, pool):
    with Celery(broker=url, set_as_current=False, fixups=[]) as app, worker(url, tmp_path, pool):
        app.conf.broker_transport = TRANSPORT
        for _ in range(30):
            app.send_task("note", ["distant"], countdown=3600)
        for n in range(100):
            app.send_task("note", [f"now-{n}"])
            app.send_task("note", [f"soon-{n}"], countdown=0.5)
            app.send_task("relay", [f"relayed-{n}"])
        notes = wait_for_notes(tmp_path, 300)

    expected = [f"{kind}-{n}" for kind in ("now", "soon", "relayed") for n in range(100)]
    assert sorted(notes) == sorted(expected)
    with opened(url, "celery") as queue:
        assert queue.qsize() == 30


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_the_plain_tasks_that_a_killed_worker_held_are_delivered_again(url, tmp_path, pool):
    with Celery(broker=url, set_as_current=False, fixups=[]) as app:
        app.conf.broker_transport = TRANSPORT
        for n in range(3):
            app.send_task("note", [f"held-{n}"], countdown=3600)
        app.send_task("note", ["ran"])
    with worker(url, tmp_path, pool) as doomed:
        wait_for_notes(tmp_path, 1)
        assert take_all(url, "celery") == []
        doomed.kill()
        again = wait_for(lambda: take_all(url, "celery"), "the messages", timeout=10)

    assert [args for args, *_ in again] == [["held-0"], ["held-1"], ["held-2"]]


def test_only_a_message_that_was_not_settled_returns_when_its_consumer_dies(url):
    def consume():
        queue = Connection(url, transport=TRANSPORT).SimpleQueue("jobs")
        queue.get().ack()
        queue.get().reject()
        queue.queue.get(no_ack=True)
        queue.get().requeue()
        queue.get()
        os._exit(0)

    put(url, ["acknowledged", "rejected", "needs no acknowledgement", "held", "waiting"])
    consumer = forking.Process(target=consume)
    consumer.start()
    consumer.join()

    assert take_all(url) == ["held", "waiting"]
