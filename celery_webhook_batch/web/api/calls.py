"""What a handler of the API works with."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, TypeVar

from ...errors import InvalidEvent
from ...hub.context import Context
from ...hub.search import browsing
from ...hub.tenants.service import TenantWebhooks
from ..exchange import Request
from .problems import Problem, invalid

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Call:
    hub: Context
    request: Request
    service: TenantWebhooks
    #: Of its body, or else of its query.
    values: dict[str, Any]

    def time(self, name: str) -> datetime | None:
        try:
            given = self.values.get(name)
            # In a query, a plus sign that was not escaped arrives as a space.
            mended = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", given or "")
            return browsing.moment(self.hub, name, mended) if given else None
        except InvalidEvent as error:
            raise invalid({name: str(error)}) from None

    def page(
        self,
        found: Sequence[T],
        cursor_of: Callable[[T], str],
        as_json: Callable[[Sequence[T]], list[Any]],
    ) -> dict[str, Any]:
        """`found` has more than the limit if there is a next page."""
        shown = found[: self.values["limit"]]
        return {
            "data": as_json(shown),
            "next": cursor_of(shown[-1]) if found[len(shown) :] else None,
        }


def bad_cursor() -> Problem:
    return invalid({"cursor": "That cursor is not, or no longer, valid. Begin again without it."})


def iso(moment: datetime | None) -> str | None:
    return moment.astimezone(timezone.utc).isoformat() if moment else None
