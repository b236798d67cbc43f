"""The `slack` and `discord` formats, which turn an event into a short chat message.

An event's text may come from anyone. It is therefore put only in fields that the chat service shows
literally, with no markup, mentions or links.
"""

import html
import json
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..base.published import is_published
from ..base.version import __version__
from .format import Format, Recipient, ServiceRules
from .signers import unsigned

#: These two limits keep a message under Discord's 2,000 characters, even if Discord counts every
#: character as two.
_MAX_VALUE_LINES, _MAX_LINE_LENGTH = 10, 80
#: Slack's limit on the text of a section block, measured after escaping.
_MAX_SLACK_TEXT_LENGTH = 3000
_SUPPRESS_EMBEDS = 1 << 2
#: The zero-width non-joiner and joiner. Other invisible characters are removed, but Persian, Indic
#: scripts and emoji need these two.
_JOINERS = "\u200c\u200d"
#: Replaces angle brackets with look-alikes. Slack needs real ones escaped, but Mattermost, which
#: takes the same format, would show the escapes inside a code block.
_NO_ANGLE_BRACKETS = str.maketrans("<>", "\u2039\u203a")
#: Slack and Discord answer 404 for a webhook that was deleted, so 404 is treated like 410.
_GONE_STATUSES = (404, 410)


def _render_slack(event: Any, endpoint: Recipient) -> dict[str, Any]:
    lines = _message_lines(event)
    escaped = [html.escape(line, quote=False) for line in lines]
    while len(text := "\n".join(escaped)) > _MAX_SLACK_TEXT_LENGTH:
        escaped[-2:] = ["…"]
    return {
        # Slack shows `text` only in notifications. Mattermost shows only `text`, as Markdown.
        "text": _code_block(lines).translate(_NO_ANGLE_BRACKETS),
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
        ],
        "parse": "none",
        **dict.fromkeys(["mrkdwn", "link_names", "unfurl_links", "unfurl_media"], False),
    }


def _render_discord(event: Any, endpoint: Recipient) -> dict[str, Any]:
    return {
        "content": _code_block(_message_lines(event)),
        "allowed_mentions": {"parse": []},
        "flags": _SUPPRESS_EMBEDS,
    }


def _code_block(lines: list[str]) -> str:
    """Return the lines as a Markdown code block, in which markup, mentions and links are inert.

    Backticks are replaced, because they could end the block early.
    """
    text = "\n".join(lines).replace("`", "'")
    return f"```\n{text}\n```"


def _message_lines(event: Any) -> list[str]:
    """Return a message's lines: a headline, the event's id if published, and its first values."""
    fields = event if isinstance(event, dict) else {}
    headline, data, ids = str(fields.get("type", "")).strip() or "event", event, []
    if is_published(event):
        headline += f" for {event['tenant']}" if "tenant" in event else ""
        data, ids = event["data"], [f"event id: {event['id']}"]
    elif fields:
        data = {key: value for key, value in fields.items() if key not in ("type", "test")}
    values = list(islice(_value_lines(data), _MAX_VALUE_LINES + 1))
    values[_MAX_VALUE_LINES:] = ["…"] * (len(values) > _MAX_VALUE_LINES)
    return list(map(_shorten, ["Test: " * (fields.get("test") is True) + headline, *ids, *values]))


def _value_lines(data: Any) -> Iterator[str]:
    """Yield a `path: value` line for each value in the data, with the least nested first."""
    queue = deque([("", data)])
    while queue:
        path, value = queue.popleft()
        if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            prefix = f"{path[:_MAX_LINE_LENGTH]}." if path else ""
            queue += ((f"{prefix}{key}", item) for key, item in value.items())
        else:
            items = value[:_MAX_LINE_LENGTH] if isinstance(value, list) and value else [value]
            text = ", ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
            yield f"{path}: {text}" if path else text


def _shorten(line: str) -> str:
    """Return the text as one short line, without control or invisible characters.

    Such characters could disguise what the text says.
    """
    text = "".join(
        char
        for char in " ".join(line.split(maxsplit=_MAX_LINE_LENGTH))[: 4 * _MAX_LINE_LENGTH]
        if char in _JOINERS or unicodedata.category(char) not in ("Cc", "Cf", "Cs")
    )
    return (text or "-") if len(text) <= _MAX_LINE_LENGTH else text[: _MAX_LINE_LENGTH - 1] + "…"


def _discord_rules(target: str) -> ServiceRules:
    """Return Discord's rules for requests to `target`, the path and query of a webhook URL.

    Before version 8 of Discord's API, `Retry-After` is in milliseconds.
    """
    path, _, query = target.partition("?")
    # Without `wait`, Discord may answer 204 for a message that it did not save.
    other_params = [part for part in query.split("&") if part and part.partition("=")[0] != "wait"]
    version = re.search(r"/api/v(\d{1,3})/", path)
    return ServiceRules(
        target=f"{path}?{'&'.join([*other_params, 'wait=true'])}",
        user_agent=f"DiscordBot (pkg:pypi/celery-webhook-batch, {__version__})",
        gone_statuses=_GONE_STATUSES,
        retry_after_unit=1 if version and int(version[1]) >= 8 else 0.001,
    )


def service_rules(endpoint_format: Format, target: str) -> ServiceRules | None:
    """Return the chat service's special HTTP rules for the Slack or Discord format.

    Return `None` for any other format. `target` is the path and query of the endpoint's URL.
    """
    if endpoint_format.render is _render_discord:
        return _discord_rules(target)
    return (
        ServiceRules(gone_statuses=_GONE_STATUSES)
        if endpoint_format.render is _render_slack
        else None
    )


SLACK = Format(_render_slack, unsigned, label="Slack", rate_limit=1)
DISCORD = Format(_render_discord, unsigned, label="Discord", rate_limit=30 / 60)
#: The official hosts of each chat service, keyed by its format's `render` function.
HOSTS: dict[Any, tuple[str, ...]] = {
    _render_slack: ("hooks.slack.com", "hooks.slack-gov.com"),
    _render_discord: ("discord.com", "ptb.discord.com", "canary.discord.com", "discordapp.com"),
}
