"""What a handler of the API works with."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, TypeVar

from ...errors import InvalidEvent
from ...hub.context import HubContext
from ...hub.records import digest
from ...hub.search import event_search
from ...hub.tenants.service import TenantWebhooks
from ..http_messages import WebRequest
from .problems import Problem, invalid

T = TypeVar("T")

KEY_HEADER = "Idempotency-Key"


@dataclass(frozen=True, repr=False)
class Call:
    hub: HubContext
    request: WebRequest
    service: TenantWebhooks
    #: Of its body, or else of its query.
    values: dict[str, Any]

    @property
    def key(self) -> str:
        """The caller's idempotency key, or an empty text."""
        return str(self.request.headers.get(KEY_HEADER, "")).strip().strip('"')

    def once(self, action: str, app_id: str, act: Callable[[], T]) -> T | None:
        """Return what `act` returns, or `None` if a call with this key has done that already.

        The key is stored in the transaction of the change. So a call that fails leaves its key
        unused, and a repeat that comes early waits for the first call's outcome.
        """
        if not self.key:
            return act()
        store, key = self.hub.store, digest("call", self.service.tenant, action, app_id, self.key)
        with store.atomic():
            is_new_key = store.is_first(key)
            are_new_values = store.is_first(digest(key, json.dumps(self.values, sort_keys=True)))
            if is_new_key:
                return act()
            if are_new_values:
                text = f"That {KEY_HEADER} was used with other values, so nothing was done now."
                raise invalid({KEY_HEADER: text})
        return None

    def time(self, name: str) -> datetime | None:
        try:
            given = self.values.get(name)
            # In a query, a plus sign that was not escaped arrives as a space.
            mended = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", given or "")
            return event_search.moment(self.hub, name, mended) if given else None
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
