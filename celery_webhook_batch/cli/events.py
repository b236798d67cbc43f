"""The commands that find, show and erase the events in the database.

Each command imports the database code only when it runs.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ..base.text import plural
from .common import (
    TIME_HELP,
    format_utc,
    json_option,
    limit_option,
    parse_time,
    print_json,
    project_hub,
    row_limit,
    say,
    yes_option,
)
from .tables import table

if TYPE_CHECKING:
    from ..hub.erasure.findings import Erased
    from ..hub.records import LoggedEvent


def _describe(event: LoggedEvent) -> dict[str, Any]:
    """Return an event's JSON fields, with its tenant and its delivery state at each endpoint."""
    return {**json.loads(event.body), "tenant": event.tenant, "deliveries": event.deliveries}


def _summarize_deliveries(event: LoggedEvent) -> str:
    """Summarise an event's deliveries as in "2 delivered, 1 waiting", or as "unwanted" if none."""
    counts = sorted(Counter(event.deliveries.values()).items())
    return ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in counts) or "unwanted"


@click.group()
def events() -> None:
    """Find and show published events."""


@events.command()
@click.argument("words", nargs=-1)
@click.option("--tenant", help="Only this tenant's events.")
@click.option("--type", "event_type", help="Only events of this type.")
@click.option("--endpoint", metavar="APP", help="Only events for the endpoint with this app id.")
@click.option(
    "--state",
    help="Only events with a delivery in this state: waiting, delivered, set_aside, not_sent, "
    "dismissed, outdated or expired.",
)
@click.option(
    "--data", metavar="JSON", help='Only events whose data has these values, as in {"shop.id": 7}.'
)
@click.option("--since", callback=parse_time, help=f"Only events since this time. {TIME_HELP}")
@click.option(
    "--until", callback=parse_time, help="Only events until this time, written like --since."
)
@click.option(
    "--before", metavar="EVENT_ID", help="Only events older than this one, for the next page."
)
@limit_option(20)
@json_option
def find(words: tuple[str, ...], limit: int | None, as_json: bool, **options: Any) -> None:
    """Search the published events, newest first.

    An event matches if its type or data contains each of WORDS as a whole word. In place of words,
    you can give an event id or a webhook id.
    """
    from ..hub.search import event_search, excerpts, search_terms

    filters = {name: value for name, value in options.items() if value is not None}
    filters |= {"words": " ".join(words)} if words else {}
    try:
        filters |= {"data": json.loads(filters["data"])} if "data" in filters else {}
    except (ValueError, RecursionError):
        raise click.UsageError('--data must be a JSON object, as {"shop.id": 7}.') from None
    max_rows = row_limit(limit, 20, as_json)
    with project_hub() as hub, hub.store.long_work():
        matches = event_search.events(hub, filters, max_rows and max_rows + 1)
    shown, query = matches[:max_rows], search_terms.words_query(" ".join(words))
    if as_json:
        print_json(list(map(_describe, shown)))
        return

    def row_of(event: LoggedEvent) -> tuple[str, ...]:
        pieces = excerpts.excerpt_of(event.body[: excerpts.MAX_CHARACTERS_READ], query)
        state, data = _summarize_deliveries(event), "".join(text for text, _ in pieces)
        time = format_utc(event.created_at)
        return time, event.event_id, event.tenant, event.event_type, state, data

    rows = list(map(row_of, shown))
    header = ("TIME (UTC)", "EVENT ID", "TENANT", "TYPE", "STATE", "DATA")
    say(*table(header, rows) if rows else ["No event matches."])
    if len(shown) < len(matches):
        say(f"There are more; --before {shown[-1].event_id} shows the next.")


@events.command()
@click.argument("event_id")
@json_option
def show(event_id: str, as_json: bool) -> None:
    """Show an event, its deliveries and their attempts.

    EVENT_ID is an id that `events find` lists.
    """
    from ..hub.search.search_terms import EventSearch, Query, id_query

    query = Query(event_id=id_query(event_id).event_id)
    with project_hub() as hub:
        if not (matches := hub.store.find_events(EventSearch([query]), 1)):
            raise click.ClickException("There is no such event. See `events find`.")
        event, attempts = matches[0], hub.store.past_attempts(query)
    if as_json:
        print_json(_describe(event) | {"attempts": list(map(asdict, attempts))})
        return
    say(f"Event of tenant {event.tenant}:", event.body, "")
    deliveries = list(event.deliveries.items())
    say(
        *table(("APP", "STATE"), deliveries)
        if deliveries
        else ["No endpoint was subscribed to this event."],
        "",
    )
    rows = [
        (
            format_utc(attempt.at),
            attempt.app_id,
            attempt.webhook_id,
            attempt.error or attempt.status,
            attempt.response[:200],
        )
        for attempt in attempts
    ]
    header = ("TIME (UTC)", "APP", "WEBHOOK ID", "RESULT", "RESPONSE")
    say(*table(header, rows) if rows else ["No attempt is on record."])


def _covered_lines(erased: Erased) -> list[str]:
    """Return the lines that say how many matches an erasure covers, and where they are stored."""
    places = {"the history": erased.history, "the outbox": erased.outbox, "Redis": erased.redis}
    texts = {"answers": erased.answers, "rendered bodies": erased.rendered}
    return [
        f"Published: {plural(erased.events, 'event')}",
        *(
            f"For endpoint {app_id!r}, in {place}: {plural(count, 'event')}"
            for place, counts in places.items()
            for app_id, count in sorted(counts.items())
        ),
        *(f"Requests with the text in their {what}: {n:,}" for what, n in texts.items() if n),
    ]


def _remaining_lines(erased: Erased) -> list[str]:
    """Return the output lines that list the matches which an erasure does not remove.

    Some belong to tenants or endpoints that were not selected. Others contain the search text only
    inside a longer text, such as `user_42` for `42`.
    """
    from ..hub.erasure.findings import describe_out_of_scope

    out_of_scope = describe_out_of_scope(erased)
    sections = {
        "These matches stay. To erase them too, give their --tenant or --app:": out_of_scope,
        "These longer texts stay. If one means the same thing, erase it separately:": [
            f"{text} ({place}): {excerpt}" for text, place, excerpt in erased.ambiguous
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
@click.option("--tenant", help="Erase this tenant's events.")
@click.option(
    "--all-tenants",
    is_flag=True,
    help="Erase every tenant's events. Without --app, this also covers every endpoint in the "
    "settings.",
)
@click.option(
    "--app",
    "app_ids",
    multiple=True,
    help="Also erase the buffer_event events of the endpoint with this app id. Can be repeated.",
)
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
    """Erase every event that contains TEXT.

    TEXT must appear as consecutive whole words. Give either --tenant or --all-tenants. Unless you
    give --force, the command first shows what matches and asks for confirmation. There is no undo.
    """
    from ..hub.erasure.text_erasure import erase_text

    if all_tenants == (tenant is not None):
        raise click.UsageError("Give either --tenant or --all-tenants.")
    with project_hub() as hub:
        if dry_run or not force:
            erased = erase_text(hub, text, tenant, app_ids, dry_run=True)
            examples = [f"  {place}: {event[:200]}" for place, event in erased.examples[:10]]
            if not (dry_run and as_json):
                say(*_covered_lines(erased), *examples, *_remaining_lines(erased), err=as_json)
        if not dry_run:
            if not (force or erased.total or erased.answers or erased.rendered):
                raise click.ClickException(
                    "Nothing matches for the given tenants and endpoints, so nothing was erased."
                )
            if not force:
                click.confirm("Erase all that? There is no undo.", abort=True, err=True)
            erased = erase_text(hub, text, tenant, app_ids, dry_run=False)
    if as_json:
        ambiguous = [entry._asdict() for entry in erased.ambiguous]
        print_json(
            vars(erased) | {"ambiguous": ambiguous, "total": erased.total, "dry_run": dry_run}
        )
    elif not dry_run:
        say(f"Erased {plural(erased.total, 'event')}.")
        if not erased.is_finished:
            say("The periodic `recover` task will finish the erasure in Redis.")
        for line in _remaining_lines(erased):
            say(line)
