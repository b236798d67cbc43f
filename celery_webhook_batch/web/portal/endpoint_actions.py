"""The pages that change an endpoint. Each ends in a redirect, so a reload does nothing twice."""

import uuid
from typing import Any

from ...base.language import current_language, tr, tr_count
from ...base.text import sentences
from ...errors import WrongState
from ...hub.endpoints.formats import guide
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.validation import clean_fields
from ...hub.errors import InvalidEndpoint, LimitReached, NotFound
from ...hub.history.attempt_errors import answer_for_customers
from .. import actions, form_fields
from ..http_messages import WebResponse
from . import endpoint_pages, forms
from .visit import Visit
from .wording import address_of, names_of


def _back_to(visit: Visit, app_id: str, place: str = "") -> WebResponse:
    return visit.redirect(visit.url("endpoint", app_id=app_id) + f"#{place}" * bool(place))


def edit(visit: Visit, app_id: str | None = None) -> WebResponse:
    stored = visit.service.readable_endpoint(app_id) if app_id else None
    polls = stored.polls if stored else _asks_to_poll(visit)
    form, current = forms.endpoint_form(visit.settings, stored, visit.screen.form, polls=polls)
    problems: dict[str, str] = {}
    if visit.screen.is_post:
        form.validate()
        typed = {
            name: form[name].data
            for name in form_fields.FIELDS
            if name in form and not form[name].errors
        }
        changes, problems = form_fields.edit_of(
            visit.settings, stored, typed, current=current, shown=form["shown"].data
        )
        changes |= {"kind": "poll"} if polls and not stored else {}
        try:
            if not (problems or form.errors):
                return _back_to(visit, _save(visit, stored, changes, form["idempotency_key"].data))
            clean_fields(visit.settings, changes, None)  # So that it tells of all problems at once.
        except InvalidEndpoint as error:
            problems = error.problems | problems
        except LimitReached as error:
            problems[""] = str(error)
    usual, credentials = (
        [forms.shown(form[name], problems.get(name)) for name in names if name in form]
        for names in (form_fields.USUAL, form_fields.CREDENTIALS)
    )
    return visit.render(
        "edit",
        422 if visit.screen.is_post else 200,
        title=tr("Edit the endpoint") if stored else tr("Add an endpoint"),
        problems=[text for name, text in problems.items() if name not in form],
        polls=polls,
        has_problems=visit.screen.is_post,
        fields=usual,
        credentials=credentials,
        shows_credentials=any(form[one["id"]].data or one["errors"] for one in credentials),
        hidden=[form[name]() for name in ("idempotency_key", "shown")],
        back=visit.url("endpoint", app_id=app_id) if app_id else visit.url("home"),
    )


def _asks_to_poll(visit: Visit) -> bool:
    """Only where the API's address is known, since that is where it would poll."""
    return visit.screen.query.one("kind") == "poll" and bool(visit.settings.api_url)


def _save(visit: Visit, stored: EndpointRecord | None, changes: dict[str, Any], key: str) -> str:
    if changes.get("notify_email"):
        changes["notify_language"] = current_language().tag
    if stored:
        visit.service.update(stored.app_id, **changes)
        visit.tell(tr("Saved."))
        return stored.app_id
    added = visit.service.create(idempotency_key=form_fields.creation_key(key, changes), **changes)
    is_signed = guide(visit.settings, added.format_name).signature != "none"
    then = tr("Give its secret to your receiver.") if is_signed and not added.polls else ""
    visit.tell(sentences(tr("The endpoint was added."), then))
    return added.app_id


def send_test(visit: Visit, app_id: str) -> WebResponse:
    try:
        got = visit.service.send_test(app_id, visit.screen.form.one("event_type"))
    except (WrongState, LimitReached) as error:
        visit.tell(str(error), is_problem=True)
        return _back_to(visit, app_id)
    visit.tell(
        actions.tested(got),
        is_problem=not got.delivered,
        details=answer_for_customers(got.response),
        place="test",
    )
    return _back_to(visit, app_id, "test")


def recover(visit: Visit, app_id: str) -> WebResponse:
    def start() -> str:
        since = form["since"].data.replace(tzinfo=now.tzinfo)
        total = service.recover(app_id, since, everything=form["everything"].data).total
        its = service.health(app_id)
        if total:
            return actions.will_be_sent(service, app_id, total)
        waits = tr_count(
            "{count} event is waiting, and will be sent without a recovery.",
            "{count} events are waiting, and will be sent without a recovery.",
            its.waiting or 0,
        )
        older = tr("Older events were missed, so choose an earlier time.")
        nothing = tr("No event was missed since that time.")
        if form["everything"].data:
            nothing = tr("No event is from that time, other than any that were just sent again.")
        return sentences(
            nothing,
            waits if its.waiting else "",
            older if its.not_sent else "",
        )

    service, now = visit.service, visit.local(visit.hub.store.now())
    form = forms.recover_form(visit.screen.form, None, now.replace(tzinfo=None))
    if not form.validate():
        return endpoint_pages.detail(visit, app_id, recover_form=form, status=422)
    visit.attempt(start)
    return _back_to(visit, app_id)


def skip(visit: Visit, app_id: str) -> WebResponse:
    service, event_id = visit.service, visit.screen.form.one("event_id")
    visit.attempt(lambda: actions.skipped(service, service.skip(app_id, event_id)))
    return _back_to(visit, app_id)


def act(visit: Visit, app_id: str, name: str) -> WebResponse:
    endpoint, action = visit.service.endpoint(app_id), actions.ACTIONS.get(name)
    if action is None or action.is_for_staff:
        raise NotFound(tr("There is no such page."))
    if not visit.screen.is_post:
        warning = actions.warning(visit.settings, name, [endpoint])
        return _ask(visit, endpoint, tr(action.label), warning)
    if actions.is_confirmed_first(visit.hub, visit.screen.form.one("once")):
        visit.attempt(lambda: action.run(visit.service, app_id))
    else:
        visit.tell(tr(actions.DONE_ALREADY))
    return _back_to(visit, app_id)


def delete(visit: Visit, app_id: str) -> WebResponse:
    def erase() -> str:
        visit.service.delete(app_id)
        return tr("The endpoint was deleted.")

    endpoint = visit.service.endpoint(app_id)
    if visit.screen.is_post:
        visit.attempt(erase)
        return visit.redirect(visit.url("home"))
    warning = tr(
        "This erases its history, with {backlog}. It cannot be undone.",
        backlog=visit.service.health(app_id).backlog,
    )
    return _ask(visit, endpoint, tr("Delete"), warning)


def _ask(visit: Visit, endpoint: EndpointRecord, label: str, warning: str) -> WebResponse:
    return visit.render(
        "confirm",
        label=label,
        name=names_of(visit, visit.service.endpoints())[endpoint.app_id],
        address=address_of(visit, endpoint),
        warning=warning,
        once=uuid.uuid4().hex,
        back=visit.url("endpoint", app_id=endpoint.app_id),
    )
