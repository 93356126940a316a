"""Decides which targets a client may name. Whoever reaches Celery's queues can run any task."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from typing import Any

from celery import Celery
from celery.app.routes import MapRoute
lazy from kombu.transport.SQS import Channel

from cadence_app.celeryapp import registry, routing
from cadence_app.gateway.config import Config
from cadence_app.gateway.errors import Malformed

#: These match remote control, a worker's direct queue, and native delayed delivery.
CELERY_PATTERNS = ("*[.-]pidbox", "*[.-]dq2", "*celery_delayed_*")


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


class TargetPolicy:
    """Celery's names are refused on any broker, as two addresses may lead to the same one."""

    def __init__(self, config: Config) -> None:
        self.config, app = config, registry.celery_app()
        self.celery_names = set(_celery_names(app))
        if config.broker == "sqs":
            self.celery_names |= set(_on_sqs(self.celery_names, app.conf.broker_transport_options))
            self.own_names = {config.sqs_queue, config.dead_letters}
        else:
            self.own_names = {config.exchange, config.queue, *config.bind, config.dead_letters}
        self.celery_pattern = _any_of([*CELERY_PATTERNS, f"{app.conf.event_queue_prefix}[.-]*"])
        self.allowed = _any_of(config.allow) if config.allow else None

    def check(self, target: str) -> None:
        if reason := self._why_refused(target):
            raise Malformed(f"delayd-target is {target!r:.80}, which {reason}.")

    def belongs_to_celery(self, name: str) -> bool:
        return name in self.celery_names or bool(self.celery_pattern.match(name))

    def _why_refused(self, target: str) -> str | None:
        # RabbitMQ removes line ends from some names, and its tools write "" as amq.default.
        if target.strip().lower() in ("", "amq.default"):
            return "is the default exchange, or no name at all"
        if not target.isprintable():
            return "has characters that are not printable"
        if target not in self.config.unreserved:
            if self.belongs_to_celery(target):
                return "is one of Celery's own exchanges and queues"
            if target in self.own_names:
                return "is the gateway's own input or dead-letter queue"
            if target.startswith("amq.rabbitmq."):
                return "is RabbitMQ's own"
        if self.allowed and not self.allowed.match(target):
            return "is not in the gateway's allow list"
        return None


def _celery_names(app: Celery) -> Iterator[str]:
    registry.import_tasks(app)
    settings = app.conf
    named: list[Any] = [
        *(settings.task_default_queue, settings.task_default_exchange, routing.own_queue()),
        *(settings.event_exchange, settings.result_exchange, *app.amqp.queues.values()),
    ]
    routes: list[Any] = [task._get_exec_options() for task in app.tasks.values()]
    routes += [entry.get("options", {}) for entry in settings.beat_schedule.values()]
    for router in app.amqp.router.routes:
        if isinstance(router, MapRoute):
            routes += [*router.map.values(), *router.patterns.values()]
    for route in routes:
        named += (
            [route.get("queue"), route.get("exchange")] if isinstance(route, Mapping) else [route]
        )
    for each in filter(None, named):
        yield from _names(each)


def _names(entity: Any) -> Iterator[str]:
    """Yield the name of a string, exchange or queue, and of every exchange that feeds a queue."""
    yield str(getattr(entity, "name", entity))
    for bound in (entity, *getattr(entity, "bindings", ())):
        if (exchange := getattr(bound, "exchange", None)) is not None:
            yield exchange.name


def sqs_name(name: str, options: Mapping[str, Any]) -> str:
    return str(Channel.entity_name(None, options.get("queue_name_prefix", "") + name))


def _on_sqs(names: set[str], options: Mapping[str, Any]) -> Iterator[str]:
    """Yield the names as kombu spells them on SQS, and those of the predefined queues."""
    for name in names:
        yield sqs_name(name, options)
    for queue in options.get("predefined_queues", {}).values():
        yield queue["url"].rpartition("/")[2]
