"""Publishes Celery messages to RabbitMQ, with confirms."""

from collections.abc import Sequence
from typing import Any

from amqp.exceptions import AMQPError
from celery import Celery
from kombu import Connection

from cadence_app.brokers.base import NotTaken, Publisher, Send, send_each, sender
from cadence_app.brokers.confirms import SOCKET_TIMEOUTS, ConfirmingPublisher
from cadence_app.celeryapp.message import Rejected, TaskMessage


class RabbitMQPublisher(Publisher, ConfirmingPublisher[TaskMessage]):
    """Sends a whole bundle together, and sends it again singly if the channel closes.

    That may deliver a message twice, which is harmless: only one copy can start its call.
    """

    def __init__(self, app: Celery) -> None:
        Publisher.__init__(self, app)
        ConfirmingPublisher.__init__(self)
        #: The destinations whose last message closed the channel. Their messages go alone, so that
        #: others do not lose their confirms.
        self._failing: set[object] = set()

    def new_connection(self, options: dict[str, Any]) -> Connection:
        return super().new_connection(SOCKET_TIMEOUTS | options | {"confirm_publish": False})

    def new_channel(self) -> Any:
        return self.open_channel(self.connection)

    def id_of(self, amqp_message: Any) -> object:
        return amqp_message.headers["id"]

    def reconnect(self) -> None:
        self.discard()
        self.connection, self.producer = self.connection.clone(), None
        self.open()

    def recover(self, error: AMQPError) -> list[TaskMessage]:
        self.forget_declarations()  # The error may be about a queue or exchange that was deleted.
        return super().recover(error)

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        alone: list[TaskMessage] = []
        together: list[TaskMessage] = []
        for message in messages:
            is_failing = self._failing and message.route.destination in self._failing
            (alone if is_failing else together).append(message)
        alone += self.send_together(together, self._sender())
        rejected = send_each(alone, self._send_and_track)
        refused = [(message, error) for message, error in self.take_results() if error]
        if any(isinstance(error, NotTaken) for _, error in refused):
            self.forget_declarations()  # A queue may have been deleted.
        return rejected + refused

    def _sender(self) -> Send[TaskMessage]:
        return sender(self.app, self.producer, mandatory=True)

    def _send_and_track(self, message: TaskMessage) -> None:
        """Send the message alone, and remember whether its destination closes the channel."""
        try:
            self.send_alone(message, self._sender())
        except NotTaken:
            self._failing.add(message.route.destination)
            raise
        self._failing.discard(message.route.destination)
