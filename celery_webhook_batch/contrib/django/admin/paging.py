"""Admin pagination that stops counting rows at a limit, because counting millions takes seconds."""

from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest


class BoundedPaginator(Paginator):  # type: ignore[type-arg]
    """A paginator that counts at most `bound + 1` rows."""

    #: A `count` above this means only that there are more rows than this.
    bound = 10_000

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.values("pk")[: self.bound + 1].count())


def paginator_for(request: HttpRequest, rows: Any, per_page: int) -> BoundedPaginator:
    """Return a paginator that counts only a limited number of rows beyond the requested page."""
    paginator, page = BoundedPaginator(rows, per_page), request.GET.get(PAGE_VAR, "")
    if page.isdecimal():
        paginator.bound += (int(page[:9]) - 1) * per_page
    return paginator


class BoundedChangeList(ChangeList):
    """An admin list for tables that are too large to count in full.

    If the paginator stopped counting at its limit N, the list shows "more than N" as the total,
    with links to the older and newer pages.
    """

    paginator: BoundedPaginator

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if self.result_count > self.paginator.bound:
            self.more_than = f"{self.paginator.bound:,}"
            self.full_result_count = self.result_count  # This hides the count by the search box.
            self.older = self.get_query_string({PAGE_VAR: self.page_num + 1})
            self.newer = self.page_num > 1 and self.get_query_string({PAGE_VAR: self.page_num - 1})
