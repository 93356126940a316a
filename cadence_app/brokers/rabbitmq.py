"""A connection to RabbitMQ, which publishes a bundle and then waits for its confirms.

py-amqp's own `confirm_publish` waits after every message, and so for a disk write each.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from amqp import spec
from amqp.exceptions import AMQPError, AMQPNotImplementedError, ChannelError, PreconditionFailed
from celery import Celery

from cadence_app.brokers.base import (
    TIMEOUT,
    NotTaken,
    Publisher,
    Send,
    Unsendable,
    send_each,
    sender,
    unfit,
)
from cadence_app.celeryapp.message import Rejected, TaskMessage

#: RabbitMQ may close the whole connection over one of these, as for an unknown type of exchange.
PER_MESSAGE = (spec.Basic.Publish, spec.Exchange.Declare, spec.Queue.Declare, spec.Queue.Bind)

T = TypeVar("T")


class NoQueue(NotTaken):
    pass


class Confirms[T]:
    """Numbers what is published on a channel as the broker does, and notes its answers.

    `is_of` says whether a message that has come back is that letter's.
    """

    def __init__(self, channel: Any, is_of: Callable[[Any, T], bool]) -> None:
        self.channel, self._is_of = channel, is_of
        #: What is being published.
        self.letter: T | None = None
        self.awaited: dict[int, T] = {}
        self.refused: list[tuple[T, Exception]] = []
        self._publish, channel.basic_publish = channel.basic_publish, self._count
        channel.events["basic_ack"].add(self._answered)
        channel.events["basic_nack"].add(self._nacked)
        channel.events["basic_return"].add(self._unroutable)
        self.begin()

    def begin(self) -> list[T]:
        """Start on a channel that is new, or reopened. Returns what will never be answered."""
        unanswered = list(self.awaited.values())
        self.awaited, self._number = {}, 0
        self.channel.confirm_select()
        return unanswered

    def wait(self) -> None:
        while self.awaited:
            self.channel.connection.drain_events(timeout=TIMEOUT)

    def _count(self, message: Any, **options: Any) -> None:
        self._publish(message, **options)
        self._number += 1
        # Celery's monitoring events go by the same channel, and are not mandatory.
        if options["mandatory"] and self.letter:
            self.awaited[self._number] = self.letter

    def _answered(self, number: int, and_earlier: bool) -> list[T]:
        numbers = [each for each in self.awaited if each <= number] if and_earlier else [number]
        return [self.awaited.pop(each) for each in numbers if each in self.awaited]

    def _nacked(self, number: int, and_earlier: bool) -> None:
        error = NotTaken("RabbitMQ rejected the message. Its queue may be full.")
        self.refused += [(letter, error) for letter in self._answered(number, and_earlier)]

    def _unroutable(self, _: Exception, exchange: str, routing_key: str, message: Any) -> None:
        """It comes with no number, and before a confirm that says nothing of it."""
        error = NoQueue(f"No queue takes the key {routing_key!r} from the exchange {exchange!r}.")
        for number, letter in self.awaited.items():
            if self._is_of(message, letter):
                self.refused.append((self.awaited.pop(number), error))
                return


def _is_of(message: Any, letter: TaskMessage) -> bool:
    return bool(letter.content.headers["id"] == message.headers["id"])


class RabbitMQPublisher(Publisher):
    def __init__(self, app: Celery) -> None:
        super().__init__(app)
        #: Ways whose last message closed the channel, which would cost others their confirms.
        self.troubled: set[object] = set()

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        timeouts = {"read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
        return timeouts | given | {"confirm_publish": False}

    def channel(self) -> Any:
        self.confirms = Confirms(super().channel(), _is_of)
        return self.confirms.channel

    def publish(self, letters: Sequence[TaskMessage]) -> Rejected:
        alone: list[TaskMessage] = []
        together: deque[TaskMessage] = deque()
        for letter in letters:
            (alone if self.troubled and letter.route.way in self.troubled else together).append(
                letter
            )
        returned: Rejected = []
        send = self._sender()
        try:
            while together:
                if reason := unfit(send, together[0]):
                    returned.append((together[0], reason))
                together.popleft()
            self.confirms.wait()
        except AMQPError as error:
            # The error does not say which message caused it. A second copy does no harm.
            alone += {id(letter): letter for letter in (*self._reopened(error), *together)}.values()
        returned += send_each(alone, self._send_alone)
        refused, self.confirms.refused = self.confirms.refused, []
        if refused:
            self.forget_queues()  # One may have been deleted.
        return returned + refused

    def _sender(self) -> Send:
        send = sender(self.app, self.producer, mandatory=True)

        def send_and_note(letter: TaskMessage) -> None:
            self.confirms.letter = letter
            send(letter)

        return send_and_note

    def _send_alone(self, letter: TaskMessage) -> None:
        try:
            self._sender()(letter)
            self.confirms.wait()
        except AMQPError as error:
            self._reopened(error)
            never = isinstance(error, PreconditionFailed | AMQPNotImplementedError)
            if never and error.method_sig == spec.Basic.Publish:
                raise Unsendable(error.reply_text) from error  # It is too large, say.
            self.troubled.add(letter.route.way)
            raise NotTaken(str(error)) from error
        self.troubled.discard(letter.route.way)

    def _reopened(self, error: AMQPError) -> list[TaskMessage]:
        """Returns what will never be answered. Raises an error that no message has caused."""
        if isinstance(error, ChannelError):
            self.forget_queues()
            return self.confirms.begin()  # py-amqp has opened the channel again.
        if error.method_sig not in PER_MESSAGE:
            raise error
        broken = self.confirms
        self.discard()
        self.connection, self.producer = self.connection.clone(), None
        self.open()
        self.confirms.refused = broken.refused
        return list(broken.awaited.values())
