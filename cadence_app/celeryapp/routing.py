"""Works out where a call's message goes and with which options, as `apply_async` would."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from celery import Celery, Task
from celery._state import get_current_worker_task
from celery.app.routes import MapRoute, Router
from celery.app.trace import task_has_custom
from celery.utils.functional import maybe_list
from celery.utils.quorum_queues import detect_quorum_queues
from kombu import Exchange, Queue, binding
from kombu.common import Broadcast
from kombu.utils import json

from cadence_app.celeryapp.payload import LIFETIME, QUEUE_DEFINITION
from cadence_app.celeryapp.registry import celery_app
from cadence_app.core.conf import conf
from cadence_app.core.validation import MAX_NAME

IN_MESSAGE = (
    *("time_limit", "soft_time_limit", "shadow", "reply_to", "root_id", "parent_id"),
    *("argsrepr", "kwargsrepr", "origin", "group_index", "replaced_task_nesting"),
)
#: The stored option with the priority of the task that armed the call, which any other overrides.
PARENT_PRIORITY = "parent_priority"
MAX_PRIORITY = 255
LINKS = {"link": "callbacks", "link_error": "errbacks"}


class Route(NamedTuple):
    queue: str
    #: Arguments for Celery's `as_task_v2`.
    message: dict[str, Any]
    #: Arguments for Celery's `send_task_message`.
    publish: dict[str, Any]
    headers: dict[str, Any]
    #: The `expires` of the task or its router: a number of seconds, or a time. It stays out of a
    #: call's message, as Celery would discard that before the guard saw it, and then treat its id
    #: as revoked for hours.
    expires: Any = None

    @property
    def destination(self) -> tuple[str, str, str]:
        """Return the queue, exchange and routing key, which a broker may refuse.

        The queue alone is not enough, because a signature can name its own exchange or routing key.
        """
        return self.queue, str(self.publish.get("exchange")), str(self.publish.get("routing_key"))


def driver(app: Celery) -> str:
    """Return the kind of broker: "redis", "amqp", "sqs" and so on."""
    return _driver(app, str(app.conf.broker_write_url), app.conf.broker_transport)


@lru_cache(maxsize=8)
def _driver(app: Celery, *settings: Any) -> str:
    return str(app.connection_for_write().get_transport_cls().driver_type)


def own_queue() -> Queue:
    """Return Cadence's own queue.

    Every worker consumes it, so that a sweep never waits in a backlog.
    """
    app = celery_app()
    queues, name = app.amqp.queues, conf().queue or f"{app.conf.task_default_queue}.cadence"
    if not conf().queue and "predefined_queues" in app.conf.broker_transport_options:
        # Spell the name as SQS does, because kombu does not always translate it to find the queue's
        # credentials.
        name = name.replace(".", "-")
    if name in queues:
        return queues[name]
    queue = queues.new_missing(name)
    if not (conf().queue or queue.queue_arguments) and detect_quorum_queues(app, "amqp")[0]:
        # A classic queue would stop every worker while its node is down. One may exist under the
        # plain name, and RabbitMQ refuses to declare that as another type.
        name = f"{name}.quorum"
        if name in queues:
            return queues[name]
        quorum = {"x-queue-type": "quorum"}
        queue = Queue(name, Exchange(name, "topic"), name, queue_arguments=quorum)
    return queues.add(queue)


def own_route() -> Route:
    queue = own_queue()
    return Route(queue.name, {"ignore_result": True}, {"queue": queue}, {})


def queue_route(name: str, priority: int | None) -> Route:
    """Return the route of one of Cadence's own messages to a queue of the project's."""
    publish = {"queue": celery_app().amqp.queues[name], "priority": priority}
    return Route(name, {"ignore_result": True}, publish, {})


def is_to_plain_queue(route: Route) -> bool:
    """Return whether `queue_route` leads to the same workers as this route does."""
    queue = route.publish.get("queue")
    if queue is None or isinstance(queue, Broadcast):
        return False
    known = celery_app().amqp.queues.get(queue.name)
    if known is None or known != queue:
        return False
    exchange = route.publish.get("exchange", queue.exchange)
    return bool(
        getattr(exchange, "name", exchange) == getattr(queue.exchange, "name", None)
        and route.publish.get("routing_key", queue.routing_key) == queue.routing_key
    )


def rank(priority: int) -> int:
    """Return a priority's place in the broker's order, or the priority that has such a place.

    On Redis the lowest number goes first, and elsewhere the highest.
    """
    return priority if driver(celery_app()) == "redis" else MAX_PRIORITY - priority


def fixed_route(name: str, task: Task | None, options: str | None) -> Route | None:
    """Return the route of all calls with this task and options, or None if arguments affect it."""
    return _fixed_route(celery_app().amqp.router, name, task, options)


@lru_cache(maxsize=1024)
def _fixed_route(router: Router, name: str, task: Task | None, options: str | None) -> Route | None:
    return route(name, task, options, (), {}) if is_fixed(task) else None


def is_fixed(task: Task | None) -> bool:
    if task is None or task_has_custom(task, "shadow_name"):
        return False
    return all(isinstance(each, MapRoute) for each in celery_app().amqp.router.routes)


def route(
    name: str,
    task: Task | None,
    options: str | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    queue: str | None = None,
) -> Route:
    """Return the route of one call.

    If this process does not know the task, `queue` stands in for the options that it may declare.
    """
    app, given = celery_app(), json.loads(options) if options else {}
    parent_priority, definition = given.pop(PARENT_PRIORITY, None), given.pop(QUEUE_DEFINITION, {})
    given.pop(LIFETIME, None)
    # A `retry()` may since have named another queue.
    if definition and definition["name"] == given.get("queue"):
        given["queue"] = _queue(definition)
    if task is None:
        merged = ({"queue": queue} if queue else {}) | given
    else:
        shadow = given.get("shadow") or task.shadow_name(args, kwargs, given)
        merged = {**task._get_exec_options(), "ignore_result": task.ignore_result, **given}
        merged["shadow"] = shadow
    merged.pop("add_to_parent", None)
    routed = app.amqp.router.route(merged, merged.pop("route_name", name), args, kwargs, task)
    routed.setdefault("priority", parent_priority)
    stamps = routed.pop("stamped_headers", None)
    message = {stamp: routed.pop(stamp, None) for stamp in stamps or ()}
    routed = {key: value for key, value in routed.items() if value is not None}
    message |= {key: routed.pop(key) for key in IN_MESSAGE if key in routed}
    message |= {field: maybe_list(routed.pop(key)) for key, field in LINKS.items() if key in routed}
    message |= {
        # None leaves it to the task, where False would override one that this process lacks.
        "ignore_result": routed.pop("ignore_result", None),
        "stamped_headers": stamps,
        "create_sent_event": app.conf.task_send_sent_event,
    }
    where = routed["queue"].name if "queue" in routed else str(routed.get("routing_key", ""))
    if len(where) > MAX_NAME:
        raise ValueError(f"the name of its queue has {len(where)} characters, over {MAX_NAME}")
    headers, expires = routed.pop("headers", {}), routed.pop("expires", None)
    return Route(where, message, routed, headers, expires)


def _queue(definition: dict[str, Any]) -> Queue:
    """Undo `Queue.as_dict`. kombu's `from_dict` reads another format."""

    def with_exchange(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"exchange": fields["exchange"] and Exchange(**fields["exchange"])}

    bindings = [binding(**with_exchange(each)) for each in definition["bindings"] or ()]
    return Queue(**with_exchange(definition) | {"bindings": bindings})


def inherited(options: Mapping[str, Any], *, ids: bool) -> dict[str, Any]:
    """Return the options that a message takes from the task that is running, if one is."""
    parent = get_current_worker_task()
    if parent is None:
        return {}
    request, found = parent.request, {}
    if ids:
        found["root_id"] = options.get("root_id") or request.root_id or request.id
        found["parent_id"] = options.get("parent_id") or request.id
    if celery_app().conf.task_inherit_parent_priority:
        found[PARENT_PRIORITY] = (request.delivery_info or {}).get("priority")
    return found
