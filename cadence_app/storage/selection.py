"""Which rows a user's queryset stands for, in a form that can be updated."""

import uuid
from collections.abc import Iterator
from typing import Any

from django.db import NotSupportedError, connections
from django.db.models import QuerySet
from django.db.models.lookups import In
from django.db.models.sql import Query

from cadence_app.storage.backends import get_backend
from cadence_app.storage.transitions import Change

type Calls = QuerySet[Any]

RANGE = 20_000


def is_plain(calls: Calls) -> bool:
    """Return whether each row alone decides if it matches, so that it can be checked again."""
    subqueries = any(getattr(node, "subquery", False) for node in _nodes(calls.query.where))
    return not _is_shaped(calls) and not subqueries


def require_supported(calls: Calls) -> None:
    """Raise for a sliced subquery on a database that cannot run one.

    django-mongodb-backend ignores the slice, and would choose every call.
    """
    if connections[calls.db].features.allow_sliced_subqueries_with_in:
        return
    for node in _nodes(calls.query.where):
        inner = getattr(node.rhs, "query", node.rhs) if isinstance(node, In) else None
        if getattr(inner, "is_sliced", False):
            raise NotSupportedError("This database cannot slice a subquery. Wrap it in list().")


def _is_shaped(calls: Calls) -> bool:
    query = calls.query
    shaped = query.is_sliced or query.distinct or query.combinator or query.annotations
    return bool(shaped or query.select_for_update or len(query.alias_map) > 1)


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    if isinstance(node, Query):
        yield from _nodes(node.where)
    elif hasattr(node, "get_source_expressions"):
        for part in node.get_source_expressions():
            yield from _nodes(part)


def whole_table(calls: Calls) -> Calls:
    """Return every row in the queryset's database, whichever tenant is current by now."""
    return type(calls)(calls.model, using=calls.db)


def with_ids(calls: Calls, ids: Any) -> Calls:
    return whole_table(calls).filter(pk__in=ids)


def in_ranges(rows: Any) -> Iterator[Any]:
    """Yield a queryset in ranges of ids, so that no query reads more than `RANGE` rows."""
    end = get_backend(connections[rows.db]).unforeseen
    ids, first = whole_table(rows).order_by("pk").values_list("pk", flat=True), uuid.NIL
    while following := list(ids.filter(pk__gte=first)[RANGE : RANGE + 1]):
        yield rows.filter(pk__gte=end(first), pk__lt=end(following[0]))
        first = following[0]
    yield rows.filter(pk__gte=end(first), pk__lte=end(uuid.MAX))


def rows_to_update(change: Change, calls: Calls) -> Calls:
    """Return the rows to update, with the rule's condition on the updated table itself.

    Django would move it into a subquery along with any join, and the database does not check
    a subquery again after it has waited for a row's lock.
    """
    if _is_shaped(calls):
        ids, query = calls.values_list("pk", flat=True), calls.query
        # PostgreSQL may run a subquery that locks more than once, and find more each time.
        inline = not (query.select_for_update or query.combinator)
        inline &= connections[calls.db].features.allow_sliced_subqueries_with_in
        calls = with_ids(calls, ids if inline else list(ids))
    return calls.filter(change.where).order_by()
