"""Decides who may use the console, and what they may do in it."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from ...errors import ConfigurationError
from ...hub.tenants.access import Staff
from ..http_messages import is_nobody
from ..portal.page_request import PageRequest
from ..portal.visit import Right

_TO_VIEW: tuple[Right, ...] = ("view_endpoints", "view_events", "view_requests")
_TO_CHANGE: tuple[Right, ...] = ("add", "change", "delete", "resend")
_TO_ERASE: tuple[Right, ...] = ("erase_events", "erase_text", "erase_tenant")


class Member(NamedTuple):
    """A member of staff who has been admitted. Django's permissions give each right by itself."""

    actor: str
    rights: Collection[Right]
    #: The address of Django's admin, if the person came in by its login.
    admin_url: str = ""
    #: Adds a line such as "Erased 3 events." to the framework's own log of what staff did.
    log_action: Callable[[str], object] = lambda _: None


#: Returns the member of staff who is making a request, or `None` if nobody is to be admitted.
Admit = Callable[[PageRequest], Member | None]


def admit_by_setting(page_request: PageRequest) -> Member | None:
    """Ask the function in the setting `console_staff`. Without the setting, admit nobody."""
    find_staff = page_request.settings.console_staff
    staff = page_request.request.call_with_request(find_staff) if find_staff else None
    if is_nobody(staff):
        return None
    # A user object or a name must not pass for staff, since any customer has one.
    if not isinstance(staff, Staff):
        raise ConfigurationError(
            "The function in webhook_batch_console_staff must return a Staff or None, and not "
            f"{type(staff).__name__}."
        )
    return Member(
        staff.actor, {*_TO_VIEW, *_TO_CHANGE * staff.can_change, *_TO_ERASE * staff.can_erase}
    )
