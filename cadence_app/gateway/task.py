"""The batched task with which a worker sends the gateway's messages on."""

from collections import defaultdict
from typing import Any

from celery import Task, shared_task

from cadence_app.celeryapp import routing
from cadence_app.celeryapp.registry import OWN_TASK_OPTIONS
from cadence_app.gateway.stored_message import Rejected, StoredMessage
from cadence_app.worker.batch import BatchedCall

# Every process imports this module, and only a project on SQS has boto3.
lazy from cadence_app.gateway.amqp.publisher import send as send_to_amqp
lazy from cadence_app.gateway.sqs.publisher import send as send_to_sqs


class OnOwnQueue(Task):
    def _get_exec_options(self) -> dict[str, Any]:
        """Route to the queue that every worker consumes. Celery deprecates a `queue` attribute."""
        return {**super()._get_exec_options(), "queue": routing.own_queue()}


@shared_task(
    name="cadence_app.gateway",
    base=OnOwnQueue,
    batch_size=1000,
    unchained=True,
    carries_context=False,
    **OWN_TASK_OPTIONS,
)
def forward(calls: list[BatchedCall]) -> None:
    """Fail calls one by one and never raise, which would send the whole batch again."""
    by_broker: dict[str, dict[BatchedCall, StoredMessage]] = defaultdict(dict)
    for call in calls:
        try:
            message = StoredMessage.from_kwargs(call.kwargs)
        except (KeyError, TypeError, ValueError) as error:
            call.fail(error)
        else:
            by_broker[message.broker][call] = message
    for broker, messages in by_broker.items():
        # Two messages are equal if SQS delivered one twice, so they are matched by identity.
        call_of = {id(each): call for call, each in messages.items()}
        for refused, reason in _send(broker, list(messages.values())):
            call_of[id(refused)].fail(reason)


def _send(broker: str, messages: list[StoredMessage]) -> Rejected:
    try:
        send = send_to_sqs if broker.startswith("sqs:") else send_to_amqp
        return send(broker, messages)
    except Exception as error:
        return [(each, error) for each in messages]
