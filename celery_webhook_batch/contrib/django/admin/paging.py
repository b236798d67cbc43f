"""Lists that count only so far beyond their page: counting millions of rows takes seconds."""

from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.paginator import Paginator
from django.http import HttpRequest


class BoundedPaginator(Paginator):  # type: ignore[type-arg]
    #: `count` is at most one more than this.
    bound = 10_000

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.values("pk")[: self.bound + 1].count())


def paginator_for(request: HttpRequest, rows: Any, per_page: int) -> BoundedPaginator:
    paginator, page = BoundedPaginator(rows, per_page), request.GET.get(PAGE_VAR, "")
    if page.isdecimal():
        paginator.bound += (int(page[:9]) - 1) * per_page
    return paginator


class BoundedChangeList(ChangeList):
    """Its templates say "more than" where the count has stopped."""

    paginator: BoundedPaginator

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if self.result_count > self.paginator.bound:
            self.more_than = f"{self.paginator.bound:,}"
            self.full_result_count = self.result_count  # Then the search box shows no count.
            self.older = self.get_query_string({PAGE_VAR: self.page_num + 1})
            self.newer = self.page_num > 1 and self.get_query_string({PAGE_VAR: self.page_num - 1})
