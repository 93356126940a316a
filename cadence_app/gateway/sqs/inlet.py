"""Polls the input queue."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

from cadence_app.core import clock
from cadence_app.gateway import directives
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed, Misconfigured
from cadence_app.gateway.inlet import REASON, Arrival, Inlet
from cadence_app.gateway.sqs import client, outlet

log = logging.getLogger("cadence_app.gateway")

QUEUE_NAME = re.compile(r"[A-Za-z0-9_-]{1,80}|[A-Za-z0-9_-]{1,75}\.fifo")
GROUP = re.compile(r"[!-~]{1,128}")
MOST_ATTRIBUTES = 10
#: Under a shorter visibility timeout there would be no time to extend it.
LEAST_SECONDS = 2
FORTNIGHT = str(14 * 86_400)


def check_region(config: Config) -> None:
    try:
        client.client(config.region)
    except (NoRegionError, ValueError) as error:
        raise Misconfigured(
            f"{error} Give region under [sqs], or set AWS_DEFAULT_REGION."
        ) from None


class SqsInlet(Inlet):
    def __init__(self, config: Config) -> None:
        self.config, self.queue = config, config.sqs_queue
        self.sqs = client.client(config.region)
        self.hidden_for = max(config.visibility_timeout, LEAST_SECONDS)
        self._unsettled: set[Arrival] = set()
        self._hidden_at = 0.0

    def open(self) -> None:
        try:
            self.url = self.sqs.get_queue_url(QueueName=self.queue)["QueueUrl"]
        except self.sqs.exceptions.QueueDoesNotExist:
            raise Misconfigured(f"There is no queue {self.queue!r}. Create it.") from None
        self.broker = client.name_of(self.sqs, self.url)

    def check(self, target: str, routing_key: str | None) -> None:
        if not QUEUE_NAME.fullmatch(target):
            raise Malformed(f"{directives.TARGET} is {target!r:.80}. Give a queue's name, no URL.")
        if routing_key and not GROUP.fullmatch(routing_key):
            raise Malformed(
                f"{directives.ROUTING_KEY} is {routing_key!r:.80}. As a message group it must be "
                "up to 128 ASCII letters, digits and punctuation marks."
            )

    def receive(self) -> list[Arrival]:
        answer = self.sqs.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=self.config.max_number_messages,
            VisibilityTimeout=self.hidden_for,
            WaitTimeSeconds=client.POLL_SECONDS,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["SentTimestamp", "MessageGroupId"],
        )
        self._hidden_at = time.monotonic()
        arrivals = list(map(_arrival, answer.get("Messages", ())))
        self._unsettled = set(arrivals)
        return arrivals

    def hold(self, arrivals: Sequence[Arrival]) -> None:
        if time.monotonic() > self._hidden_at + self.hidden_for / 3:
            self._hidden_at = time.monotonic()
            self._hide(arrivals, self.hidden_for)

    def acknowledge(self, arrivals: Sequence[Arrival]) -> None:
        self._unsettled.difference_update(arrivals)
        for failed in self._for_each(self.sqs.delete_message_batch, arrivals):
            log.warning("A message was not deleted, and will come again: %s", failed["Code"])

    def bury(self, arrival: Arrival, reason: str) -> None:
        try:
            self._send_dead_letter(arrival, reason)
        except ClientError as error:
            # Unlike on AMQP, it holds up nothing while it is hidden.
            vars(self).pop("_dead_letters", None)
            self._unsettled.discard(arrival)
            log.error(
                "%r does not take it, so it will come again: %s", self.config.dead_letters, error
            )
        else:
            self.acknowledge([arrival])

    def last(self) -> list[Arrival]:
        return []

    def close(self) -> None:
        if self._unsettled:
            with suppress(BotoCoreError, ClientError):
                self._hide(self._unsettled, 0)

    @cached_property
    def _dead_letters(self) -> str:
        name = self.config.dead_letters
        with suppress(self.sqs.exceptions.QueueDoesNotExist):
            return str(self.sqs.get_queue_url(QueueName=name)["QueueUrl"])
        fifo = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        attributes = {"MessageRetentionPeriod": FORTNIGHT, **fifo}
        return str(self.sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"])

    def _send_dead_letter(self, arrival: Arrival, reason: str) -> None:
        fifo = outlet.for_fifo(
            self.config.dead_letters, arrival.id, arrival.kept.get("routing_key")
        )
        send = partial(
            self.sqs.send_message,
            QueueUrl=self._dead_letters,
            MessageBody=arrival.raw["Body"],
            **fifo,
        )
        given = _sendable(arrival.raw.get("MessageAttributes", {}))
        names = sorted(given.keys() - {REASON}, key=lambda name: name not in arrival.directives)
        if left_out := names[MOST_ATTRIBUTES - 1 :]:
            reason += f" Its attribute {left_out[0]!r} made way for this one."
        kept = {name: given[name] for name in names[: MOST_ATTRIBUTES - 1]}
        try:
            send(MessageAttributes=kept | {REASON: outlet.text(reason)})
        except ClientError as error:
            if error.response["Error"].get("Code") != "InvalidParameterValue":
                raise
            send(MessageAttributes=given)  # It has no room for the reason, which is in the log.

    def _hide(self, arrivals: Iterable[Arrival], seconds: int) -> None:
        request = self.sqs.change_message_visibility_batch
        self._for_each(request, arrivals, VisibilityTimeout=seconds)

    def _for_each(
        self, request: Callable[..., Any], arrivals: Iterable[Arrival], **more: Any
    ) -> list[dict[str, Any]]:
        """Returns the failures."""
        entries = [
            {"Id": str(number), "ReceiptHandle": arrival.raw["ReceiptHandle"], **more}
            for number, arrival in enumerate(arrivals)
        ]
        return list(request(QueueUrl=self.url, Entries=entries).get("Failed", ()))


def _sendable(attributes: dict[str, Any]) -> dict[str, Any]:
    """SQS adds empty lists to what it delivers, and refuses them in what it is sent."""
    return {name: {k: v for k, v in each.items() if v} for name, each in attributes.items()}


def _arrival(message: dict[str, Any]) -> Arrival:
    system = message["Attributes"]
    return Arrival(
        raw=message,
        id=message["MessageId"],
        body=message["Body"].encode(),
        received=clock.now(),
        directives={
            name: attribute.get("StringValue", attribute.get("BinaryValue"))
            for name, attribute in message.get("MessageAttributes", {}).items()
            if name.startswith(directives.PREFIX)
        },
        kept={"routing_key": system["MessageGroupId"]} if "MessageGroupId" in system else {},
        sent=int(system["SentTimestamp"]),
        overtakable=True,  # A standard queue keeps no order, even the first time.
    )
