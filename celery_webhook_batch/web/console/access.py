"""Decides who may use the console, and what they may do in it."""

import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from ...errors import ConfigurationError
from ...hub.tenants.access import Staff
from ..http_messages import is_nobody
from ..portal.page_request import PageRequest
from ..portal.visit import Right

logger = logging.getLogger(__name__)

_TO_VIEW: tuple[Right, ...] = ("view_endpoints", "view_events", "view_requests")
_TO_CHANGE: tuple[Right, ...] = ("add", "change", "delete", "resend")
_TO_ERASE: tuple[Right, ...] = ("erase_events", "erase_text", "erase_tenant")


class Member(NamedTuple):
    """A member of staff who has been admitted to the console, with their rights.

    `rights` can be any combination, because Django's permissions grant each right separately.
    """

    actor: str
    rights: Collection[Right]
    #: The address of Django's admin, if the person came in by its login.
    admin_url: str = ""
    #: Adds a line such as "Erased 3 events." to the framework's own log of what staff did.
    log_action: Callable[[str], object] = lambda _: None


#: Returns the member of staff who is making a request, or `None` if nobody is to be admitted.
Admit = Callable[[PageRequest], Member | None]


def admit_by_setting(page_request: PageRequest) -> Member | None:
    """Return the member of staff who is making the request, or `None` to refuse access.

    The function in the setting `console_staff` decides. Without that setting, nobody is admitted.
    """
    find_staff = page_request.settings.console_staff
    if not find_staff:
        logger.warning("The console admits nobody: set webhook_batch_console_staff.")
        return None
    if is_nobody(staff := page_request.request.call_with_request(find_staff)):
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
