"""A connection to any broker that kombu supports."""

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

TIMEOUT = 5
#: A queue may be deleted under an open connection, so it is declared again this often.
REDECLARE_SECONDS = 30
PIPELINE = 1000
REFUSALS_PER_QUEUE = 3


class NotTaken(Exception):
    """The broker works, but would not take the message now: its queue is full, say."""


class Unsendable(Exception):
    """The broker will never take the message."""


REFUSED = (NotTaken, MessageNacked, ChannelError)
#: The message cannot be written: its body, or a header or priority that the protocol lacks.
UNFIT = (
    *(Unsendable, EncodeError, SerializerNotInstalled, FrameSyntaxError, struct.error),
    *(TypeError, KeyError, ValueError, OverflowError),
)

Send = Callable[[TaskMessage], None]


def sender(app: Celery, producer: Any, **extra: Any) -> Send:
    """A function that publishes a letter as Celery would. It serves for one bundle."""
    send_task_message = app.amqp.send_task_message
    patient: dict[str, Any] = {"retry": False, "timeout": TIMEOUT, **extra}
    # To find that a queue is declared already, kombu would copy and bind it for every message.
    familiar = patient | {"declare": ()}
    declared: set[int] = set()

    def send(letter: TaskMessage) -> None:
        route = id(letter.route)
        options = letter.route.publish | (familiar if route in declared else patient)
        send_task_message(producer, letter.name, letter.content, **options)
        declared.add(route)

    return send


def unfit(send: Send, letter: TaskMessage) -> Exception | None:
    """Send the letter, or return why it never can be."""
    try:
        send(letter)
    except OSError:
        raise  # A certificate's error is also a `ValueError`.
    except UNFIT as error:
        return error
    return None


def send_each(letters: Sequence[TaskMessage], send: Send) -> Rejected:
    """Returns the letters that were not taken. Any other error is the broker's, and is raised."""
    returned: Rejected = []
    refusals: Counter[object] = Counter()
    for letter in letters:
        if refusals and refusals[letter.route.way] >= REFUSALS_PER_QUEUE:
            returned.append((letter, NotTaken("The queue refused others just before.")))
            continue
        try:
            if reason := unfit(send, letter):
                returned.append((letter, reason))
        except REFUSED as error:
            refusals[letter.route.way] += 1
            returned.append((letter, error))
    return returned


class Publisher:
    """One connection, used by one thread at a time."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        options = self.options(app.conf.broker_transport_options)
        self.connection: Connection = app.connection_for_write(transport_options=options)
        self.producer: Any = None
        self.declared = 0.0

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The transport's options, from the project's."""
        return given

    def open(self) -> None:
        if self.producer is None:
            others = max(0, len(self.connection.alt) - 1)
            self.connection.ensure_connection(max_retries=others, interval_start=0, interval_step=0)
            self.producer = Producer(self.channel(), auto_declare=False)
        if time.monotonic() > self.declared + REDECLARE_SECONDS:
            self.forget_queues()

    def channel(self) -> Any:
        return self.connection.channel()

    def forget_queues(self) -> None:
        self.connection.declared_entities.clear()
        self.declared = time.monotonic()

    def publish(self, letters: Sequence[TaskMessage]) -> Rejected:
        with self.producer.batch(PIPELINE):
            return send_each(letters, sender(self.app, self.producer))

    def overtakable(self, queue: str) -> int:
        """How many of the queue's messages might be delivered after one that is sent now."""
        return 0

    def discard(self) -> None:
        with suppress(Exception):
            self.connection.collect(socket_timeout=0.1)


class RedisPublisher(Publisher):
    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT} | given
