"""Publishes in order on one channel, and waits for the confirms together.

RabbitMQ answers a message for a missing or forbidden exchange by closing the channel, and the
confirms of its neighbours are lost. So a message joins others only once its exchange has worked.
"""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from amqp.exceptions import ChannelError, NotFound

from cadence_app.brokers.base import NotTaken
from cadence_app.brokers.rabbitmq import Confirms
from cadence_app.gateway.amqp.address import Address
from cadence_app.gateway.amqp.wire import Message

#: Clients choose the names, so there is a limit to how many are remembered.
MOST_PROVEN = 10_000


@dataclass(slots=True, eq=False)
class Post:
    exchange: str
    routing_key: str
    message: Message
    confirmed: bool = False
    refusal: Exception | None = None


def _is_of(returned: Any, post: Post) -> bool:
    return bool(returned.properties.get("message_id") == post.message.properties.get("message_id"))


class Publisher:
    def __init__(self, address: Address) -> None:
        # It lies idle between batches, with nobody to send heartbeats.
        self.connection, self.channel = address.connect(heartbeats=False)
        self.confirms = Confirms(self.channel, _is_of)
        self.proven: set[str] = set()
        self._sent: list[Post] = []

    def publish(self, posts: list[Post]) -> None:
        """Each is then confirmed or refused. If the connection fails, some are neither."""
        if len(self.proven) > MOST_PROVEN:
            self.proven.clear()
        exchanges = {post.exchange for post in posts}
        missing = self._missing(exchanges) if len(exchanges) > 1 else {}
        closers: dict[tuple[str, str], Exception] = {}
        left = deque(posts)
        while left or self._sent:
            try:
                while left:
                    post, way = left[0], (left[0].exchange, left[0].routing_key)
                    if reason := missing.get(post.exchange) or closers.get(way):
                        post.refusal = reason
                    elif post.exchange in self.proven:
                        self._send(post)
                    elif reason := self._alone(post):
                        post.refusal = closers[way] = reason
                    left.popleft()
                self._wait()
            except ChannelError:
                # An exchange went between the check and the message. Now each is proved again.
                left.extendleft(reversed(self._reopened()))
                self.proven.clear()
            except Exception:
                self._note_answers()
                raise

    def close(self) -> None:
        with suppress(Exception):
            self.connection.collect(socket_timeout=0.1)

    def _missing(self, exchanges: Iterable[str]) -> dict[str, Exception]:
        missing: dict[str, Exception] = {}
        for name in exchanges:
            try:
                self.channel.exchange_declare(name, "", passive=True)
            except ChannelError as error:
                self._reopened()
                if isinstance(error, NotFound):
                    missing[name] = NotTaken(error.reply_text)
        return missing

    def _alone(self, post: Post) -> Exception | None:
        """Returns why it closed the channel, if it did."""
        self._wait()
        try:
            self._send(post)
            self._wait()
        except ChannelError as error:
            self._reopened()
            return NotTaken(error.reply_text)
        self.proven.add(post.exchange)
        return None

    def _send(self, post: Post) -> None:
        self.confirms.letter = post
        way = {"exchange": post.exchange, "routing_key": post.routing_key}
        self.channel.basic_publish(post.message, mandatory=True, **way)
        self._sent.append(post)

    def _wait(self) -> None:
        self.confirms.wait()
        self._note_answers()

    def _note_answers(self) -> None:
        for post, reason in self.confirms.refused:
            post.refusal = reason
        unanswered = set(self.confirms.awaited.values())
        for post in self._sent:
            post.confirmed = post.refusal is None and post not in unanswered
        self._sent, self.confirms.refused = [], []

    def _reopened(self) -> list[Post]:
        """py-amqp has opened the channel again. Returns what will never be answered."""
        self._note_answers()
        return self.confirms.begin()
