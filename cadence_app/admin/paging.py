"""Lists that cost the same however many rows there are, and know when they are incomplete."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, cast

from django.core.paginator import Paginator
from django.db.models import Case, Q, QuerySet, When
from django.utils.functional import cached_property

from cadence_app.models.fields import as_microseconds

type Rows = QuerySet[Any]

#: One query counts or looks through at most this many rows, unless the user asks for more.
CAP = 10_000


def count_up_to(rows: Rows, limit: int | None) -> int:
    """Count the rows, stopping at `limit + 1`. The order is kept, so that its index is used."""
    column = str(rows.query.order_by[0]).lstrip("-")
    return rows.values(column)[: limit and limit + 1].count()


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """A paginator that stops counting at `CAP`. The admin's autocompletion uses it."""

    @cached_property
    def count(self) -> int:
        return cast(Rows, self.object_list).values("pk")[:CAP].count()


@dataclass(frozen=True)
class QueryPlan:
    """The index scans that find a list's rows, and the way to combine them."""

    #: Each part is a range of one index, in that index's order. No row is in two parts.
    parts: list[Rows]
    #: The page shows this description of the order, such as "newest first".
    caption: str
    #: The parts are merged by this time column, which has a minus in front if it descends.
    merge_by: str | None = None
    #: No index serves this condition, so it is tested row by row.
    residual: Q = field(default_factory=Q)


class PlanResults:
    """The rows of a plan, as a sequence for a paginator.

    Unless `thorough` is set, only the first `CAP` rows of each part are tested against `residual`.
    """

    def __init__(self, plan: QueryPlan, rows: Rows, thorough: bool) -> None:
        self._plan, self._rows, self._parts = plan, rows, plan.parts
        self._hits: list[list[Any]] | None = None
        #: The scan stopped before the end of a part, so other rows may match too.
        self.scan_stopped = False
        if plan.residual and not thorough:
            looked = [
                self._keys(part, Case(When(plan.residual, "pk")), CAP + 1) for part in plan.parts
            ]
            self.scan_stopped = any(len(keys) > CAP for keys in looked)
            self._hits = [[key for key in keys[:CAP] if key[0]] for keys in looked]
            total = sum(map(len, self._hits))
        else:
            self._parts = [part.filter(plan.residual) for part in plan.parts]
            total = sum(count_up_to(part, CAP) for part in self._parts)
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
        if merge_by := self._plan.merge_by:
            keys.sort(key=itemgetter(1), reverse=merge_by.startswith("-"))
        ids = [key[0] for key in keys[page]]
        rows = {row.pk: row for row in self._rows.filter(pk__in=ids).order_by()}
        return [rows[pk] for pk in ids if pk in rows]

    def _keys(self, part: Rows, pk: Any, limit: int) -> list[Any]:
        merge_by = [as_microseconds(self._plan.merge_by.lstrip("-"))] if self._plan.merge_by else []
        return list(part.values_list(pk, *merge_by)[:limit])
