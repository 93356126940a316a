"""Reads delayd's settings, and a few more, from its file and its environment variables."""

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
from cadence_app.gateway.toml_file import TomlFile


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
    #: Whether Celery uses the same virtual host or account. With None, its settings decide.
    shared: bool | None = None
    dead_letter_queue: str | None = None
    attempts: int = 12
    backoff: int = 2
    #: The keys in the file, and the variables, that have no effect.
    ignored: tuple[str, ...] = ()

    @property
    def input_queue(self) -> str:
        return self.sqs_queue if self.broker == "sqs" else self.queue

    @property
    def dead_letters(self) -> str:
        stem = self.input_queue.removesuffix(".fifo")
        return self.dead_letter_queue or f"{stem}-dead{self.input_queue[len(stem) :]}"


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


def _allow_list(value: Any) -> tuple[str, ...]:
    if any("," in name for name in _names(value)):
        raise ValueError('has a comma within a name. Write a list, as ["mail", "orders-*"].')
    if names := _names(value):
        return names
    raise ValueError("is empty, so every message would be refused. Add a name, or remove it.")


def _flag(value: Any) -> bool:
    if (word := str(value).lower()) in ("true", "false"):
        return word == "true"
    raise ValueError(f"is {value!r:.80}. Give true or false.")


def _number(minimum: int, maximum: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        with suppress(ValueError):
            if minimum <= (number := int(str(value).removesuffix(".0"))) <= maximum:
                return number
        raise ValueError(f"is {value!r:.80}. Give a whole number from {minimum} to {maximum}.")

    return read


#: Maps each key in the file to its field of `Config`, and to the function that validates it.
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
    "gateway.allow": ("allow", _allow_list),
    "gateway.unreserved": ("unreserved", _names),
    "gateway.shared": ("shared", _flag),
    "gateway.dead_letter_queue": ("dead_letter_queue", _name),
    "gateway.attempts": ("attempts", _number(1, MAX_ATTEMPTS)),
    "gateway.backoff": ("backoff", _number(0, 86_400)),
}
#: These keys are ignored. They set up delayd's cluster and storage, or could lose messages.
UNUSED = {
    *("raft", "consul", "data_dir", "log_dir", "tick_duration", "bootstrap_expect", "use_consul"),
    *("auto_ack", "no_local", "no_wait", "nowait"),
}
#: These keys may be blank, as in a file for the other broker, or if the environment gives them.
MAY_BE_BLANK = ("amqp.url", "sqs.region", "sqs.queue")
#: For each broker, the key that the environment overrides, and its variables in order of rank.
ENVIRONMENT = {
    "amqp": ("amqp.url", address.VARIABLES),
    "sqs": ("sqs.queue", ("DELAYD_SQS_QUEUE_NAME",)),
}


def load(path: Path | None, broker: str = "amqp") -> Config:
    """Return the settings, with the environment overriding the file. Raise `Misconfigured`."""
    toml, overrides = TomlFile(path) if path else None, _from_environment(broker)
    fields = _read(toml, overridden=set(overrides)) if toml else {}
    if toml and "address" in overrides and not _variable("DELAYD_AMQP_URL"):
        _require_same_broker(toml, overrides["address"])
    if broker == "sqs" and _variable("SQS_QUEUE_NAME") and "sqs_queue" not in fields | overrides:
        fields["ignored"] = (*fields.get("ignored", ()), "SQS_QUEUE_NAME")
    fields.setdefault("bind", (fields.get("exchange", Config.exchange),))
    config = Config(broker=broker, **fields, **overrides)
    if config.dead_letters == config.input_queue:
        raise Misconfigured("gateway.dead_letter_queue is the input queue. Give another name.")
    if broker == "amqp" and config.address is None:
        config = replace(config, address=next(address.celery_addresses(), None))
        if config.address is None:
            raise Misconfigured("There is no broker. Set AMQP_URL, or give -c a file with its url.")
    return config


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _from_environment(broker: str) -> dict[str, Any]:
    key, variables = ENVIRONMENT[broker]
    name, read = KEYS[key]
    for variable in filter(_variable, variables):
        try:
            return {name: read(_variable(variable))}
        except ValueError as error:
            raise Misconfigured(f"{variable} {error}") from None
    return {}


def _require_same_broker(file: TomlFile, given: Address) -> None:
    """AMQP_URL may be the application's own, so it can give the login but not another broker."""
    try:
        written = address.parse(file.values.get("amqp.url"))
    except ValueError:
        return
    if str(written) != str(given):
        raise file.error_at(
            "amqp.url",
            f"is {written}, but AMQP_URL is {given}. Remove the line to use AMQP_URL, "
            "or set DELAYD_AMQP_URL to the one that the gateway should use.",
        )


def _read(file: TomlFile, overridden: set[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"ignored": ()}
    for key, value in file.values.items():
        if key in KEYS:
            name, read = KEYS[key]
            if name not in overridden and not (value == "" and key in MAY_BE_BLANK):
                try:
                    fields[name] = read(value)
                except ValueError as error:
                    raise file.error_at(key, str(error)) from None
        elif UNUSED.isdisjoint(key.split(".")) and (advice := _suggestion(key)):
            raise file.error_at(key, f"is not a setting. {advice}")
        elif value is not False:
            fields["ignored"] += (key,)
    return fields


def _suggestion(key: str) -> str | None:
    """Return advice if the key looks like a slip. To ignore a misspelt `allow` would do harm."""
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
