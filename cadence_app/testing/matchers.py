"""Which calls or schedules an assertion is about."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from celery import Task
from celery.canvas import Signature
from django.db import models, router
from kombu.utils import json

from cadence_app.celeryapp import payload, registry
from cadence_app.models.call import StoredSignature
from cadence_app.storage.owner_names import names_of
from cadence_app.testing import tables

__unittest = __tracebackhide__ = True

#: A task or its name stands for any arguments, and a signature for its own.
type Target = Task | Signature | str


class Filters(TypedDict, total=False):
    #: `key=None`, `owner=None` or `name=None` matches only the rows that have none.
    key: str | None
    owner: models.Model | None
    name: str | None
    queue: str
    remote: bool


def task_name(target: Target, remote: bool = False) -> str:
    """Return the target's name. An unknown one raises, or `assert_not_run` could never fail."""
    if isinstance(target, Task):
        return str(target.name)
    if not isinstance(target, Signature | str):
        raise TypeError(f"Got {target!r:.80}. Give a task, its name, or task.s(arguments).")
    name = registry.current_name(target if isinstance(target, str) else target["task"])
    if not remote and registry.find(name) is None:
        raise ValueError(registry.not_found(name))
    return name


class Matcher:
    """The conditions that a row must meet, each with its description for a failure's message."""

    def __init__(self, target: Target | None, filters: Filters) -> None:
        if unknown := set(filters) - set(Filters.__annotations__):
            known = ", ".join(Filters.__annotations__)
            raise TypeError(f"This assertion takes no {min(unknown)}. Its filters are {known}.")
        self._conditions: list[Callable[[Any], bool]] = []
        self._descriptions: list[str] = []
        self.task: str | None = None
        if target is not None:
            self.task = name = task_name(target, filters.get("remote", False))
            self._conditions.append(lambda row: registry.current_name(row.task) == name)
            if isinstance(target, Signature):
                self._require_signature(name, target, filters.get("remote", False))
            else:
                self._descriptions.append(f"of {name}")
        for column, value in filters.items():
            if value is None:
                self._require_null(column)
            else:
                self.equal(column, _owner(value) if column == "owner" else value)

    def _require_signature(self, name: str, signature: Signature, remote: bool) -> None:
        """Require these arguments and options. A signature that no call could have raises."""
        text = tables.format_call(name, signature.args, signature.kwargs)
        task = None if remote else registry.find(name)
        shape = registry.shape(len(signature.args), *signature.kwargs)
        if task is not None and (binding_error := registry.binding_error(task, shape)):
            raise ValueError(
                f"{text} does not fit the task: {binding_error}. For any arguments, give the task "
                "itself; for any one, mock.ANY."
            )
        self.where(f"of {text}", lambda row: _has_arguments(row, name, signature))
        for option, value in signature.options.items():
            if value is not None:
                self._require_option(option, value)

    def _require_option(self, option: str, value: object) -> None:
        if option in (*payload.TIMING, *payload.IDENTITY):
            raise ValueError(f"The signature sets {option}, which no call has. Leave it out.")
        if option == "queue":
            self.equal("queue", getattr(value, "name", value))
        else:
            self.where(
                f"with {option} {value!r}",
                lambda row: _equivalent(value, json.loads(row.options or "{}").get(option)),
            )

    def _require_null(self, column: str) -> None:
        if column in ("queue", "remote"):
            raise TypeError(f"{column} is None, which it is for no call. Leave it out.")
        self.where(f"with no {column}", lambda row: getattr(row, column) is None)

    def where(self, description: str, condition: Callable[[Any], bool]) -> None:
        self._descriptions.append(description)
        self._conditions.append(condition)

    def equal(self, column: str, value: object) -> None:
        if value is not None:
            self.where(f"with {column} {value!r}", lambda row: getattr(row, column) == value)

    def matches(self, row: StoredSignature) -> bool:
        return all(condition(row) for condition in self._conditions)

    def __str__(self) -> str:
        return "".join(f" {description}" for description in self._descriptions)


def _owner(instance: object) -> str:
    if not isinstance(instance, models.Model):
        raise TypeError(f"owner is {instance!r:.80}. Give a model instance.")
    return names_of(instance, router.db_for_write(type(instance), instance=instance))[0]


def _has_arguments(row: StoredSignature, name: str, signature: Signature) -> bool:
    task = None if row.remote else registry.find(name)
    expected = _bind(task, signature.args, signature.kwargs)
    stored = _bind(task, row.args, row.kwargs)
    return _equivalent(expected, stored)


def _bind(task: Task | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return the arguments in one form, whether given by position, by name or by default."""
    if task is None or registry.batch_size(task):
        return [args, kwargs]
    try:
        bound = inspect.signature(task.run).bind(*args, **kwargs)
    except TypeError:
        return [args, kwargs]
    bound.apply_defaults()
    return bound.arguments


def _equivalent(expected: Any, stored: Any) -> bool:
    """Compare two values, ignoring that JSON turns tuples into lists and keys into text.

    The comparison goes part by part, so that `mock.ANY` works at any depth.
    """
    if isinstance(expected, list | tuple) and isinstance(stored, list | tuple):
        return len(expected) == len(stored) and all(
            map(_equivalent, expected, stored, strict=False)
        )
    if isinstance(expected, Mapping) and isinstance(stored, Mapping):
        ours, theirs = _with_text_keys(expected), _with_text_keys(stored)
        return ours.keys() == theirs.keys() and all(_equivalent(ours[k], theirs[k]) for k in ours)
    return bool(expected == stored)


def _with_text_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {k if isinstance(k, str) else json.dumps(k): value for k, value in mapping.items()}
