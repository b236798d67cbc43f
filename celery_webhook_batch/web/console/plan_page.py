"""The console's page on which staff see and set a tenant's plan and suspension."""

from typing import Any

from wtforms import Form, StringField

from ...errors import InvalidEvent, WrongState
from ...hub.errors import NotAllowed
from ...hub.records import digest
from ...hub.tenants import plans
from ...hub.tenants.records import Plan
from ..http_messages import WebResponse
from ..portal import forms, plan_limits
from .visit import StaffVisit

#: What a field holds for an empty list, since an empty field means that there is no limit.
_NOTHING = "[]"
_LIST_HELP = f"Separate them with commas. Empty means all, and {_NOTHING} allows none."


def show(visit: StaffVisit) -> WebResponse:
    """Show the plan and the suspension, and save the plan if the form was posted."""
    page_request, plan, problems = visit.page_request, visit.service.plan(), dict[str, str]()
    form = forms.build_form(_fields(visit), page_request.form, _as_typed(plan))
    shown = digest(*_as_typed(plan).values())
    if page_request.is_post:
        if not visit.may("change"):
            raise NotAllowed("Your access does not allow this.")
        limits, problems = _parse(visit, form)
        if page_request.form.last("shown") != shown:
            problems[""] = "The plan has changed since you opened it. Check the limits in force."
        if not problems:
            visit.service.set_plan(**limits)
            visit.flash("The plan was saved.")
            return visit.redirect(visit.url("plan"))
    fields = [forms.field_context(form[name], problems.get(name)) for name in Plan._fields]
    since = visit.standing.suspended_at
    return visit.render(
        "console/plan",
        422 if problems else 200,
        limits=plan_limits.limit_texts(visit.settings, visit.plan),
        fields=fields,
        shown=shown,
        error_summary=forms.error_summary(
            "Nothing was saved.", fields, filter(None, [problems.get("")])
        ),
        suspended_since=since and visit.format_time(since),
        suspension_url=visit.url("suspension"),
    )


def _fields(visit: StaffVisit) -> dict[str, Any]:
    most, days = visit.service.most_endpoints, visit.settings.history_days
    kinds = ", ".join(["push", "poll", *visit.settings.destinations])
    return {
        "most_endpoints": StringField("Most endpoints", description=f"Empty means {most:,}."),
        "history_days": StringField("Days of history", description=f"Empty means {days:,}."),
        "rate_limit": StringField(
            "Rate limit for each endpoint", description="Such as 5/s or 100/m. Empty means none."
        ),
        "event_types": StringField(
            "Event types", description=f"Types or patterns, such as order.*. {_LIST_HELP}"
        ),
        "kinds": StringField(
            "Kinds of endpoint",
            description=f"The kinds are {kinds}. {_LIST_HELP}",
        ),
    }


def _as_typed(plan: Plan) -> dict[str, str]:
    def text_of(limit: object) -> str:
        if isinstance(limit, list | tuple):
            return ", ".join(limit) or _NOTHING
        return "" if limit is None else str(limit)

    return {name: text_of(limit) for name, limit in plan._asdict().items()}


def _parse(visit: StaffVisit, form: Form) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the arguments for `set_plan`, and the error of each field that is not valid."""
    limits, problems = dict[str, Any](), {}
    for name in Plan._fields:
        text = (form[name].data or "").strip()
        is_empty_list = name in ("event_types", "kinds") and text == _NOTHING
        limits[name] = [] if is_empty_list else text or None
        try:
            plans.clean_plan(visit.settings, {name: limits[name]})
        except InvalidEvent as error:
            problems[name] = str(error)
    return limits, problems


def change_suspension(visit: StaffVisit) -> WebResponse:
    """Suspend the tenant for the posted `reason`, or end the suspension if `end` is posted."""
    form = visit.page_request.form
    try:
        if "end" in form:
            visit.service.unsuspend()
            visit.flash("The suspension has ended.")
        else:
            visit.service.suspend(form.last("reason"))
            visit.flash("The tenant is suspended. Its events wait.")
    except (InvalidEvent, WrongState) as error:
        visit.flash(str(error), is_problem=True)
    return visit.redirect(visit.url("plan"))
