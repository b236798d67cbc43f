"""The portal's form for sending past events to an endpoint, and the progress of its jobs."""

import uuid
from datetime import datetime
from typing import Any

from ...base.language import number, tr, tr_count, tr_later
from ...base.text import sentences
from ...errors import WrongState
from ...hub.endpoints.changes import require_enabled
from ...hub.errors import LimitReached
from ...hub.jobs.progress import progress
from ...hub.records import SENDING_KINDS, Count
from .. import actions
from ..http_messages import WebResponse
from ..outcomes import describe_number, describe_queued
from . import forms
from .visit import Visit
from .wording import names_of, what_is_stored

#: The form's choices, by their keys in the result of `TenantWebhooks.count_past_events`.
_CHOICES = {
    "recover": tr_later("Events that were not sent or were set aside"),
    "backfill": tr_later(
        "Events from before this endpoint was added, or that it did not subscribe to at the time"
    ),
    "everything": tr_later("Events that were not sent, were set aside or were already delivered"),
}
_SAME_IDS = tr_later(
    "Events keep their ids, so a receiver that remembers an id will drop that event as a duplicate."
)


def send(visit: Visit, app_id: str) -> WebResponse:
    """Show the form for sending past events to an endpoint, or start the job that sends them.

    The customer enters a period, and chooses which of its events to send. The form shows how many
    events each choice covers. If the customer submits a different period from the one that was
    counted, no job starts, and the form is shown again with the new counts.
    """
    service, request = visit.service, visit.page_request
    back = visit.url("endpoint", app_id=app_id)
    try:
        endpoint = require_enabled(service.endpoint(app_id))
    except WrongState as error:
        visit.flash(str(error), is_problem=True)
        return visit.redirect(back)
    now = visit.hub.store.now()
    oldest = visit.hub.store.oldest_event_time(endpoint.tenant_of_events)
    local_now, default_since = (
        visit.local_time(moment).replace(tzinfo=None) for moment in (now, oldest or now)
    )
    form = forms.period_form(
        request.form, default_since.replace(second=0, microsecond=0), local_now
    )
    is_valid = not request.is_post or form.validate()
    since, until = (
        moment and moment.replace(tzinfo=visit.local_time(now).tzinfo)
        for moment in (form["since"].data, form["until"].data)
    )
    period_text, choice = f"{since} {until}", request.form.last("choice")
    wants_to_send = is_valid and bool(request.form.last("send"))
    if wants_to_send and choice in _CHOICES and request.form.last("counted") == period_text:
        if actions.is_first_confirmation(visit.hub, request.form.last("once")):
            visit.run_and_flash(lambda: _start(visit, app_id, choice, since, until))
        else:
            visit.flash(tr(actions.DONE_ALREADY))
        return visit.redirect(back)
    counts, problems = dict[str, Count](), []
    try:
        counts = service.count_past_events(app_id, since, until) if is_valid else {}
    except LimitReached as error:
        problems.append(str(error))
    if wants_to_send:
        changed = tr("The period has changed. Check the new numbers, and then confirm.")
        problems.append(changed if choice in _CHOICES else tr("Choose which events to send."))
    fields = list(map(forms.field_context, form))
    return visit.render(
        "past_events",
        422 if problems or not is_valid else 200,
        name=names_of(visit, service.endpoints())[app_id],
        stored=sentences(what_is_stored(visit), _describe_oldest(visit, oldest)),
        error_summary=forms.error_summary(tr("Nothing was sent."), fields, problems),
        fields=fields,
        zone=visit.local_time(now).tzname(),
        choices=[
            {
                "value": name,
                "label": tr(label),
                "count": _describe_count(counts[name]),
                "is_chosen": name == choice,
            }
            for name, label in _CHOICES.items()
            if counts
        ],
        counted=period_text if counts else "",
        same_id="" if endpoint.polls else tr(_SAME_IDS),
        once=uuid.uuid4().hex,
        back=back,
    )


def progress_context(visit: Visit, app_id: str) -> list[dict[str, Any]]:
    """Return the template's context that shows the progress of the endpoint's jobs.

    It covers every unfinished job, and the latest job that sends past events even if it has
    finished. The texts never say how many events were delivered, because an event that is no longer
    waiting may have been erased instead.
    """
    store = visit.hub.store
    last_sending = store.last_job(app_id, SENDING_KINDS)
    jobs = {job.id: job for job in [*store.unfinished_jobs([app_id]), last_sending] if job}
    contexts = []
    for _, job in sorted(jobs.items()):
        total, remaining, refused, dropped = progress(visit.hub, job)
        started = tr("Started on {time}.", time=visit.format_time(job.created_at))
        is_running = bool(remaining) or not remaining.is_exact
        if job.kind == "dismiss":
            text = tr(
                "Events are being dismissed. Left to do: {count}.", count=describe_number(remaining)
            )
        else:
            text = sentences(
                tr("Past events to send: {count}.", count=describe_number(total)),
                tr("Still waiting: {count}.", count=describe_number(remaining))
                if is_running
                else "",
                tr("Set aside or dismissed since: {count}.", count=number(refused)) * bool(refused),
                tr("Outdated or expired since: {count}.", count=number(dropped)) * bool(dropped),
                "" if is_running or refused or dropped else tr("None is left."),
            )
        contexts.append(
            {
                "id": f"job-{job.id}",
                "text": sentences(started, text),
                "is_running": is_running,
                "done": str(total - remaining),
                "total": str(total) if total.is_exact else "",
            }
        )
    return contexts


def _start(visit: Visit, app_id: str, choice: str, since: datetime, until: datetime | None) -> str:
    """Start the job for one of `_CHOICES`, and return the message to show."""
    service = visit.service
    if choice == "backfill":
        job = service.backfill(app_id, since, until)
    else:
        job = service.recover(app_id, since, until, everything=choice == "everything")
    if job.is_exact and not job.total:
        raise WrongState(tr("That period has no such events, so nothing was sent."))
    return describe_queued(service, app_id, Count(job.total, job.is_exact))


def _describe_oldest(visit: Visit, oldest: datetime | None) -> str:
    if oldest is None:
        return tr("No event is stored at the moment.")
    return tr("The oldest stored event is from {time}.", time=visit.format_time(oldest))


def _describe_count(count: Count) -> str:
    if not (count or count.is_exact):
        return tr("an unknown number of events, since the period is too long to count")
    return tr_count("{count} event", "{count} events", count, count=describe_number(count))
