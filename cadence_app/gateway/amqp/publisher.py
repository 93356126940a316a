"""Sends stored messages on to their exchanges, on connections that are kept between batches."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from amqp.exceptions import ChannelError, NotFound
from kombu.entity import PERSISTENT_DELIVERY_MODE

from cadence_app.brokers import pool
from cadence_app.brokers.base import NotTaken, Unsendable, drop
from cadence_app.brokers.confirms import ConfirmingPublisher
from cadence_app.core import clock
from cadence_app.core.forks import register_at_fork
from cadence_app.gateway.amqp import address, wire
from cadence_app.gateway.amqp.address import Address
from cadence_app.gateway.amqp.connection import connect
from cadence_app.gateway.stored_message import Rejected, StoredMessage, to_bytes

#: These are the properties that delayd passes on.
FORWARDED_PROPERTIES = ("content_type", "content_encoding", "correlation_id")
#: Clients choose the exchanges' names, so there is a limit to how many are remembered.
MAX_WORKING_EXCHANGES = 10_000


@dataclass(slots=True, eq=False)
class OutgoingMessage:
    exchange: str
    routing_key: str
    content: wire.Message
    confirmed: bool = False
    #: Why the message was not taken.
    error: Exception | None = None


class ExchangePublisher(ConfirmingPublisher[OutgoingMessage]):
    """Sends messages in order, and together only once their exchange is known to work.

    A client would see a second copy, so it must be rare that a closed channel loses confirms.
    """

    def __init__(self, broker: Address) -> None:
        super().__init__()
        self._broker = broker
        self._working_exchanges: set[str] = set()
        self._connect()

    def _connect(self) -> None:
        # The connection lies idle between batches, with nobody to send heartbeats.
        self._connection = connect(self._broker, heartbeats=False)
        self.open_channel(self._connection, auto_decode=False)

    def id_of(self, amqp_message: Any) -> object:
        return amqp_message.properties.get("message_id")

    def reconnect(self) -> None:
        self.discard()
        self._connect()

    def discard(self) -> None:
        drop(self._connection)

    def publish(self, messages: list[OutgoingMessage]) -> None:
        """Set `confirmed` or `error` on each message. If this raises, some have neither."""
        if len(self._working_exchanges) > MAX_WORKING_EXCHANGES:
            self._working_exchanges.clear()
        exchanges = {message.exchange for message in messages}
        missing = self._find_missing(exchanges) if len(exchanges) > 1 else {}
        for message in messages:
            message.error = missing.get(message.exchange)
        try:
            self._send_in_order(deque(message for message in messages if not message.error))
        finally:
            for message, error in self.take_results():
                message.confirmed, message.error = error is None, error

    def _send_in_order(self, unsent: deque[OutgoingMessage]) -> None:
        #: The error for each exchange and routing key that has closed the channel in this batch.
        failing: dict[tuple[str, str], Exception] = {}
        while unsent:
            together = []
            while unsent:
                if failing and (error := failing.get((unsent[0].exchange, unsent[0].routing_key))):
                    unsent.popleft().error = error
                elif unsent[0].exchange in self._working_exchanges:
                    together.append(unsent.popleft())
                else:
                    break
            if unanswered := self.send_together(together, self._write):
                # An exchange has stopped working, so each one must be tried alone again.
                self._working_exchanges.clear()
                unsent.extendleft(reversed(unanswered))
            elif unsent:
                message = unsent.popleft()
                try:
                    self.send_alone(message, self._write)
                except (NotTaken, Unsendable) as refusal:
                    message.error = failing[message.exchange, message.routing_key] = refusal
                else:
                    self._working_exchanges.add(message.exchange)

    def _write(self, message: OutgoingMessage) -> None:
        self.channel.basic_publish(
            message.content,
            exchange=message.exchange,
            routing_key=message.routing_key,
            mandatory=True,
        )

    def _find_missing(self, exchanges: Iterable[str]) -> dict[str, Exception]:
        """Return an error for each of the exchanges that does not exist."""
        missing: dict[str, Exception] = {}
        for name in exchanges:
            try:
                self.channel.exchange_declare(name, "", passive=True)
            except ChannelError as error:
                self.recover(error)
                if isinstance(error, NotFound):
                    missing[name] = NotTaken(error.reply_text)
        return missing


_idle: dict[Address, list[ExchangePublisher]] = defaultdict(list)
register_at_fork(after_in_child=_idle.clear)


def send(broker: str, messages: list[StoredMessage]) -> Rejected:
    """Send the messages to the broker of that name, and return those that it did not take."""
    now = clock.now() // clock.SECOND
    outgoing = [_to_outgoing(message, now) for message in messages]
    publish(address.find(broker), outgoing)
    pairs = zip(messages, outgoing, strict=True)
    return [(message, sent.error) for message, sent in pairs if sent.error]


def _to_outgoing(message: StoredMessage, now: int) -> OutgoingMessage:
    forwarded = {
        name: to_bytes(text)
        for name in FORWARDED_PROPERTIES
        if (text := getattr(message, name)) is not None
    }
    content = wire.Message(
        message.body,
        timestamp=now,
        delivery_mode=PERSISTENT_DELIVERY_MODE,
        message_id=message.id.encode(),
        **forwarded,
    )
    return OutgoingMessage(message.target, message.routing_key or "", content)


def publish(broker: Address, messages: list[OutgoingMessage]) -> None:
    """Publish on an idle connection or a new one. Each unconfirmed message gets its `error`."""

    def unanswered() -> list[OutgoingMessage]:
        return [each for each in messages if not (each.confirmed or each.error)]

    try:
        pool.with_connection(
            _idle[broker],
            partial(ExchangePublisher, broker),
            lambda publisher: publisher.publish(unanswered()),
        )
    except Exception as error:
        for message in unanswered():
            message.error = ConnectionError(f"{broker} cannot be used: {error!r}")
