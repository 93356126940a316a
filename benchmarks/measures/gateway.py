"""The gateway on a RabbitMQ of its own, beside a loop that only moves messages between queues."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from django.db.models import Max, Min
from kombu import Connection, Exchange, Producer, Queue

from benchmarks.environment import DIRECTORY, sized
from benchmarks.record import PATIENCE, require
from benchmarks.sides.base import Side
from benchmarks.timing import Figures, paced, percentile
from cadence_app.models import DelayedCall
from harness.processes import Process
from harness.servers import RabbitMQ
from harness.waiting import wait_for

INPUT = Queue("delayd", Exchange("delayd", "topic"), "delayd")
OUTPUT = Queue("out", Exchange("out", "fanout"))
BYTES = {"content_type": "application/octet-stream", "content_encoding": "binary"}
GATEWAY = (
    "import benchmarks.project.tasks; from django.core.management import ManagementUtility;"
    f"ManagementUtility(['', 'cadence', 'gateway', '--config={os.devnull}']).execute()"
)
PER_SECOND = 200
DAY_MS = 86_400_000


def gateway(side: Side) -> Figures:
    with RabbitMQ() as rabbit, Connection(rabbit.url) as connection:
        os.environ["AMQP_URL"] = rabbit.url
        channel, total = connection.default_channel, sized(20_000, least=1000)
        for queue in INPUT, OUTPUT:
            queue.declare(channel=channel)
        yield "loop", _plain(rabbit.url, channel, total, confirms=False)
        yield "confirming loop", _plain(rabbit.url, channel, total // 10, confirms=True)

        _fill(channel, total)
        with _gateway():
            wait_for(lambda: not _depth(channel, INPUT), "intake", interval=0.2)
            wait_for(lambda: side.waiting() == total, "every row")
        armed = DelayedCall.objects.aggregate(first=Min("armed_at"), last=Max("armed_at"))
        yield "intake", total / (armed["last"] - armed["first"]).total_seconds()

        with side.running():
            yield "forwarding", _forwarding(channel, total)
            with _gateway():
                late = _lateness(rabbit.url, channel)
    yield "p50", percentile(late, 50)
    yield "p99", percentile(late, 99)
    yield "earliest", min(late)


@contextmanager
def _gateway() -> Iterator[None]:
    with Process([sys.executable, "-uc", GATEWAY], log=DIRECTORY / "gateway.log") as process:
        process.wait_for_output("Listening to")
        yield


def _depth(channel: Any, queue: Queue) -> int:
    return int(channel.queue_declare(queue.name, passive=True).message_count)


def _send(producer: Producer, number: int, delay: int, key: bool = False) -> None:
    headers = {"delayd-delay": delay, "delayd-target": OUTPUT.exchange.name}
    if key:
        headers["delayd-key"] = str(number)
    producer.publish(b"%0100d" % number, headers=headers, **BYTES)


def _fill(channel: Any, total: int) -> None:
    producer = Producer(channel, INPUT.exchange, INPUT.routing_key)
    for number in range(total):
        _send(producer, number, DAY_MS)
    wait_for(lambda: _depth(channel, INPUT) == total, "the input to fill")


def _plain(url: str, channel: Any, total: int, *, confirms: bool) -> float:
    """At the gateway's prefetch. Without confirms, it can lose what it has acknowledged."""
    _fill(channel, total)
    with Connection(url, transport_options={"confirm_publish": confirms}) as connection:
        producer = Producer(connection.channel(), OUTPUT.exchange)
        arrived: deque[Any] = deque()
        began = time.perf_counter()
        with connection.Consumer(INPUT, on_message=arrived.append, prefetch_count=10):
            for _ in range(total):
                # Not in the callback: waiting for a confirm delivers further messages.
                while not arrived:
                    connection.drain_events(timeout=PATIENCE)
                message = arrived.popleft()
                producer.publish(message.body, mandatory=True, **BYTES)
                message.ack()
    return total / (_filled(channel, total) - began)


def _forwarding(channel: Any, total: int) -> float:
    require(DelayedCall.objects.run_now(), total, "calls made due")
    began = time.perf_counter()
    rate = total / (_filled(channel, total) - began)
    wait_for(lambda: not DelayedCall.objects.exclude(state="done").exists(), "every confirm")
    require(_depth(channel, OUTPUT), 0, "second copies")
    return rate


def _filled(channel: Any, total: int) -> float:
    """When the output had them all. It is then emptied."""
    wait_for(lambda: _depth(channel, OUTPUT) >= total, "the output to fill", interval=0.01)
    ended = time.perf_counter()
    require(channel.queue_purge(OUTPUT.name), total, "messages")
    return ended


def _lateness(url: str, channel: Any) -> list[float]:
    """Milliseconds, from the client's publish plus the delay to a consumer's receipt."""
    warm_up, delay = PER_SECOND, 1000
    numbers, due = range(warm_up + sized(10 * PER_SECOND)), {}
    producer = Producer(channel, INPUT.exchange, INPUT.routing_key)
    with ThreadPoolExecutor(1) as thread:
        consumer = thread.submit(_arrivals, url, len(numbers))
        for number in paced(numbers, PER_SECOND):
            due[number] = time.time() + delay / 1000
            _send(producer, number, delay, key=number % 2 == 0)
        arrived = consumer.result()
    return [(arrived[number] - due[number]) * 1000 for number in numbers[warm_up:]]


def _arrivals(url: str, total: int) -> dict[int, float]:
    arrived: dict[int, float] = {}

    def note(message: Any) -> None:
        arrived.setdefault(int(message.body), time.time())
        message.ack()

    with Connection(url) as connection, connection.Consumer(OUTPUT, on_message=note):
        while len(arrived) < total:
            connection.drain_events(timeout=PATIENCE)
    return arrived
