"""`ApiCall`, which the API's handlers are given, and helpers that several handlers use."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from typing import Any, TypeVar

from ...config import catalogue
from ...errors import InvalidEvent
from ...hub.context import HubContext
from ...hub.records import digest
from ...hub.search import event_search
from ...hub.tenants.records import Plan
from ...hub.tenants.service import TenantWebhooks
from ..http_messages import WebRequest
from .problems import Problem, invalid

T = TypeVar("T")

KEY_HEADER = "Idempotency-Key"


@dataclass(frozen=True, repr=False)
class ApiCall:
    """An authenticated request to the API, with its validated input.

    `service` manages the endpoints and events of the tenant that made the request.
    """

    hub: HubContext
    request: WebRequest
    service: TenantWebhooks
    #: The validated fields of the JSON body, or of the query for a GET or a DELETE.
    values: dict[str, Any]

    @property
    def idempotency_key(self) -> str:
        """The request's `Idempotency-Key` header, or "" if there is none."""
        return str(self.request.headers.get(KEY_HEADER, "")).strip().strip('"')

    @cached_property
    def plan(self) -> Plan:
        """The tenant's whole plan, whatever the caller's access.

        Do not show the plan's list of event types to a caller who is limited to some event types.
        """
        return self.hub.store.standing(self.service.tenant).plan

    def is_in_plan(self, event_type: str) -> bool:
        return catalogue.allows(self.plan.event_types, event_type)

    def run_once(self, action: str, app_id: str, act: Callable[[], T]) -> T | None:
        """Run `act` and return its result, unless the request's idempotency key was used before.

        If the key was used with the same input, return `None`. If it was used with different input,
        raise a 422.

        The key is stored in the same transaction as the changes that `act` makes. A call that fails
        therefore leaves its key unused. A repeat that arrives during the first call waits for that
        transaction to end.
        """
        if not self.idempotency_key:
            return act()
        store, tenant = self.hub.store, self.service.tenant
        key = digest("call", tenant, action, app_id, self.idempotency_key)
        with store.atomic():
            is_new_key = store.is_first(key, tenant)
            values_key = digest(key, json.dumps(self.values, sort_keys=True))
            are_new_values = store.is_first(values_key, tenant)
            if is_new_key:
                return act()
            if are_new_values:
                text = f"That {KEY_HEADER} was used with other values, so nothing was done now."
                raise invalid({KEY_HEADER: text})
        return None

    def parse_time(self, name: str) -> datetime | None:
        """Return the field `name` as a time, or `None` if it is absent. Raise a 422 if invalid."""
        try:
            text = self.values.get(name)
            # In a query, a plus sign that was not escaped arrives as a space.
            repaired = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text or "")
            return event_search.parse_time(self.hub, name, repaired) if text else None
        except InvalidEvent as error:
            raise invalid({name: str(error)}) from None

    def paginate(
        self,
        items: Sequence[T],
        cursor_of: Callable[[T], str],
        as_json: Callable[[Sequence[T]], list[Any]],
    ) -> dict[str, Any]:
        """Return the JSON of one page of a list: its `data`, and the cursor of the `next` page.

        The page has at most the request's `limit` of items. `next` is set only if `items` is longer
        than that, so callers should fetch one extra item.
        """
        shown = items[: self.values["limit"]]
        return {
            "data": as_json(shown),
            "next": cursor_of(shown[-1]) if items[len(shown) :] else None,
        }


def bad_cursor() -> Problem:
    return invalid({"cursor": "That cursor is not, or no longer, valid. Begin again without it."})


def iso(moment: datetime | None) -> str | None:
    """Return the time in ISO 8601 and UTC, or `None` for `None`."""
    return moment.astimezone(timezone.utc).isoformat() if moment else None
