"""Publishes Celery messages to any broker that kombu supports, and classifies what is refused."""

import struct
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from amqp.exceptions import ChannelError, FrameSyntaxError, MessageNacked
from celery import Celery
from kombu import Connection, Producer
from kombu.exceptions import EncodeError, SerializerNotInstalled

from cadence_app.celeryapp.message import Rejected, TaskMessage

#: How many seconds any one operation on a broker's socket may take.
TIMEOUT = 5
#: A queue may be deleted under an open connection, so it is declared again this often.
REDECLARE_SECONDS = 30
#: How many messages kombu may put in one Redis pipeline.
PIPELINE_SIZE = 1000
#: After this many refusals, a bundle's other messages for that destination are not tried.
REFUSALS_PER_DESTINATION = 3


class NotTaken(Exception):
    """The broker works, but would not take the message now: its queue is full, say."""


class Unsendable(Exception):
    """The broker will never take the message."""


#: These errors mean that the message may be taken later.
REFUSED = (NotTaken, MessageNacked, ChannelError)
#: These errors mean that the message never will be: its body cannot be serialised, say, or the
#: protocol has no form for one of its headers or for its priority.
UNSENDABLE = (
    *(Unsendable, EncodeError, SerializerNotInstalled, FrameSyntaxError, struct.error),
    *(TypeError, KeyError, ValueError, OverflowError),
)

type Send[T] = Callable[[T], None]


def sender(app: Celery, producer: Any, **extra: Any) -> Send[TaskMessage]:
    """Return a function that publishes a message as Celery would. Make one for each bundle."""
    send_task_message = app.amqp.send_task_message
    declaring: dict[str, Any] = {"retry": False, "timeout": TIMEOUT, **extra}
    # To find that a queue is declared already, kombu would copy and bind it for every message.
    not_declaring = declaring | {"declare": ()}
    declared: set[int] = set()

    def send(message: TaskMessage) -> None:
        route = id(message.route)
        options = message.route.publish | (not_declaring if route in declared else declaring)
        send_task_message(producer, message.name, message.content, **options)
        declared.add(route)

    return send


def try_send[T](send: Send[T], message: T) -> Exception | None:
    """Send the message, or return the error that shows why it can never be sent."""
    try:
        send(message)
    except OSError:
        raise  # A certificate error is the connection's fault, though it is also a `ValueError`.
    except UNSENDABLE as error:
        return error
    return None


def send_each(messages: Sequence[TaskMessage], send: Send[TaskMessage]) -> Rejected:
    """Return the messages that were not taken. An error of the broker itself is raised."""
    rejected: Rejected = []
    refusals: Counter[object] = Counter()
    for message in messages:
        if refusals and refusals[message.route.destination] >= REFUSALS_PER_DESTINATION:
            rejected.append((message, NotTaken("The queue refused others just before.")))
            continue
        try:
            if reason := try_send(send, message):
                rejected.append((message, reason))
        except REFUSED as error:
            refusals[message.route.destination] += 1
            rejected.append((message, error))
    return rejected


def drop(connection: Connection) -> None:
    """Close the socket without the closing handshake, which would hang on a frozen broker."""
    with suppress(Exception):
        connection.collect(socket_timeout=0.1)


class Publisher:
    """One connection to Celery's broker. Only one thread may use it at a time."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        self.connection = self.new_connection(app.conf.broker_transport_options)
        self.producer: Any = None
        self._redeclare_at = 0.0

    def new_connection(self, options: dict[str, Any]) -> Connection:
        """Return a connection that is not open yet, given the project's transport options."""
        return self.app.connection_for_write(transport_options=options)

    def new_channel(self) -> Any:
        return self.connection.channel()

    def open(self) -> None:
        """Connect, unless it is connected. Each of the broker's failover URLs is tried once."""
        if self.producer is None:
            others = max(0, len(self.connection.alt) - 1)
            self.connection.ensure_connection(max_retries=others, interval_start=0, interval_step=0)
            self.producer = Producer(self.new_channel(), auto_declare=False)
        if time.monotonic() > self._redeclare_at:
            self.forget_declarations()

    def forget_declarations(self) -> None:
        """Make kombu declare each queue again before its next message."""
        self.connection.declared_entities.clear()
        self._redeclare_at = time.monotonic() + REDECLARE_SECONDS

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        """Return the messages that were not taken. An error of the broker itself is raised."""
        with self.producer.batch(PIPELINE_SIZE):
            return send_each(messages, sender(self.app, self.producer))

    def overtakable(self, queue: str) -> int:
        """Return how many of the queue's messages might be delivered after one that is sent now."""
        return 0

    def discard(self) -> None:
        drop(self.connection)


class RedisPublisher(Publisher):
    def new_connection(self, options: dict[str, Any]) -> Connection:
        timeouts = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT}
        return super().new_connection(timeouts | options)
