"""The portal's pages that change an endpoint.

Each change ends in a redirect, so that a reload does nothing twice.
"""

import uuid

from ...base.language import tr
from ...base.text import sentences
from ...errors import WrongState
from ...hub.endpoints.record import EndpointRecord
from ...hub.errors import LimitReached, NotFound
from ...hub.history.attempt_errors import answer_for_customers
from .. import actions
from ..http_messages import WebResponse
from ..outcomes import describe_skip, describe_test
from .visit import Visit
from .wording import address_of, names_of


def _redirect_to_endpoint(visit: Visit, app_id: str, anchor: str = "") -> WebResponse:
    """Return a redirect to the endpoint's page, at `anchor` if one is given."""
    return visit.redirect(visit.url("endpoint", app_id=app_id) + f"#{anchor}" * bool(anchor))


def send_test(visit: Visit, app_id: str) -> WebResponse:
    try:
        attempt = visit.service.send_test(app_id, visit.page_request.form.last("event_type"))
    except (WrongState, LimitReached) as error:
        visit.flash(str(error), is_problem=True)
        return _redirect_to_endpoint(visit, app_id)
    visit.flash(
        describe_test(attempt),
        is_problem=not attempt.delivered,
        details=answer_for_customers(attempt.response),
        place="test",
    )
    return _redirect_to_endpoint(visit, app_id, "test")


def skip(visit: Visit, app_id: str) -> WebResponse:
    """Set aside the webhook request that is holding up the endpoint's other events.

    The posted field `webhook_id` names the request that the visitor saw. Nothing is set aside if
    that request is no longer the one that is stuck.
    """
    service, webhook_id = visit.service, visit.page_request.form.last("webhook_id")
    visit.run_and_flash(lambda: describe_skip(service, service.skip(app_id, webhook_id=webhook_id)))
    return _redirect_to_endpoint(visit, app_id)


def act(visit: Visit, app_id: str, name: str) -> WebResponse:
    """Run the action `name` from `actions.ACTIONS` on a POST, or ask for confirmation on a GET."""
    endpoint, action = visit.service.endpoint(app_id), actions.ACTIONS.get(name)
    if action is None or (action.is_for_staff and not visit.is_staff):
        raise NotFound(tr("There is no such page."))
    is_post, once = visit.page_request.is_post, visit.page_request.form.last("once")
    if is_post and not actions.is_first_confirmation(visit.hub, once):
        visit.flash(tr(actions.DONE_ALREADY))
    elif actions.is_outdated(visit.settings, visit.service, name, endpoint):
        text = tr("That action no longer applies to this endpoint, so nothing was changed.")
        visit.flash(text, is_problem=True)
    elif is_post:
        visit.run_and_flash(lambda: action.run(visit.service, app_id))
    else:
        stakes = action.describe_stakes(visit.service.health(app_id))
        warning = sentences(actions.warning(visit.settings, name, [endpoint]), stakes)
        return _confirmation_page(visit, endpoint, tr(action.label), warning)
    return _redirect_to_endpoint(visit, app_id)


def delete(visit: Visit, app_id: str) -> WebResponse:
    def erase() -> str:
        visit.service.delete(app_id)
        return tr("The endpoint was deleted.")

    endpoint = visit.service.endpoint(app_id)
    if visit.page_request.is_post:
        visit.run_and_flash(erase)
        return visit.redirect(visit.url("home"))
    warning = tr(
        "This deletes the endpoint and its history, with {backlog}. It cannot be undone.",
        backlog=visit.service.health(app_id).backlog,
    )
    return _confirmation_page(visit, endpoint, tr("Delete"), warning)


def _confirmation_page(
    visit: Visit, endpoint: EndpointRecord, label: str, warning: str
) -> WebResponse:
    """Return the page that asks the customer to confirm an action on the endpoint."""
    return visit.render(
        "confirm",
        label=label,
        name=names_of(visit, visit.service.endpoints())[endpoint.app_id],
        address=address_of(visit, endpoint),
        warning=warning,
        once=uuid.uuid4().hex,
        back=visit.url("endpoint", app_id=endpoint.app_id),
    )
