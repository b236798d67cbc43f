"""The portal's page with the tenant's plan, and its usage on each day of a month."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone

from babel.dates import format_date

from ...base.language import current_language, number, tr, tr_count
from ...hub.tenants.languages import locale_of
from ...hub.tenants.plans import count_own
from ...hub.tenants.records import Usage
from ..http_messages import WebResponse
from . import plan_limits
from .visit import Visit

_EARLIEST_MONTH = date(2000, 1, 1)


def show(visit: Visit) -> WebResponse:
    """Show the plan's limits, and the usage in one month.

    The query parameter `month` chooses the month. The default is the current month.
    """
    this_month = visit.hub.store.now().astimezone(timezone.utc).date().replace(day=1)
    month = this_month
    with suppress(ValueError):
        asked_for = date.fromisoformat(f"{visit.page_request.query.last('month')}-01")
        month = min(max(asked_for, _EARLIEST_MONTH), this_month)
    next_month, day = (month + timedelta(days=31)).replace(day=1), timedelta(days=1)
    days = visit.service.usage(_start_of(month), _start_of(next_month - day))
    locale = locale_of(current_language().tag)
    return visit.render(
        "usage",
        section="usage",
        limits=plan_limits.limit_texts(visit.settings, visit.plan),
        in_use=tr_count(
            "You have {count} endpoint of your own.",
            "You have {count} endpoints of your own.",
            count_own(visit.service.endpoints()),
        ),
        heading=tr("Usage in {month}", month=format_date(month, "LLLL y", locale)),
        days=[_row(format_date(usage.day, locale=locale), [usage]) for usage in days],
        total=_row(tr("Total"), days),
        earlier=month > _EARLIEST_MONTH and visit.url("usage", month=f"{month - day:%Y-%m}"),
        later=month < this_month and visit.url("usage", month=f"{next_month:%Y-%m}"),
    )


def _start_of(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=timezone.utc)


def _row(label: str, days: Sequence[Usage]) -> dict[str, str]:
    """Return a row of the table, with the sums of these days' counts."""
    names = ("delivered", "bytes", "attempts")
    sums = {name: number(sum(getattr(usage, name) for usage in days)) for name in names}
    return {"label": label, **sums}
