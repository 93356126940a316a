"""What the gateway asks of a broker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

#: The header or attribute that tells why a message is a dead letter.
REASON = "delayd-error"


@dataclass(slots=True, eq=False)
class Arrival:
    """A message that has been received, and is not acknowledged."""

    #: The broker's own form of it.
    raw: Any
    id: str
    body: bytes
    received: int
    directives: Mapping[str, Any]
    #: Fields of its parcel that come from the message's properties.
    kept: Mapping[str, str]
    #: When it was sent, by its client's clock or the broker's.
    sent: int | None
    #: A message that was sent after it may have arrived before it.
    overtakable: bool


class Inlet(ABC):
    """One connection. After any error it is closed, and another is made."""

    #: The name under which workers find the broker.
    broker: str
    queue: str

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def check(self, target: str, routing_key: str | None) -> None:
        """Raises `Malformed` for names that this kind of broker cannot have."""

    @abstractmethod
    def receive(self) -> list[Arrival]:
        """Wait briefly for a message, and return it with those that have already come."""

    @abstractmethod
    def hold(self, arrivals: Sequence[Arrival]) -> None:
        """Keep the broker from giving these to another. Called often while the database is slow."""

    @abstractmethod
    def acknowledge(self, arrivals: Sequence[Arrival]) -> None: ...

    @abstractmethod
    def bury(self, arrival: Arrival, reason: str) -> None:
        """Acknowledge it, once the dead-letter queue has taken it."""

    @abstractmethod
    def last(self) -> list[Arrival]:
        """Ask for no more, and return those that were on their way."""

    @abstractmethod
    def close(self) -> None:
        """Give back whatever is not acknowledged."""
