"""Which calls or schedules an assertion is about."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypedDict

from celery import Task
from celery.canvas import Signature
from django.db import models, router
from kombu.utils import json

from cadence_app.celeryapp import payload, registry
from cadence_app.models.call import StoredSignature
from cadence_app.owners.delays import owner_of
from cadence_app.testing import tables

__unittest = __tracebackhide__ = True

#: A task or its name stands for any arguments, and a signature for its own.
type Target = Task | Signature | str


class Filters(TypedDict, total=False):
    #: For these three, None means that it has none.
    key: str | None
    owner: models.Model | None
    name: str | None
    queue: str
    remote: bool


def task_name(target: Target, remote: bool = False) -> str:
    """A mistyped name is an error, or an assertion that nothing has it could never fail."""
    if isinstance(target, Task):
        return str(target.name)
    if not isinstance(target, Signature | str):
        raise TypeError(f"Got {target!r:.80}. Give a task, its name, or task.s(arguments).")
    name = registry.current_name(target if isinstance(target, str) else target["task"])
    if not remote and registry.find(name) is None:
        likely = get_close_matches(name, list(registry.celery_app().tasks), n=1)
        hint = f"Did you mean {likely[0]!r}? " if likely else ""
        raise ValueError(
            f"No task is called {name!r}. {hint}For another service's task, pass remote=True."
        )
    return name


class Matcher:
    """Conditions on a row, and the words for them."""

    def __init__(self, target: Target | None, filters: Filters) -> None:
        if unknown := set(filters) - set(Filters.__annotations__):
            known = ", ".join(Filters.__annotations__)
            raise TypeError(f"This assertion takes no {min(unknown)}. Its filters are {known}.")
        self._tests: list[Callable[[Any], bool]] = []
        self._words: list[str] = []
        self.task: str | None = None
        if target is not None:
            self.task = name = task_name(target, filters.get("remote", False))
            self._tests.append(lambda row: registry.current_name(row.task) == name)
            if isinstance(target, Signature):
                self._like(name, target, filters.get("remote", False))
            else:
                self._words.append(f"of {name}")
        for column, value in filters.items():
            if value is None:
                self._lacking(column)
            else:
                self.equal(column, _owner(value) if column == "owner" else value)

    def _like(self, name: str, signature: Signature, remote: bool) -> None:
        """One that no call could have is an error, as a mistyped name is."""
        text = tables.invocation(name, signature.args, signature.kwargs)
        task = None if remote else registry.find(name)
        shape = registry.shape(len(signature.args), *signature.kwargs)
        if task is not None and (misfit := registry.misfit(task, shape)):
            raise ValueError(
                f"{text} does not fit the task: {misfit}. For any arguments, give the task "
                "itself; for any one, mock.ANY."
            )
        self.where(f"of {text}", lambda row: _has_arguments(row, name, signature))
        for option, value in signature.options.items():
            if value is not None:
                self._with_option(option, value)

    def _with_option(self, option: str, value: object) -> None:
        if option in (*payload.TIMING, *payload.IDENTITY):
            raise ValueError(f"The signature sets {option}, which no call has. Leave it out.")
        if option == "queue":
            self.equal("queue", getattr(value, "name", value))
        else:
            self.where(
                f"with {option} {value!r}",
                lambda row: _same(value, json.loads(row.options or "{}").get(option)),
            )

    def _lacking(self, column: str) -> None:
        if column in ("queue", "remote"):
            raise TypeError(f"{column} is None, which it is for no call. Leave it out.")
        self.where(f"with no {column}", lambda row: getattr(row, column) is None)

    def where(self, words: str, test: Callable[[Any], bool]) -> None:
        self._words.append(words)
        self._tests.append(test)

    def equal(self, column: str, value: object) -> None:
        if value is not None:
            self.where(f"with {column} {value!r}", lambda row: getattr(row, column) == value)

    def matches(self, row: StoredSignature) -> bool:
        return all(test(row) for test in self._tests)

    def __str__(self) -> str:
        return "".join(f" {words}" for words in self._words)


def _owner(instance: object) -> str:
    if not isinstance(instance, models.Model):
        raise TypeError(f"owner is {instance!r:.80}. Give a model instance.")
    return owner_of(instance, router.db_for_write(type(instance), instance=instance))


def _has_arguments(row: StoredSignature, name: str, signature: Signature) -> bool:
    task = None if row.remote else registry.find(name)
    wanted = _bound(task, signature.args, signature.kwargs)
    stored = _bound(task, row.args, row.kwargs)
    return _same(wanted, stored)


def _bound(task: Task | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The same whether an argument is given by position, by name or by default."""
    if task is None or registry.batch_size(task):
        return [args, kwargs]
    try:
        bound = inspect.signature(task.run).bind(*args, **kwargs)
    except TypeError:
        return [args, kwargs]
    bound.apply_defaults()
    return bound.arguments


def _same(wanted: Any, stored: Any) -> bool:
    """But for what JSON changes. Part by part, so that `mock.ANY` works at any depth."""
    if isinstance(wanted, list | tuple) and isinstance(stored, list | tuple):
        return len(wanted) == len(stored) and all(map(_same, wanted, stored, strict=False))
    if isinstance(wanted, Mapping) and isinstance(stored, Mapping):
        ours, theirs = _with_text_keys(wanted), _with_text_keys(stored)
        return ours.keys() == theirs.keys() and all(_same(ours[k], theirs[k]) for k in ours)
    return bool(wanted == stored)


def _with_text_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {k if isinstance(k, str) else json.dumps(k): value for k, value in mapping.items()}
