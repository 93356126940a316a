"""A Celery message that is ready to be published."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cadence_app.celeryapp.routing import Route


class TaskMessage(NamedTuple):
    #: The name of the task.
    name: str
    #: What Celery's `as_task_v2` returned: the headers, properties and body.
    content: Any
    route: Route
    #: The calls that this message may start. A sweep or a forwarded remote call has none.
    call_ids: Sequence[str]


#: Messages that the broker did not take, each with the reason.
type Rejected = list[tuple[TaskMessage, Exception]]


class BrokerDown(Exception):
    """The broker cannot be reached. Any of the messages may or may not have arrived."""
