"""Consumes the input queue."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from amqp import spec
from amqp.exceptions import PreconditionFailed
from kombu.entity import PERSISTENT_DELIVERY_MODE
from uuid_utils import uuid7

from cadence_app.brokers.rabbitmq import NoQueue
from cadence_app.core import clock
from cadence_app.gateway import directives
from cadence_app.gateway.amqp import address, outlet, wire
from cadence_app.gateway.amqp.publisher import Post
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.inlet import REASON, Arrival, Inlet
from cadence_app.gateway.parcel import to_text

log = logging.getLogger("cadence_app.gateway")

BINDING_KEY = "delayd"
PREFIX = directives.PREFIX.encode()
WAIT_SECONDS = 0.2
BURY_AGAIN_SECONDS = 10
#: What `qos = 0` becomes. Without a limit, an outage would move the whole queue into memory.
MOST = 500
SHORT_STRING = 255
#: A dead letter must not expire, claim another user's identity, or be copied to other queues.
NOT_BURIED = ("expiration", "user_id")
HEADERS_NOT_BURIED = (b"CC", b"BCC", REASON.encode())
#: More than a dead letter's other properties can take of the one frame that holds them all.
BESIDE_HEADERS = 2560


class AmqpInlet(Inlet):
    def __init__(self, config: Config) -> None:
        assert config.address
        self.config, self.address = config, config.address
        self.broker, self.queue = address.name_of(self.address), config.queue
        self.prefetch = config.qos or MOST
        self.connection, self.channel = self.address.connect(heartbeats=True)
        self._arrived: list[Arrival] = []
        self._unsettled = 0
        self._unburied: dict[Arrival, str] = {}
        self._retry_at = 0.0

    def open(self) -> None:
        config, channel = self.config, self.channel
        flags = config.exchange_durable, config.exchange_auto_delete, config.internal
        exchange = (0, config.exchange, config.kind, False, *flags, False, None)
        # py-amqp's own method cannot make an exchange internal.
        declare = partial(channel.send_method, spec.Exchange.Declare, "BssbbbbbF", exchange)
        _unless_different(declare, wait=spec.Exchange.DeclareOk)
        _unless_different(
            partial(channel.queue_declare, self.queue),
            durable=config.queue_durable,
            exclusive=config.exclusive,
            auto_delete=config.queue_auto_delete,
        )
        for name in config.bind:
            channel.queue_bind(self.queue, name, BINDING_KEY)
        dead = partial(channel.queue_declare, config.dead_letters)
        _unless_different(dead, durable=True, auto_delete=False)
        channel.basic_qos(0, self.prefetch, False)
        self._consume()

    def _consume(self) -> None:
        self._tag = self.channel.basic_consume(
            self.queue, exclusive=self.config.exclusive, callback=self._on_message
        )

    def check(self, target: str, routing_key: str | None) -> None:
        for name, value in (directives.TARGET, target), (directives.ROUTING_KEY, routing_key or ""):
            if not value.isprintable() or len(value.encode()) > SHORT_STRING:
                raise Malformed(f"{name} is {value!r:.80}. Give up to 255 bytes of printable text.")

    def receive(self) -> list[Arrival]:
        if self._unburied and time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + BURY_AGAIN_SECONDS
            for arrival, reason in list(self._unburied.items()):
                self.bury(arrival, reason)
        self._read(0 if self._arrived else WAIT_SECONDS)
        batch, self._arrived = self._arrived[:MOST], self._arrived[MOST:]
        return batch

    def hold(self, arrivals: Sequence[Arrival]) -> None:
        with suppress(TimeoutError):
            while True:
                self.connection.drain_events(timeout=0)
        self.connection.heartbeat_check()

    def acknowledge(self, arrivals: Sequence[Arrival]) -> None:
        if len(arrivals) == self._unsettled - len(self._arrived):
            self.channel.basic_ack(arrivals[-1].raw.delivery_tag, multiple=True)
        else:
            for arrival in arrivals:
                self.channel.basic_ack(arrival.raw.delivery_tag)
        self._unsettled -= len(arrivals)

    def bury(self, arrival: Arrival, reason: str) -> None:
        given = arrival.raw.properties
        properties = {name: value for name, value in given.items() if name not in NOT_BURIED}
        table = wire.encoded({REASON: reason})
        room = self.channel.connection.frame_max - BESIDE_HEADERS
        for name, entry in wire.entries(given.get(wire.HEADERS, b"")):
            if name not in HEADERS_NOT_BURIED and len(table) + len(entry) <= room:
                table += entry
        properties |= {wire.HEADERS: table, "delivery_mode": PERSISTENT_DELIVERY_MODE}
        post = Post("", self.config.dead_letters, wire.Message(arrival.body, **properties))
        # On another connection: RabbitMQ stops reading from publishers when it is short of room.
        outlet.publish(self.address, [post])
        if post.refusal:
            cannot_hold = self.config.exclusive or len(self._unburied) > MOST
            if isinstance(post.refusal, NoQueue) or cannot_hold:
                raise post.refusal  # The next connection declares the queue again.
            if arrival not in self._unburied:
                log.error("%r does not take it yet: %s", self.config.dead_letters, post.refusal)
                self._unburied[arrival], old = reason, self._tag
                self._consume()  # What the old consumer holds is outside the new one's prefetch.
                self.channel.basic_cancel(old)
        else:
            self._unburied.pop(arrival, None)
            self.acknowledge([arrival])
        self.hold([])

    def last(self) -> list[Arrival]:
        self.channel.basic_cancel(self._tag)
        batch, self._arrived = self._arrived, []
        return batch

    def close(self) -> None:
        # The broker's answer to closing shows that it has read every acknowledgement.
        with suppress(Exception):
            self.channel.close()
            self.connection.close()
        with suppress(Exception):
            self.connection.collect(socket_timeout=0.1)

    def _read(self, patience: float) -> None:
        connection, most = self.channel.connection, min(self.prefetch, MOST)
        with suppress(TimeoutError):
            connection.drain_events(timeout=patience)
            # Once for them all: py-amqp would change the socket's mode twice for each frame.
            with connection.transport.having_timeout(0):
                while len(self._arrived) < most:
                    connection.drain_events()
        self.connection.heartbeat_check()

    def _on_message(self, message: Any) -> None:
        given = message.properties
        headers = wire.entries(given.get(wire.HEADERS, b""))
        self._unsettled += 1
        self._arrived.append(
            Arrival(
                raw=message,
                id=str(uuid7()),
                body=message.body,
                received=clock.now(),
                directives={to_text(n): wire.value(e) for n, e in headers if n.startswith(PREFIX)},
                kept={name: to_text(given[name]) for name in outlet.KEPT if name in given},
                sent=_milliseconds(given.get("timestamp")),
                overtakable=message.delivery_info["redelivered"],
            )
        )


def _milliseconds(timestamp: int | None) -> int | None:
    """AMQP's is in seconds, but many clients put milliseconds there."""
    if not timestamp:
        return None
    return timestamp if timestamp >= directives.EARLIEST_AT else timestamp * 1000


def _unless_different(declare: Callable[..., object], **options: Any) -> None:
    """An operator may have made it a quorum queue, say. py-amqp opens the channel again."""
    try:
        declare(**options)
    except PreconditionFailed as error:
        log.warning("What exists is used as it is: %s", error.reply_text)
