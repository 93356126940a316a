"""Polls the gateway's input queue on SQS."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

from cadence_app.core import clock
from cadence_app.gateway import headers
from cadence_app.gateway.config import Config
from cadence_app.gateway.consumer import ERROR_HEADER, Consumer, ReceivedMessage
from cadence_app.gateway.errors import Malformed, Misconfigured
from cadence_app.gateway.sqs import client, publisher

log = logging.getLogger("cadence_app.gateway")

QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]{1,80}|[A-Za-z0-9_-]{1,75}\.fifo")
GROUP = re.compile(r"[!-~]{1,128}")
MAX_ATTRIBUTES = 10
#: Under a shorter visibility timeout there would be no time to extend it.
MIN_VISIBILITY_SECONDS = 2
FORTNIGHT = str(14 * 86_400)
SYSTEM_ATTRIBUTES = [
    *("SentTimestamp", "MessageGroupId"),
    *("ApproximateReceiveCount", "ApproximateFirstReceiveTimestamp"),
]


def check_region(config: Config) -> None:
    try:
        client.client(config.region)
    except (NoRegionError, ValueError) as error:
        raise Misconfigured(
            f"{error} Give region under [sqs], or set AWS_DEFAULT_REGION."
        ) from None


class SqsConsumer(Consumer):
    def __init__(self, config: Config) -> None:
        self.config, self.queue = config, config.sqs_queue
        self.sqs = client.client(config.region)
        self.hidden_for = max(config.visibility_timeout, MIN_VISIBILITY_SECONDS)
        self._unacknowledged: set[ReceivedMessage] = set()
        self._hidden_at = 0.0

    def open(self) -> None:
        try:
            self.url = self.sqs.get_queue_url(QueueName=self.queue)["QueueUrl"]
        except self.sqs.exceptions.QueueDoesNotExist:
            raise Misconfigured(f"There is no queue {self.queue!r}. Create it.") from None
        self.broker = client.name_of(self.sqs, self.url)

    def check_names(self, target: str, routing_key: str | None) -> None:
        if not QUEUE_NAME.fullmatch(target):
            raise Malformed(f"{headers.TARGET} is {target!r:.80}. Give a queue's name, no URL.")
        if routing_key and not GROUP.fullmatch(routing_key):
            raise Malformed(
                f"{headers.ROUTING_KEY} is {routing_key!r:.80}. As a message group it must be "
                "up to 128 ASCII letters, digits and punctuation marks."
            )

    def receive(self) -> list[ReceivedMessage]:
        response = self.sqs.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=self.config.max_number_messages,
            VisibilityTimeout=self.hidden_for,
            WaitTimeSeconds=client.POLL_SECONDS,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=SYSTEM_ATTRIBUTES,
        )
        self._hidden_at = time.monotonic()
        messages = list(map(_to_received, response.get("Messages", ())))
        self._unacknowledged = set(messages)
        return messages

    def keep_alive(self, messages: Sequence[ReceivedMessage]) -> None:
        if messages and time.monotonic() > self._hidden_at + self.hidden_for / 3:
            self._hidden_at = time.monotonic()
            self._hide(messages, self.hidden_for)

    def acknowledge(self, messages: Sequence[ReceivedMessage]) -> None:
        self._unacknowledged.difference_update(messages)
        for failed in self._batch_request(self.sqs.delete_message_batch, messages):
            log.warning("A message was not deleted, and will come again: %s", failed["Code"])

    def dead_letter(self, message: ReceivedMessage, reason: str) -> None:
        try:
            self._send_dead_letter(message, reason)
        except ClientError as error:
            # The message can stay in the input queue: while it is hidden it holds up no other.
            vars(self).pop("_dead_letter_url", None)
            self._unacknowledged.discard(message)
            log.error(
                "%r does not take it, so it will come again: %s", self.config.dead_letters, error
            )
        else:
            self.acknowledge([message])

    def stop_consuming(self) -> list[ReceivedMessage]:
        return []

    def close(self) -> None:
        if self._unacknowledged:
            with suppress(BotoCoreError, ClientError):
                self._hide(self._unacknowledged, 0)

    @cached_property
    def _dead_letter_url(self) -> str:
        name = self.config.dead_letters
        with suppress(self.sqs.exceptions.QueueDoesNotExist):
            return str(self.sqs.get_queue_url(QueueName=name)["QueueUrl"])
        fifo = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        attributes = {"MessageRetentionPeriod": FORTNIGHT, **fifo}
        return str(self.sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"])

    def _send_dead_letter(self, message: ReceivedMessage, reason: str) -> None:
        fifo = publisher.fifo_arguments(
            self.config.dead_letters, message.id, message.properties.get("routing_key")
        )
        send = partial(
            self.sqs.send_message,
            QueueUrl=self._dead_letter_url,
            MessageBody=message.raw["Body"],
            **fifo,
        )
        given = _sendable(message.raw.get("MessageAttributes", {}))
        names = sorted(given.keys() - {ERROR_HEADER}, key=lambda name: name not in message.headers)
        if left_out := names[MAX_ATTRIBUTES - 1 :]:
            reason += f" Its attribute {left_out[0]!r} made way for this one."
        kept = {name: given[name] for name in names[: MAX_ATTRIBUTES - 1]}
        try:
            send(MessageAttributes=kept | {ERROR_HEADER: publisher.string_attribute(reason)})
        except ClientError as error:
            if error.response["Error"].get("Code") != "InvalidParameterValue":
                raise
            # The message has no room for the reason, which is in the log.
            send(MessageAttributes=given)

    def _hide(self, messages: Iterable[ReceivedMessage], seconds: int) -> None:
        request = self.sqs.change_message_visibility_batch
        self._batch_request(request, messages, VisibilityTimeout=seconds)

    def _batch_request(
        self, request: Callable[..., Any], messages: Iterable[ReceivedMessage], **more: Any
    ) -> list[dict[str, Any]]:
        """Make one batch request about the messages, and return the entries that failed."""
        entries = [
            {"Id": str(number), "ReceiptHandle": message.raw["ReceiptHandle"], **more}
            for number, message in enumerate(messages)
        ]
        return list(request(QueueUrl=self.url, Entries=entries).get("Failed", ()))


def _sendable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Remove the empty lists that SQS adds to attributes, and refuses when they are sent back."""
    return {name: {k: v for k, v in each.items() if v} for name, each in attributes.items()}


def _to_received(message: dict[str, Any]) -> ReceivedMessage:
    system, received = message["Attributes"], clock.now()
    if int(system.get("ApproximateReceiveCount", 1)) > 1:
        first = int(system["ApproximateFirstReceiveTimestamp"]) * headers.MILLISECOND
        received = min(received, first)
    return ReceivedMessage(
        raw=message,
        id=message["MessageId"],
        body=message["Body"].encode(),
        received=received,
        headers={
            name: attribute.get("StringValue", attribute.get("BinaryValue"))
            for name, attribute in message.get("MessageAttributes", {}).items()
            if name.startswith(headers.PREFIX)
        },
        properties={"routing_key": system["MessageGroupId"]} if "MessageGroupId" in system else {},
        sent=int(system["SentTimestamp"]),
        maybe_out_of_order=True,  # A standard queue keeps no order, even on a first delivery.
    )
