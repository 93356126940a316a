"""A change list that finds its rows by a `QueryPlan`, because one query could scan the table."""

from typing import Any
from urllib.parse import urlencode

from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest

from cadence_app.admin import paging
from cadence_app.admin.filters import Filter
from cadence_app.admin.paging import PlanResults, Rows

#: This URL parameter asks to look through every row, however long that takes.
THOROUGH = "thorough"


class PlannedChangeList(ChangeList):
    model_admin: Any

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        given = super().get_filters_params(params)
        return {name: value for name, value in given.items() if name != THOROUGH}

    def get_ordering(self, request: HttpRequest, queryset: Rows) -> list[Any]:
        """Leave the order to the plan. One from the URL could sort all rows or leak arguments."""
        return []

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> Rows:
        """Return every match, listed or not. Actions are given this queryset."""
        self._searched = super().get_queryset(request, exclude_parameters).order_by()
        ours = (each for each in self.filter_specs if isinstance(each, Filter))
        self._active_filters = {each.parameter_name: each for each in ours if each.value()}
        return self._searched.filter(*(each.condition() for each in self._active_filters.values()))

    def get_results(self, request: HttpRequest) -> None:
        plan = self.model_admin.query_plan(self._searched, self._active_filters, self.query)
        found = PlanResults(plan, self.root_queryset, THOROUGH in self.params)
        self.capped, self.scan_stopped = found.capped, found.scan_stopped
        self.caption, self.cap = plan.caption, f"{paging.CAP:,}"
        self.paginator = Paginator(found, self.list_per_page)
        self.result_count = len(found)
        self.multi_page = self.result_count > self.list_per_page
        self.can_show_all = self.result_count <= self.list_max_show_all
        if self.show_all and self.can_show_all:
            self.result_list = found[0 : self.result_count]
        else:
            # Pages vanish as calls run. An error would lose the filter, and any confirmed action.
            page = self.paginator.get_page(self.page_num)
            self.page_num, self.result_list = page.number, page.object_list
        self.show_full_result_count, self.full_result_count = False, None
        self.show_admin_actions = True
        named = self.params.get("database")
        self._suffix = f"?{urlencode({'database': named})}" if named else ""

    def url_for_result(self, result: Any) -> str:
        return f"{super().url_for_result(result)}{self._suffix}"

    def thorough_url(self) -> str:
        return self.get_query_string({THOROUGH: "1"})

    def description(self) -> str:
        """Describe the filters and the search, as in "state: failed; search: user:7"."""
        terms = [each.description() for each in self._active_filters.values()]
        terms += [f"search: {self.query}"] if self.query else []
        return "; ".join(terms) or "no filter"
