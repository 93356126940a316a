"""Encodes arguments and options, so that a task gets what `task.delay()` would give it."""

from collections.abc import Callable, Mapping, Sequence
from json import JSONDecoder
from json.encoder import c_make_encoder, encode_basestring_ascii  # type: ignore[attr-defined]
from typing import Any

from celery import Task
from kombu import Exchange, Queue, serialization
from kombu.serialization import registry
from kombu.utils import json

from cadence_app.celeryapp.registry import celery_app
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall

MAX_DEPTH = 64
MAX_OPTIONS = 16_384

SCALARS = frozenset({int, str, float, bool, type(None)})
TIMING = ("eta", "countdown", "expires")
IDENTITY = ("task_id", "retries", "chord", "chain", "group_id")
#: Options for which None is a value, which sets aside the task's own.
CLEARABLE = {
    *("queue", "exchange", "routing_key", "priority"),
    *("time_limit", "soft_time_limit", "compression"),
}
#: The stored option that describes a queue which the signature gave as a `Queue`.
QUEUE_DEFINITION = "queue_definition"
#: The stored option with the microseconds of Celery's `expires`, which bound the call's retries.
LIFETIME = "lifetime"
#: Serializers that carry any scalar unchanged.
KEEP_SCALARS = ("json", "pickle", "yaml")
_SECONDS = (lambda value: type(value) in (int, float) and value >= 0, "a number of seconds")
#: Checks for the options that would otherwise fail only when the call is due.
RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "priority": (lambda value: isinstance(value, int) and 0 <= value <= 255, "0 to 255"),
    "time_limit": _SECONDS,
    "soft_time_limit": _SECONDS,
    "headers": (lambda value: isinstance(value, dict), "a dict"),
    "queue": (lambda value: isinstance(value, str) and value.isprintable(), "a queue's name"),
    "serializer": (
        lambda value: str(value) in registry.name_to_type,
        'a known one, such as "json"',
    ),
}

# `JSONEncoder.encode` would build this for every call. `_check_size` catches cycles beforehand.
_chunks = c_make_encoder(
    None, json.JSONEncoder().default, encode_basestring_ascii, None, ":", ",", False, False, True
)


#: Decodes a payload to `[args, kwargs]`. kombu's `loads` would build a decoder for every call.
decode: Callable[[Any], Any] = JSONDecoder(object_hook=json.object_hook).decode


def _dumps(value: Any) -> str:
    return "".join(_chunks(value, 0))


def encoder(
    task: Task | None, serializer: str | None = None
) -> Callable[[Sequence[Any], Mapping[str, Any]], str]:
    """Return a function that encodes args and kwargs. `serializer` overrides the task's."""
    dump_models = getattr(task, "_dump_pydantic_arguments", None)
    serializer = _serializer(task, serializer)
    keeps_scalars = serializer in KEEP_SCALARS
    limit = conf().max_payload

    def encode(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        if kwargs and not all(isinstance(name, str) for name in kwargs):
            raise InvalidCall("The names of keyword arguments must be strings.")
        if dump_models:
            args, kwargs = dump_models(args, kwargs)
        values = [*args, *kwargs.values()] if kwargs else args
        flat, size = keeps_scalars, 0
        for value in values:
            if type(value) is str:
                size += len(value)
            elif type(value) not in SCALARS:
                flat = False
        if size > limit or not flat:
            _check_size(values, limit, "The arguments")
        try:
            text = "".join(_chunks((args, kwargs), 0))
            if '"__type__"' in text or not (flat or serializer == "json"):
                _check_round_trip([list(args), dict(kwargs)], serializer, text)
        except Exception as error:
            raise InvalidCall(
                f"{_name_bad_argument(args, kwargs, serializer)} cannot be stored: {error}. "
                "Pass an id, as str(pk) on MongoDB, or another value that Celery's JSON can hold."
            ) from error
        if len(text) > limit:
            raise _too_large("The arguments", limit)
        return text

    return encode


def _serializer(task: Task | None, given: str | None) -> str:
    """Return the serializer that shapes the arguments. Message signing wraps another one."""
    name = given or (task.serializer if task else celery_app().conf.task_serializer)
    if name != "auth":
        return str(name)
    codec = registry._encoders.get(name)
    signer = getattr(codec and codec.encoder, "__self__", None)
    return str(getattr(signer, "_serializer", "json"))


def check_links(task: Task | None, options: Mapping[str, Any]) -> None:
    """Refuse links that the task's serializer could not send when the call is due."""
    serializer = _serializer(task, options.get("serializer"))
    try:
        links = decode(_dumps([options.get("link"), options.get("link_error")]))
        serialization.dumps(links, serializer)
    except Exception as error:
        raise InvalidCall(
            f"The signature's link or link_error cannot be sent as {serializer}: {error}. "
            "Give it plainer arguments."
        ) from error


def encode_options(options: Mapping[str, Any]) -> str | None:
    given = {k: v for k, v in options.items() if v is not None or k in CLEARABLE}
    if isinstance(queue := given.get("queue"), Queue):
        given[QUEUE_DEFINITION] = queue.as_dict(recurse=True)
    for key in given:
        if key in TIMING:
            raise InvalidCall(
                f"The signature sets {key}. Remove it, and pass after, at or expires to Cadence."
            )
        if key in IDENTITY:
            raise InvalidCall(
                f"The signature sets {key}. Cadence needs a plain signature that is not frozen."
            )
        if isinstance(given[key], Queue | Exchange):
            given[key] = given[key].name
        if key in RULES and given[key] is not None and not RULES[key][0](given[key]):
            raise InvalidCall(f"The signature's {key} is {given[key]!r:.80}. Give {RULES[key][1]}.")
    return _encode_limited(given, "The signature's options") if given else None


def encode_context(values: Mapping[str, Any]) -> str:
    return _encode_limited(
        values, f"The values that CADENCE['CONTEXT'] captured ({', '.join(values)})"
    )


def _encode_limited(values: Mapping[str, Any], what: str) -> str:
    _check_size(list(values.values()), MAX_OPTIONS, what)
    try:
        decode(text := _dumps(values))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidCall(f"{what} cannot be stored: {error}.") from error
    if len(text) > MAX_OPTIONS:
        raise _too_large(what, MAX_OPTIONS)
    return text


def _too_large(what: str, limit: int) -> InvalidCall:
    return InvalidCall(f"{what} take more than {limit:,} bytes. Store the data and pass its id.")


def _check_size(level: Sequence[Any], limit: int, what: str) -> None:
    """Refuse a value that is too deep or too large, before it is encoded.

    A small object that refers to the same parts many times can expand to a huge text.
    """
    size = 0
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, str | bytes):
                size += len(value)
            elif isinstance(value, list | tuple | dict):
                size += len(value)
                if size <= limit:
                    below += [*value, *value.values()] if isinstance(value, dict) else value
            if size > limit:
                raise _too_large(what, limit)
        if not below:
            return
        level = below
    raise InvalidCall(f"{what} are nested more than {MAX_DEPTH} deep, or contain themselves.")


def _check_round_trip(value: Any, serializer: str, text: str) -> None:
    # Decoding can fail: Celery reads any dict of `__type__` and `__value__` as a typed value.
    decoded = decode(text)
    if serializer == "json":
        return
    if _delivered(decoded, serializer) != _delivered(value, serializer):
        raise ValueError(f"calls are stored as JSON, which unlike {serializer} would change it")


def _delivered(value: Any, serializer: str) -> str:
    """Describe what a task would get. Equality would take an `IntEnum` for its number."""
    try:
        kind, encoding, data = serialization.dumps(value, serializer)
        return repr(serialization.loads(data, kind, encoding, accept=[kind]))
    except Exception as error:
        raise ValueError(f"the serializer {serializer} cannot send it ({error})") from error


def _name_bad_argument(args: Sequence[Any], kwargs: Mapping[str, Any], serializer: str) -> str:
    for name, value in [*enumerate(args, start=1), *kwargs.items()]:
        try:
            _check_round_trip(value, serializer, _dumps(value))
        except Exception:
            return f"Argument {name!r} ({type(value).__name__})"
    return "The arguments"
