"""A tenant's service that gives the hub's own records, for callers that have no models."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ...base.encoding import AppId
from ...base.language import tr
from ...errors import InvalidEvent
from ..context import Context
from ..endpoints.record import EndpointRecord
from ..errors import NotFound
from ..jobs import recovering
from ..records import LoggedEvent, Recovery
from ..search import browsing, searching
from .tenant import TenantService


@dataclass(frozen=True, kw_only=True)
class StartedRecovery(Recovery):
    hub: Context = field(repr=False, compare=False)

    def remaining(self) -> int:
        """How many of its events have yet to be delivered or set aside."""
        return recovering.progress(self.hub, self).remaining


class RecordService(TenantService[EndpointRecord, StartedRecovery]):
    def __init__(self, hub: Context, tenant: AppId, *, staff: bool = False) -> None:
        super().__init__(tenant, staff=staff)
        self._context = hub

    @property
    def _hub(self) -> Context:
        return self._context

    def _as_endpoint(self, record: EndpointRecord) -> EndpointRecord:
        return record

    def _as_recovery(self, record: Recovery) -> StartedRecovery:
        return StartedRecovery(**vars(record), hub=self._hub)

    def recover(
        self,
        app_id: str,
        since: datetime,
        until: datetime | None = None,
        *,
        everything: bool = False,
    ) -> StartedRecovery:
        hub = self._hub
        start = browsing.moment(hub, "since", since)
        end = hub.store.now() if until is None else browsing.moment(hub, "until", until)
        if start > end:
            raise InvalidEvent("The start of the period must not be after its end.")
        return super().recover(app_id, start, end, everything=everything)

    def events(
        self, *, limit: int | None = None, length: int | None = None, **filters: Any
    ) -> list[LoggedEvent]:
        """It takes the filters of `history.events`, other than `tenant`. `length` cuts bodies."""
        own = dict(**filters, tenant=self.tenant)
        return browsing.events(self._hub, own, limit, length, sees_all=self.staff)

    def event(self, event_id: str, *, length: int | None = None) -> LoggedEvent:
        is_an_id = searching.id_query(event_id).event_id
        found = self.events(text=event_id, limit=1, length=length) if is_an_id else []
        if not found:
            raise NotFound(tr("There is no such event."))
        return found[0]
