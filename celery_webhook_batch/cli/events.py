"""The commands about published events, for staff. Each loads the hub only when it runs."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

import click

from ..base.text import plural
from .common import (
    app_argument,
    duration,
    json_option,
    limit_option,
    most_rows,
    print_json,
    project_hub,
    say,
    staff_service,
    yes_option,
)
from .tables import table

if TYPE_CHECKING:
    from ..hub.erasure.findings import Erased
    from ..hub.records import LoggedEvent

_TIME_HELP = "A time such as 2026-12-31T09:30, in UTC; or how long ago, such as 90m, 12h or 2d."


def _time(context: object, option: object, typed: str | None) -> Any:
    ago = duration(context, option, typed)
    return datetime.now(timezone.utc) - ago if isinstance(ago, timedelta) else typed


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S}"


def _described(event: LoggedEvent) -> dict[str, Any]:
    return {**json.loads(event.body), "tenant": event.tenant, "deliveries": event.deliveries}


def _fates(event: LoggedEvent) -> str:
    counts = sorted(Counter(event.deliveries.values()).items())
    return ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in counts) or "unwanted"


@click.group()
def events() -> None:
    """Find and show published events."""


@events.command()
@click.argument("words", nargs=-1)
@click.option("--tenant")
@click.option("--type", "event_type")
@click.option("--endpoint", metavar="APP")
@click.option("--state", help="waiting, delivered, set_aside, not_sent or dismissed.")
@click.option("--data", metavar="JSON", help='Values in its data, as in {"shop.id": 7}.')
@click.option("--since", callback=_time, help=_TIME_HELP)
@click.option("--until", callback=_time)
@click.option("--before", metavar="EVENT_ID", help="Only those before this one, for the next page.")
@limit_option(20)
@json_option
def find(words: tuple[str, ...], limit: int | None, as_json: bool, **options: Any) -> None:
    """Events with these words or this id, newest first."""
    from ..hub.search import event_search, excerpts, search_terms

    filters = {name: value for name, value in options.items() if value is not None}
    filters |= {"words": " ".join(words)} if words else {}
    try:
        filters |= {"data": json.loads(filters["data"])} if "data" in filters else {}
    except (ValueError, RecursionError):
        raise click.UsageError('--data must be a JSON object, as {"shop.id": 7}.') from None
    most = most_rows(limit, 20, as_json)
    with project_hub() as hub, hub.store.long_work():
        found = event_search.events(hub, filters, most and most + 1)
    shown, query = found[:most], search_terms.words_query(" ".join(words))
    if as_json:
        print_json(list(map(_described, shown)))
        return
    rows = [
        (
            *(_utc(one.created_at), one.event_id, one.tenant, one.event_type, _fates(one)),
            "".join(text for text, _ in excerpts.line_of(one.body[: excerpts.READ], query)),
        )
        for one in shown
    ]
    header = ("TIME (UTC)", "EVENT ID", "TENANT", "TYPE", "FATE", "DATA")
    say(*table(header, rows) if rows else ["No event matches."])
    if len(shown) < len(found):
        say(f"There are more; --before {shown[-1].event_id} shows the next.")


@events.command()
@click.argument("event_id")
@json_option
def show(event_id: str, as_json: bool) -> None:
    """One event, its fate at each endpoint, and its attempts."""
    from ..hub.search.search_terms import EventSearch, Query, id_query

    named = Query(event_id=id_query(event_id).event_id)
    with project_hub() as hub:
        if not (found := hub.store.find_events(EventSearch([named]), 1)):
            raise click.ClickException("There is no such event. See `events find`.")
        event, attempts = found[0], hub.store.past_attempts(named)
    if as_json:
        print_json(_described(event) | {"attempts": list(map(asdict, attempts))})
        return
    say(f"Of tenant {event.tenant}:", event.body, "")
    fates = list(event.deliveries.items())
    say(*table(("APP", "FATE"), fates) if fates else ["No endpoint wanted it."], "")
    rows = [
        (_utc(one.at), one.app_id, one.webhook_id, one.status or one.error, one.response[:200])
        for one in attempts
    ]
    header = ("TIME (UTC)", "APP", "WEBHOOK ID", "RESULT", "RESPONSE")
    say(*table(header, rows) if rows else ["No attempt is on record."])


@click.command()
@app_argument
@click.option("--since", callback=_time, help=f"{_TIME_HELP} Default: all that is kept.")
@click.option("--until", callback=_time)
@click.option("--everything", is_flag=True, help="Also the events that were delivered.")
@json_option
def recover(app_id: str, since: Any, until: Any, everything: bool, as_json: bool) -> None:
    """Send what an endpoint missed, or had set aside, oldest first."""
    from ..web.actions import when_sent

    with project_hub() as hub:
        service, name = staff_service(hub, app_id)
        start: Any = datetime(1971, 1, 1) if since is None else since
        total = service.recover(name, start, until, everything=everything).total
        if as_json:
            print_json({"app_id": name, "events": total})
        else:
            say(f"{plural(total, 'event')} will be sent. {when_sent(service, name)}".strip())


def _reach(found: Erased) -> list[str]:
    places = {"the history": found.history, "the outbox": found.outbox, "Redis": found.redis}
    texts = {"answers": found.answers, "rendered bodies": found.rendered}
    return [
        f"Published: {plural(found.events, 'event')}",
        *(
            f"Of app {app_id!r}, in {place}: {plural(count, 'event')}"
            for place, counts in places.items()
            for app_id, count in sorted(counts.items())
        ),
        *(f"Requests with the text in their {what}: {n:,}" for what, n in texts.items() if n),
    ]


def _what_stays(found: Erased) -> list[str]:
    from ..hub.erasure.findings import lines_of_the_left

    sections = {
        "These matches stay. To reach them, give their --tenant or --app:": lines_of_the_left(
            found
        ),
        "These longer texts stay. Erase each one that means the same:": [
            f"{text} ({place}): {excerpt}" for text, place, excerpt in found.ambiguous
        ],
    }
    return [
        line
        for heading, lines in sections.items()
        if lines
        for line in (heading, *(f"  {line}" for line in lines))
    ]


@click.command()
@click.argument("text")
@click.option("--tenant", help="This tenant's events.")
@click.option(
    "--all-tenants", is_flag=True, help="Every tenant's events; with no --app, every app's too."
)
@click.option("--app", "app_ids", multiple=True, help="Also this app's events of buffer_event.")
@click.option("--dry-run", is_flag=True, help="Only show what would be erased.")
@yes_option
@json_option
def erase(
    text: str,
    tenant: str | None,
    all_tenants: bool,
    app_ids: tuple[str, ...],
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Erase every event that has these whole words in a row. It first shows what that is."""
    from ..hub.erasure.text_erasure import erase_text

    if all_tenants == (tenant is not None):
        raise click.UsageError("Give either --tenant or --all-tenants.")
    with project_hub() as hub:
        if dry_run or not force:
            found = erase_text(hub, text, tenant, app_ids, dry_run=True)
            examples = [f"  {place}: {event[:200]}" for place, event in found.examples[:10]]
            if not (dry_run and as_json):
                say(*_reach(found), *examples, *_what_stays(found), err=as_json)
        if not dry_run:
            if not (force or found.total or found.answers or found.rendered):
                raise click.ClickException("Nothing in reach matches, so nothing was erased.")
            if not force:
                click.confirm("Erase all that? There is no undo.", abort=True, err=True)
            found = erase_text(hub, text, tenant, app_ids, dry_run=False)
    if as_json:
        ambiguous = [entry._asdict() for entry in found.ambiguous]
        print_json(vars(found) | {"ambiguous": ambiguous, "total": found.total, "dry_run": dry_run})
    elif not dry_run:
        say(
            f"Erased {plural(found.total, 'event')}.",
            *["Recovery will finish that in Redis."] * (not found.is_finished),
            *_what_stays(found),
        )
