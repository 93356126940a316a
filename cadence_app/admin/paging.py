"""Lists that cost the same however many rows there are, and know when they are incomplete."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, cast

from django.core.paginator import Paginator
from django.db.models import BigIntegerField, Case, ExpressionWrapper, F, Q, QuerySet, When
from django.utils.functional import cached_property

Rows = QuerySet[Any]

#: The most rows that one query counts or looks through, unless the user asks for more.
CAP = 10_000


def raw(column: str) -> Any:
    """An instant as its integer, which is much cheaper to read."""
    return ExpressionWrapper(F(column), output_field=BigIntegerField())


def count_to(rows: Rows, limit: int | None) -> int:
    """One more than `limit` if there are more. Keeping the order keeps the query on its index."""
    column = str(rows.query.order_by[0]).lstrip("-")
    return rows.values(column)[: limit and limit + 1].count()


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """For the admin's autocompletion."""

    @cached_property
    def count(self) -> int:
        return cast(Rows, self.object_list).values("pk")[:CAP].count()


@dataclass(frozen=True)
class Plan:
    """How to find a list's rows."""

    #: Each is a stretch of one index, in that index's order. No row is in two.
    parts: list[Rows]
    #: The order, in words.
    caption: str
    #: The instant by which to interleave the parts, with a minus if it descends.
    merge: str | None = None
    #: What no index can answer.
    rest: Q = field(default_factory=Q)


class Found:
    """The rows of a plan, as a sequence for a paginator.

    Unless it is `thorough`, it holds `rest` against only the first `CAP` rows of each part.
    """

    def __init__(self, plan: Plan, rows: Rows, thorough: bool) -> None:
        self._plan, self._rows, self._parts = plan, rows, plan.parts
        self._hits: list[list[Any]] | None = None
        #: Some rows were not looked at.
        self.windowed = False
        if plan.rest and not thorough:
            looked = [self._keys(part, Case(When(plan.rest, "pk")), CAP + 1) for part in plan.parts]
            self.windowed = any(len(keys) > CAP for keys in looked)
            self._hits = [[key for key in keys[:CAP] if key[0]] for keys in looked]
            total = sum(map(len, self._hits))
        else:
            self._parts = [part.filter(plan.rest) for part in plan.parts]
            total = sum(count_to(part, CAP) for part in self._parts)
        #: More rows match than are counted and listed.
        self.capped = total > CAP
        self._count = min(total, CAP)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, page: slice) -> list[Any]:
        if not self._count:
            return []
        parts = self._hits or [self._keys(part, "pk", page.stop) for part in self._parts]
        keys = [key for part in parts for key in part]
        if merge := self._plan.merge:
            keys.sort(key=itemgetter(1), reverse=merge.startswith("-"))
        ids = [key[0] for key in keys[page]]
        rows = {row.pk: row for row in self._rows.filter(pk__in=ids).order_by()}
        return [rows[pk] for pk in ids if pk in rows]

    def _keys(self, part: Rows, pk: Any, limit: int) -> list[Any]:
        merge = [raw(self._plan.merge.lstrip("-"))] if self._plan.merge else []
        return list(part.values_list(pk, *merge)[:limit])
