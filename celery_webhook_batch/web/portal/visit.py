"""The objects that a page's handler gets once somebody is admitted: `Visitor` and `Visit`."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from babel.dates import format_datetime

from ...base.language import current_language
from ...errors import WrongState
from ...hub.endpoints.record import EndpointRecord
from ...hub.errors import InvalidEndpoint, LimitReached
from ...hub.history.attempt_errors import for_customers
from ...hub.records import LoggedEvent, digest
from ...hub.status import health
from ...hub.status.health import Health
from ...hub.tenants import audit
from ...hub.tenants.access import Access
from ...hub.tenants.languages import locale_of
from ...hub.tenants.records import Plan, Standing
from ..http_messages import WebResponse
from .page_request import PageRequest

#: What a visitor can be allowed to do. In the console, each can be given by itself.
Right = Literal[
    "view_endpoints", "view_events", "view_requests", "add", "change", "delete", "resend",
    "erase_events", "erase_text", "erase_tenant",
]  # fmt: skip
#: The limit for a note's text and for its details, in bytes of JSON, so that the note fits in a
#: cookie.
_LONGEST_NOTE_PART = 1000


class Visitor:
    """A person who has been admitted to the portal or the console.

    The methods render pages, show messages and format times for that person.
    """

    is_staff = False

    def __init__(self, page_request: PageRequest, account: str) -> None:
        self.page_request, self.hub = page_request, page_request.hub
        self.settings = self.hub.settings
        self.url = page_request.url
        self.redirect = page_request.redirect
        #: A digest of who the visitor is. CSRF tokens and notes are valid only for this account.
        self.account = account

    def explain(self, error: str) -> str:
        """Return an attempt's error: in full for staff, without internal details for a customer."""
        return error if self.is_staff else for_customers(error)

    def render(self, template: str, status: int = 200, **context: Any) -> WebResponse:
        cookies = self.page_request.cookies
        note = cookies.take_note(self.account)
        token = cookies.form_token(self.account)
        return self.page_request.render(
            template, status, visit=self, note=note, form_token=token, **context
        )

    def flash(
        self, text: str, *, is_problem: bool = False, details: str = "", place: str = "top"
    ) -> None:
        """Leave a message for the next page to show, after a redirect.

        Reloading that page then repeats no action. `place` names the part of the page that shows
        the message.
        """
        text, details = _fit_to_cookie(text), _fit_to_cookie(details)
        note = {"text": text, "details": details, "is_problem": is_problem, "place": place}
        self.page_request.cookies.leave_note(self.account, note)

    def run_and_flash(self, act: Callable[[], str]) -> None:
        """Run an action, and have the next page show the message it returns, or why it failed."""
        try:
            self.flash(act())
        except (WrongState, LimitReached, InvalidEndpoint) as error:
            self.flash(str(error), is_problem=True)

    def local_time(self, moment: datetime) -> datetime:
        """Return the moment in the visitor's time zone."""
        return moment.astimezone(self.page_request.request.zone)

    def format_time(self, moment: datetime) -> str:
        """Return the moment as text, in the visitor's language and time zone."""
        local, locale = self.local_time(moment), locale_of(current_language().tag)
        return f"{format_datetime(local.replace(tzinfo=None), locale=locale)} {local.tzname()}"


class Visit(Visitor):
    """A request by someone who has been admitted to one tenant's pages."""

    def __init__(
        self, page_request: PageRequest, access: Access, person: str, *, by_link: bool
    ) -> None:
        self.read_only, self.by_link = access.read_only, by_link
        #: Whether the visitor may only read the events of some types.
        self.is_limited = access.event_types is not None
        # An actor that a middleware has named says more than the user's primary key.
        user = page_request.request.user() if audit.current_actor() is audit.APPLICATION else None
        actor = access.actor or (None if user is None else f"user {user}")
        self.service = page_request.project.service(
            Access(access.tenant, actor, access.read_only, access.event_types),
            staff=self.is_staff,
        )
        details = [json.dumps([access.actor, access.event_types])]
        # With no actor and no event types, the account is the same as in version 0.3.0.
        account = digest(
            access.tenant,
            person,
            str(access.read_only),
            *(details if access.actor or self.is_limited else ()),
        )
        super().__init__(page_request, account)

    def may(self, right: Right) -> bool:
        return right.startswith("view") or not self.read_only

    def manages(self, endpoint: EndpointRecord) -> bool:
        """Return whether the visitor may manage the endpoint. Only staff manage a staff-owned one.

        This does not check whether the visitor's access is read-only.
        """
        return self.is_staff or not endpoint.staff_owned

    def assess(self, endpoints: Sequence[EndpointRecord]) -> list[Health]:
        """Return the health of each endpoint, worded for staff or for a customer as appropriate."""
        return health.assess(self.hub, endpoints, staff=self.is_staff)

    def recipients(self) -> list[EndpointRecord]:
        """Return the endpoints that can get the tenant's events, and that the visitor may see."""
        return self.service.endpoints()

    def find_events(self, **filters: Any) -> list[LoggedEvent]:
        """Find the events of one endpoint, or an event by its id. See `TenantWebhooks.events`."""
        return self.service.events(**filters)

    @cached_property
    def standing(self) -> Standing:
        """The limits that apply to the tenant, and its suspension.

        These are read with the tenant's full access. Even a visitor who is limited to some event
        types is told whether the tenant is suspended, and for how long events are kept.
        """
        return self.page_request.project.service(self.service.tenant).standing()

    @property
    def plan(self) -> Plan:
        return self.standing.plan

    @property
    def is_suspended(self) -> bool:
        return self.standing.suspended_at is not None

    def public_keys(self) -> dict[str, str]:
        """Return the public key of each endpoint that has one, by app id.

        A public key is computed from the endpoint's private key, which is withheld from a read-only
        visitor. The public key is no secret, so this method reads the endpoints with the tenant's
        full access.
        """
        endpoints = self.page_request.project.service(self.service.tenant).endpoints()
        return {endpoint.app_id: key for endpoint in endpoints if (key := endpoint.public_key)}


def _fit_to_cookie(text: str) -> str:
    """Truncate the text so that it fits in the cookie that carries a flash message."""
    text = text[:_LONGEST_NOTE_PART]
    while len(json.dumps(text, ensure_ascii=False).encode()) > _LONGEST_NOTE_PART:
        text = text[: len(text) * 9 // 10]
    return text
