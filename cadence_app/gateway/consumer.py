"""The interface through which the gateway receives messages from a broker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

#: This header or attribute of a dead letter says why the message was refused.
ERROR_HEADER = "delayd-error"


@dataclass(slots=True, eq=False, kw_only=True)
class ReceivedMessage:
    """A message that has been received, and is not acknowledged yet."""

    #: The message as py-amqp or boto3 gave it.
    raw: Any
    id: str
    body: bytes
    #: When a gateway first received the message, as far as that is known.
    received: int
    #: The AMQP headers or SQS attributes whose names begin with "delayd-".
    headers: Mapping[str, Any]
    #: The properties that are forwarded, under the names of `StoredMessage`'s fields.
    properties: Mapping[str, str]
    #: When the message was sent, in milliseconds by its client's clock or the broker's.
    sent: int | None
    #: Whether a message that was sent after this one may have arrived before it.
    maybe_out_of_order: bool
    #: Whether `sent` was given in whole seconds, and so may be up to a second too early.
    sent_in_seconds: bool = False
    #: Whether `received` is from an earlier delivery, and so shows the message's place in order.
    received_before: bool = False


class Consumer(ABC):
    """One connection to the input queue. After any error it is closed and another is made."""

    #: The name under which workers find the broker.
    broker: str
    queue: str

    @abstractmethod
    def open(self) -> None:
        """Find or declare the queues, but take no message yet."""

    def start_consuming(self) -> None:  # noqa: B027
        """Ask for messages, if the broker delivers them without being polled."""

    def hold_seconds(self, messages: Sequence[ReceivedMessage]) -> float:
        """Return how long to keep messages that cannot be stored, before giving them back."""
        return inf

    @abstractmethod
    def check_names(self, target: str, routing_key: str | None) -> None:
        """Raise `Malformed` for a name that this kind of broker cannot have."""

    @abstractmethod
    def receive(self) -> list[ReceivedMessage]:
        """Wait briefly for a message, and return it with any others that have already come."""

    @abstractmethod
    def keep_alive(self, messages: Sequence[ReceivedMessage]) -> None:
        """Keep the broker from redelivering the messages. Call it often while storing is slow."""

    @abstractmethod
    def acknowledge(self, messages: Sequence[ReceivedMessage]) -> None: ...

    @abstractmethod
    def dead_letter(self, message: ReceivedMessage, reason: str) -> None:
        """Send the message to the dead-letter queue, and acknowledge it once that has taken it."""

    @abstractmethod
    def stop_consuming(self) -> list[ReceivedMessage]:
        """Ask for no more messages, and return those that were already on their way."""

    @abstractmethod
    def close(self) -> None:
        """Give every unacknowledged message back to the broker."""
