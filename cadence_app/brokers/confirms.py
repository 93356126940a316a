"""Publishes a bundle of messages to RabbitMQ, and then waits for all their confirms together.

py-amqp's own `confirm_publish` waits after every message, and so for a disk write each. Both
Celery's messages and the gateway's go through here.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from amqp import spec
from amqp.exceptions import AMQPError, AMQPNotImplementedError, ChannelError, PreconditionFailed
from kombu import Connection
from kombu.transport import pyamqp

from cadence_app.brokers.base import TIMEOUT, NotTaken, Send, Unsendable, try_send

#: Without these transport options, py-amqp would wait for ever on a frozen broker.
SOCKET_TIMEOUTS = {"read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
#: Sending a message may take any of these methods. RabbitMQ may close the whole connection over
#: one of them, as it does for an unknown type of exchange.
MESSAGE_METHODS = (spec.Basic.Publish, spec.Exchange.Declare, spec.Queue.Declare, spec.Queue.Bind)

#: Each message comes with the reason why it was not taken, or with None if it was confirmed.
type Results[T] = list[tuple[T, Exception | None]]


class NoQueue(NotTaken):
    """The exchange routes the message to no queue."""


class ConfirmingChannel[T](pyamqp.Channel):
    """A channel that numbers its messages as the broker does, and notes the answers in `results`.

    `id_of` reads the id from one of py-amqp's messages, to recognise one that the broker returns.
    """

    def __init__(
        self, connection: Any, results: Results[T], id_of: Callable[[Any], object], **options: Any
    ) -> None:
        super().__init__(connection, **options)
        self._results, self._id_of = results, id_of
        #: The caller's own form of the message that is being published.
        self.current: T
        self._last_number = 0
        self._unconfirmed: dict[int, tuple[T, object]] = {}
        self.events["basic_ack"].add(self._record)
        self.events["basic_nack"].add(self._record_nack)
        self.events["basic_return"].add(self._record_return)

    def basic_publish(self, message: Any, **options: Any) -> None:
        super().basic_publish(message, **options)
        self._last_number += 1
        # Celery's monitoring events use the same channel and take a number, but are not mandatory.
        if options["mandatory"]:
            self._unconfirmed[self._last_number] = self.current, self._id_of(message)

    def wait_for_confirms(self) -> None:
        while self._unconfirmed:
            self.connection.drain_events(timeout=TIMEOUT)

    def reset(self) -> list[T]:
        """Start counting again after a close. Return the messages that will never be answered."""
        lost = [message for message, _ in self._unconfirmed.values()]
        self._unconfirmed, self._last_number = {}, 0
        return lost

    def _record(self, number: int, multiple: bool, error: Exception | None = None) -> None:
        numbers = [each for each in self._unconfirmed if each <= number] if multiple else [number]
        for each in numbers:
            if entry := self._unconfirmed.pop(each, None):
                self._results.append((entry[0], error))

    def _record_nack(self, number: int, multiple: bool) -> None:
        error = NotTaken("RabbitMQ rejected the message. Its queue may be full.")
        self._record(number, multiple, error)

    def _record_return(self, _: Exception, exchange: str, routing_key: str, returned: Any) -> None:
        """A returned message has no number, and the confirm that follows it reports success."""
        error = NoQueue(f"No queue takes the key {routing_key!r} from the exchange {exchange!r}.")
        returned_id = self._id_of(returned)
        for number, (_message, message_id) in self._unconfirmed.items():
            if message_id == returned_id:
                self._record(number, False, error)
                return


class ConfirmingPublisher[T](ABC):
    """Sends messages of type `T` together or alone, and recovers when one closes the channel.

    RabbitMQ answers some messages, such as one for a missing exchange, by closing the channel. It
    does not say which message it was, and the confirms of the others are lost. Only sending them
    alone finds the cause, so a subclass decides which messages are safe to send together.
    """

    channel: ConfirmingChannel[T]

    def __init__(self) -> None:
        self._results: Results[T] = []

    @abstractmethod
    def id_of(self, amqp_message: Any) -> object:
        """Return the id in one of py-amqp's messages, whether it is outgoing or returned."""

    @abstractmethod
    def reconnect(self) -> None:
        """Replace the connection, which the broker has closed, and call `open_channel`."""

    def open_channel(self, connection: Connection, **options: Any) -> ConfirmingChannel[T]:
        self.channel = ConfirmingChannel(
            connection.connection, self._results, self.id_of, **options
        )
        self.channel.open()
        self.channel.confirm_select()
        return self.channel

    def take_results(self) -> Results[T]:
        """Return the results since the last call. They survive the loss of the connection."""
        results = self._results.copy()
        self._results.clear()
        return results

    def send_together(self, messages: Iterable[T], send: Send[T]) -> list[T]:
        """Send the messages and wait once. If the channel closes, return those without a result.

        They are in their original order, and some of them may have arrived.
        """
        unsent, channel = deque(messages), self.channel
        try:
            while unsent:
                channel.current = message = unsent[0]
                if error := try_send(send, message):
                    self._results.append((message, error))
                unsent.popleft()
            channel.wait_for_confirms()
        except AMQPError as error:
            # The message that was being sent may be in both lists.
            return list({id(each): each for each in (*self.recover(error), *unsent)}.values())
        return []

    def send_alone(self, message: T, send: Send[T]) -> None:
        """Send one message and wait. Raise `NotTaken` or `Unsendable` if it closes the channel."""
        try:
            self.channel.current = message
            send(message)
            self.channel.wait_for_confirms()
        except AMQPError as error:
            self.recover(error)
            permanent = isinstance(error, PreconditionFailed | AMQPNotImplementedError)
            if permanent and error.method_sig == spec.Basic.Publish:
                raise Unsendable(error.reply_text) from error  # The message is too large, say.
            raise NotTaken(str(error)) from error

    def recover(self, error: AMQPError) -> list[T]:
        """Get a working channel again, and return the messages whose confirms were lost.

        The error is raised again if no message can have caused it.
        """
        lost = self.channel.reset()
        if isinstance(error, ChannelError):
            self.channel.confirm_select()  # py-amqp has already opened the channel again.
        elif error.method_sig in MESSAGE_METHODS:
            self.reconnect()
        else:
            raise error
        return lost
