"""delayd's settings, and a few more, from its file and its environment variables."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from cadence_app.calls.draft import MAX_ATTEMPTS
from cadence_app.gateway.amqp import address
from cadence_app.gateway.amqp.address import Address
from cadence_app.gateway.errors import Misconfigured
from cadence_app.gateway.file import File


@dataclass(frozen=True, kw_only=True)
class Config:
    broker: str = "amqp"
    address: Address | None = None
    qos: int = 10
    exchange: str = "delayd"
    kind: str = "topic"
    exchange_durable: bool = True
    exchange_auto_delete: bool = False
    internal: bool = False
    queue: str = "delayd"
    bind: tuple[str, ...] = ("delayd",)
    queue_durable: bool = True
    queue_auto_delete: bool = False
    exclusive: bool = False
    region: str | None = None
    sqs_queue: str = "delayd"
    max_number_messages: int = 10
    visibility_timeout: int = 30
    allow: tuple[str, ...] = ()
    unreserved: tuple[str, ...] = ()
    dead_letter_queue: str | None = None
    attempts: int = 12
    backoff: int = 2
    #: The keys in the file that have no effect.
    ignored: tuple[str, ...] = ()

    @property
    def input(self) -> str:
        return self.sqs_queue if self.broker == "sqs" else self.queue

    @property
    def dead_letters(self) -> str:
        stem = self.input.removesuffix(".fifo")
        return self.dead_letter_queue or f"{stem}-dead{self.input[len(stem) :]}"


def _name(value: Any) -> str:
    if isinstance(value, str) and value.isprintable() and 0 < len(value.encode()) <= 250:
        return value
    raise ValueError(
        f"is {value!r:.80}. Give a printable name in quotes, and save the file as UTF-8."
    )


def _kind(value: Any) -> str:
    kind = _name(value).strip().lower()
    if kind in ("topic", "direct", "fanout", "headers") or kind.startswith("x-"):
        return kind
    raise ValueError(f'is {value!r:.80}. Give "topic", "direct", "fanout" or "headers".')


def _names(value: Any) -> tuple[str, ...]:
    return tuple(map(_name, value if isinstance(value, list) else [value]))


def _some_names(value: Any) -> tuple[str, ...]:
    if any("," in name for name in _names(value)):
        raise ValueError('has a comma within a name. Write a list, as ["mail", "orders-*"].')
    if names := _names(value):
        return names
    raise ValueError("is empty, so every message would be refused. Add a name, or remove it.")


def _flag(value: Any) -> bool:
    if (word := str(value).lower()) in ("true", "false"):
        return word == "true"
    raise ValueError(f"is {value!r:.80}. Give true or false.")


def _number(least: int, most: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        with suppress(ValueError):
            if least <= (number := int(str(value).removesuffix(".0"))) <= most:
                return number
        raise ValueError(f"is {value!r:.80}. Give a whole number from {least} to {most}.")

    return read


#: For each key in the file, its field and how to read it.
KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "amqp.url": ("address", address.parse),
    "amqp.qos": ("qos", _number(0, 65_535)),
    "amqp.exchange.name": ("exchange", _name),
    "amqp.exchange.kind": ("kind", _kind),
    "amqp.exchange.durable": ("exchange_durable", _flag),
    "amqp.exchange.auto_delete": ("exchange_auto_delete", _flag),
    "amqp.exchange.internal": ("internal", _flag),
    "amqp.queue.name": ("queue", _name),
    "amqp.queue.bind": ("bind", _names),
    "amqp.queue.durable": ("queue_durable", _flag),
    "amqp.queue.auto_delete": ("queue_auto_delete", _flag),
    "amqp.queue.exclusive": ("exclusive", _flag),
    "sqs.region": ("region", _name),
    "sqs.queue": ("sqs_queue", _name),
    "sqs.max_number_messages": ("max_number_messages", _number(1, 10)),
    "sqs.visibility_timeout": ("visibility_timeout", _number(0, 43_200)),
    "gateway.allow": ("allow", _some_names),
    "gateway.unreserved": ("unreserved", _names),
    "gateway.dead_letter_queue": ("dead_letter_queue", _name),
    "gateway.attempts": ("attempts", _number(1, MAX_ATTEMPTS)),
    "gateway.backoff": ("backoff", _number(0, 86_400)),
}
#: delayd's cluster and storage, and switches that a consumer with confirms has no use for.
UNUSED = {
    *("raft", "consul", "data_dir", "log_dir", "tick_duration", "bootstrap_expect", "use_consul"),
    *("auto_ack", "no_local", "no_wait", "nowait"),
}
#: Blank in a file that is only for the other broker, or whose environment gives them.
MAY_BE_BLANK = ("amqp.url", "sqs.region", "sqs.queue")


def load(path: Path | None, broker: str = "amqp") -> Config:
    """Raises `Misconfigured`."""
    overrides: dict[str, Any] = {"broker": broker}
    for variable, key in [
        ("AMQP_URL", "amqp.url"),
        ("SQS_QUEUE_NAME", "sqs.queue"),
        ("DELAYD_SQS_QUEUE_NAME", "sqs.queue"),
    ]:
        if key.startswith(broker) and (value := os.environ.get(variable, "").strip()):
            name, read = KEYS[key]
            try:
                overrides[name] = read(value)
            except ValueError as error:
                raise Misconfigured(f"{variable} {error}") from None
    fields = _read(File(path), but=set(overrides)) if path else {}
    fields.setdefault("bind", (fields.get("exchange", Config.exchange),))
    config = Config(**fields, **overrides)
    if config.dead_letters == config.input:
        raise Misconfigured("gateway.dead_letter_queue is the input queue. Give another name.")
    if broker == "amqp" and config.address is None:
        config = replace(config, address=next(address.of_celery(), None))
        if config.address is None:
            raise Misconfigured("There is no broker. Set AMQP_URL, or give -c a file with its url.")
    return config


def _read(file: File, but: set[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"ignored": ()}
    for key, value in file.values.items():
        if key in KEYS:
            name, read = KEYS[key]
            if name not in but and not (value == "" and key in MAY_BE_BLANK):
                try:
                    fields[name] = read(value)
                except ValueError as error:
                    raise file.mistake(key, str(error)) from None
        elif UNUSED.isdisjoint(key.split(".")) and (meant := _meant(key)):
            raise file.mistake(key, f"is not a setting. {meant}")
        elif value is not False:
            fields["ignored"] += (key,)
    return fields


def _meant(key: str) -> str | None:
    """Ignoring a misspelt or misplaced `url` or `allow` would do harm."""
    leaf = key.rpartition(".")[2]
    likely = get_close_matches(key, KEYS, n=1, cutoff=0.85) or get_close_matches(
        key, [known for known in KEYS if known.endswith(f".{leaf}")], n=1, cutoff=0
    )
    for table, _, name in (each.rpartition(".") for each in likely):
        return f"Did you mean {name}, under [{table}]?"
    if key in ("amqp", "amqp.exchange", "amqp.queue", "sqs", "gateway"):
        return f"Write [{key}] on a line of its own, and its keys below."
    if key.startswith("gateway."):
        return f"Use one of {', '.join(known for known in KEYS if known.startswith('gateway.'))}."
    return None
