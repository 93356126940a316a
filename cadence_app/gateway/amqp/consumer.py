"""Consumes the gateway's input queue on RabbitMQ."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from amqp import spec
from amqp.exceptions import PreconditionFailed
from kombu.entity import PERSISTENT_DELIVERY_MODE
from kombu.transport.pyamqp import Channel
from uuid_utils import uuid7

from cadence_app.brokers.base import drop
from cadence_app.brokers.confirms import NoQueue
from cadence_app.core import clock
from cadence_app.gateway import headers
from cadence_app.gateway.amqp import address, publisher, wire
from cadence_app.gateway.amqp.connection import connect
from cadence_app.gateway.config import Config
from cadence_app.gateway.consumer import ERROR_HEADER, Consumer, ReceivedMessage
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.stored_message import to_text

log = logging.getLogger("cadence_app.gateway")

BINDING_KEY = "delayd"
PREFIX = headers.PREFIX.encode()
WAIT_SECONDS = 0.2
DEAD_LETTER_RETRY_SECONDS = 10
#: `qos = 0` becomes this. Without a limit, an outage would move the whole queue into memory.
MAX_PREFETCH = 500
SHORT_STRING = 255
#: RabbitMQ takes back a message that is held too long, by default for 30 minutes.
HOLD_SECONDS = 60
#: A message that was given back has this header: its first receipt, in microseconds since 1970.
RECEIVED_HEADER = "x-delayd-received"
READ_HEADERS = (PREFIX, RECEIVED_HEADER.encode())
#: A copy must not expire, claim another user's identity, or be routed to other queues as well.
DROPPED_PROPERTIES = ("expiration", "user_id")
DROPPED_HEADERS = (
    b"CC",
    b"BCC",
    b"x-delivery-count",
    ERROR_HEADER.encode(),
    RECEIVED_HEADER.encode(),
)
#: One frame holds all of a message's properties. Those other than headers take less than this.
OTHER_PROPERTIES_BYTES = 2560

#: When each message that was in hand as a connection broke was first received, by `_identity`.
_first_receipts: dict[object, int] = {}


class _Channel(Channel):
    #: Whether the channel holds what it was given. py-amqp reopens one that the broker closes.
    has_consumed = False

    def open(self) -> Any:
        self.has_consumed = False
        return super().open()


class AmqpConsumer(Consumer):
    def __init__(self, config: Config) -> None:
        assert config.address
        self.config, self.address = config, config.address
        self.broker, self.queue = address.name_of(self.address), config.queue
        self.prefetch = config.qos or MAX_PREFETCH
        self.connection = connect(self.address, heartbeats=True)
        self.channel = _Channel(self.connection.connection, auto_decode=False)
        self._received: list[ReceivedMessage] = []
        self._unacknowledged: dict[ReceivedMessage, None] = {}
        #: Malformed messages that the dead-letter queue has not taken yet, each with its reason.
        self._pending_dead_letters: dict[ReceivedMessage, str] = {}
        self._retry_at = 0.0

    def open(self) -> None:
        config, channel = self.config, self.channel
        channel.open()
        flags = config.exchange_durable, config.exchange_auto_delete, config.internal
        exchange = (0, config.exchange, config.kind, False, *flags, False, None)
        # py-amqp's own method cannot make an exchange internal.
        declare = partial(channel.send_method, spec.Exchange.Declare, "BssbbbbbF", exchange)
        _declare_or_reuse(declare, wait=spec.Exchange.DeclareOk)
        _declare_or_reuse(
            partial(channel.queue_declare, self.queue),
            durable=config.queue_durable,
            exclusive=config.exclusive,
            auto_delete=config.queue_auto_delete,
        )
        for name in config.bind:
            channel.queue_bind(self.queue, name, BINDING_KEY)
        dead = partial(channel.queue_declare, config.dead_letters)
        _declare_or_reuse(dead, durable=True, auto_delete=False)
        channel.basic_qos(0, self.prefetch, False)

    def start_consuming(self) -> None:
        self._tag = self.channel.basic_consume(
            self.queue, exclusive=self.config.exclusive, callback=self._on_message
        )
        self.channel.has_consumed = True

    def hold_seconds(self, messages: Sequence[ReceivedMessage]) -> float:
        if self.config.exclusive or self.config.queue_auto_delete:
            return inf  # The queue would go with its consumer.
        # A redelivered message may be near its queue's delivery limit, which a copy starts afresh.
        redelivered = any(each.raw.delivery_info["redelivered"] for each in messages)
        return 0 if redelivered else HOLD_SECONDS

    def check_names(self, target: str, routing_key: str | None) -> None:
        for name, value in (headers.TARGET, target), (headers.ROUTING_KEY, routing_key or ""):
            if not value.isprintable() or len(value.encode()) > SHORT_STRING:
                raise Malformed(f"{name} is {value!r:.80}. Give up to 255 bytes of printable text.")

    def receive(self) -> list[ReceivedMessage]:
        if self._pending_dead_letters and time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + DEAD_LETTER_RETRY_SECONDS
            for message, reason in list(self._pending_dead_letters.items()):
                self.dead_letter(message, reason)
        self._read(0 if self._received else WAIT_SECONDS)
        batch, self._received = self._received[:MAX_PREFETCH], self._received[MAX_PREFETCH:]
        return batch

    def keep_alive(self, messages: Sequence[ReceivedMessage]) -> None:
        with suppress(TimeoutError):
            while True:
                self.connection.drain_events(timeout=0)
        self.connection.heartbeat_check()

    def acknowledge(self, messages: Sequence[ReceivedMessage]) -> None:
        if len(messages) == len(self._unacknowledged) - len(self._received):
            self.channel.basic_ack(messages[-1].raw.delivery_tag, multiple=True)
        else:
            for message in messages:
                self.channel.basic_ack(message.raw.delivery_tag)
        for message in messages:
            del self._unacknowledged[message]

    def dead_letter(self, message: ReceivedMessage, reason: str) -> None:
        outgoing = self._copy(message, self.config.dead_letters, {ERROR_HEADER: reason})
        # This uses another connection, as RabbitMQ blocks a publisher's when it is short of room.
        publisher.publish(self.address, [outgoing])
        if outgoing.error:
            cannot_hold = self.config.exclusive or len(self._pending_dead_letters) > MAX_PREFETCH
            if isinstance(outgoing.error, NoQueue) or cannot_hold:
                raise outgoing.error  # The next connection declares the queue again.
            if message not in self._pending_dead_letters:
                log.error("%r does not take it yet: %s", self.config.dead_letters, outgoing.error)
                self._pending_dead_letters[message], old = reason, self._tag
                # What the old consumer holds is outside the new one's prefetch.
                self.start_consuming()
                self.channel.basic_cancel(old)
        else:
            self._pending_dead_letters.pop(message, None)
            self.acknowledge([message])
        self.keep_alive([])

    def stop_consuming(self) -> list[ReceivedMessage]:
        self.channel.basic_cancel(self._tag)
        batch, self._received = self._received, []
        return batch

    def close(self) -> None:
        if self._unacknowledged:
            with suppress(Exception):
                self._give_back()
            _first_receipts.clear()
            for message in self._unacknowledged:
                if identity := _identity(message.raw):
                    _first_receipts[identity] = message.received
        # The broker's answer to closing shows that it has read every acknowledgement.
        with suppress(Exception):
            self.channel.close()
            self.connection.close()
        drop(self.connection)

    def _give_back(self) -> None:
        """Replace each message in hand with a copy that says when it was first received.

        One that the broker itself put back would lose that, and come nearer its delivery limit.
        """
        self.stop_consuming()  # This raises if the connection is lost.
        if not self.channel.has_consumed:
            return  # The broker has taken them back, so a copy would be a second one.
        copies = {
            message: self._copy(message, self.queue, {RECEIVED_HEADER: message.received})
            for message in self._unacknowledged
        }
        publisher.publish(self.address, list(copies.values()))
        if taken := [message for message, copy in copies.items() if copy.confirmed]:
            self.acknowledge(taken)

    def _copy(
        self, message: ReceivedMessage, queue: str, added: Mapping[str, Any]
    ) -> publisher.OutgoingMessage:
        """Return a copy for the queue. If not all headers fit, the gateway's own come first."""
        given = message.raw.properties
        properties = {
            name: value for name, value in given.items() if name not in DROPPED_PROPERTIES
        }
        table = wire.encode_table(added)
        room = self.channel.connection.frame_max - OTHER_PROPERTIES_BYTES
        entries = wire.entries(given.get(wire.HEADERS, b""))
        for name, entry in sorted(entries, key=lambda each: not each[0].startswith(PREFIX)):
            if name not in DROPPED_HEADERS and len(table) + len(entry) <= room:
                table += entry
        properties |= {wire.HEADERS: table, "delivery_mode": PERSISTENT_DELIVERY_MODE}
        return publisher.OutgoingMessage("", queue, wire.Message(message.body, **properties))

    def _read(self, timeout: float) -> None:
        connection, limit = self.channel.connection, min(self.prefetch, MAX_PREFETCH)
        with suppress(TimeoutError):
            connection.drain_events(timeout=timeout)
            # Set the timeout once, or py-amqp would change the socket's mode twice for each frame.
            with connection.transport.having_timeout(0):
                while len(self._received) < limit:
                    connection.drain_events()
        self.connection.heartbeat_check()

    def _on_message(self, message: Any) -> None:
        received = _to_received(message)
        self._unacknowledged[received] = None
        self._received.append(received)


def _to_received(message: Any) -> ReceivedMessage:
    given, now = message.properties, clock.now()
    table = {
        to_text(name): wire.decode_value(entry)
        for name, entry in wire.entries(given.get(wire.HEADERS, b""))
        if name.startswith(READ_HEADERS)
    }
    first, redelivered = table.pop(RECEIVED_HEADER, None), message.delivery_info["redelivered"]
    if redelivered and _first_receipts:
        first = _first_receipts.pop(_identity(message), first)
    received_before = type(first) is int and first > 0
    # AMQP's timestamp is in seconds, but many clients put milliseconds there.
    timestamp = given.get("timestamp", 0)
    in_seconds = timestamp < headers.EARLIEST_AT
    sent = timestamp * 1000 if in_seconds else timestamp
    return ReceivedMessage(
        raw=message,
        id=str(uuid7()),
        body=message.body,
        received=min(first, now) if first and received_before else now,
        received_before=received_before,
        headers=table,
        properties={
            name: to_text(given[name]) for name in publisher.FORWARDED_PROPERTIES if name in given
        },
        # A number in some smaller unit could not be compared, nor perhaps stored.
        sent=sent if 0 < sent <= clock.LATEST // headers.MILLISECOND else None,
        sent_in_seconds=in_seconds,
        maybe_out_of_order=redelivered or received_before,
    )


def _identity(message: Any) -> object:
    """Return what marks the message when it comes again, or None if it may have a later twin."""
    given = message.properties
    return given.get("message_id") and (given["message_id"], given.get("timestamp"), message.body)


def _declare_or_reuse(declare: Callable[..., object], **options: Any) -> None:
    """Declare a queue or exchange, or use one that exists with other options, such as quorum.

    RabbitMQ then closes the channel, and py-amqp opens it again.
    """
    try:
        declare(**options)
    except PreconditionFailed as error:
        log.warning("What exists is used as it is: %s", error.reply_text)
