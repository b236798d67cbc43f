"""Short messages for Slack's and Discord's incoming webhooks.

An event's text may come from anyone, so it stands only where the service takes it literally.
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

#: Together they keep a message under Discord's 2,000 characters, even if each counts as two.
_MOST_LINES, _LONGEST_LINE = 10, 80
#: Of a section's text, after escaping.
_SLACK_CHARACTERS = 3000
_SUPPRESS_EMBEDS = 1 << 2
#: Of the invisible characters, Persian, Indic scripts and emoji need these.
_JOINERS = "\u200c\u200d"
#: Slack needs angle brackets escaped, and Mattermost would show the escapes in a block of code.
_NO_ANGLE_BRACKETS = str.maketrans("<>", "\u2039\u203a")
#: Both services answer 404 for a webhook that was deleted.
_GONE = (404, 410)


def _slack(event: Any, endpoint: Recipient) -> dict[str, Any]:
    lines = _lines(event)
    escaped = [html.escape(line, quote=False) for line in lines]
    while len(text := "\n".join(escaped)) > _SLACK_CHARACTERS:
        escaped[-2:] = ["…"]
    return {
        # Slack shows this only in notifications. Mattermost shows nothing else, as Markdown.
        "text": _code_block(lines).translate(_NO_ANGLE_BRACKETS),
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
        ],
        "parse": "none",
        **dict.fromkeys(["mrkdwn", "link_names", "unfurl_links", "unfurl_media"], False),
    }


def _discord(event: Any, endpoint: Recipient) -> dict[str, Any]:
    return {
        "content": _code_block(_lines(event)),
        "allowed_mentions": {"parse": []},
        "flags": _SUPPRESS_EMBEDS,
    }


def _code_block(lines: list[str]) -> str:
    """A block of code has no markup, mention or link, and only a backtick could end it."""
    text = "\n".join(lines).replace("`", "'")
    return f"```\n{text}\n```"


def _lines(event: Any) -> list[str]:
    """Return a headline, a published event's id, and the first values of the data."""
    fields = event if isinstance(event, dict) else {}
    headline, data, ids = str(fields.get("type", "")).strip() or "event", event, []
    if is_published(event):
        headline += f" for {event['tenant']}" if "tenant" in event else ""
        data, ids = event["data"], [f"event id: {event['id']}"]
    elif fields:
        data = {key: value for key, value in fields.items() if key not in ("type", "test")}
    values = list(islice(_values(data), _MOST_LINES + 1))
    values[_MOST_LINES:] = ["…"] * (len(values) > _MOST_LINES)
    return list(map(_short, ["Test: " * (fields.get("test") is True) + headline, *ids, *values]))


def _values(data: Any) -> Iterator[str]:
    """Yield a line for each value: the top level's first, and then each deeper level's."""
    waiting = deque([("", data)])
    while waiting:
        path, value = waiting.popleft()
        if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            start = f"{path[:_LONGEST_LINE]}." if path else ""
            waiting += ((f"{start}{key}", item) for key, item in value.items())
        else:
            items = value[:_LONGEST_LINE] if isinstance(value, list) and value else [value]
            text = ", ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
            yield f"{path}: {text}" if path else text


def _short(line: str) -> str:
    """Return the text as one short line, without characters that could disguise it."""
    text = "".join(
        char
        for char in " ".join(line.split(maxsplit=_LONGEST_LINE))[: 4 * _LONGEST_LINE]
        if char in _JOINERS or unicodedata.category(char) not in ("Cc", "Cf", "Cs")
    )
    return (text or "-") if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"


def _discord_rules(target: str) -> ServiceRules:
    path, _, query = target.partition("?")
    # Without `wait`, Discord may answer 204 for a message that it did not save.
    kept = [part for part in query.split("&") if part and part.partition("=")[0] != "wait"]
    version = re.search(r"/api/v(\d{1,3})/", path)
    return ServiceRules(
        target=f"{path}?{'&'.join([*kept, 'wait=true'])}",
        user_agent=f"DiscordBot (pkg:pypi/celery-webhook-batch, {__version__})",
        gone_statuses=_GONE,
        retry_after_unit=1 if version and int(version[1]) >= 8 else 0.001,
    )


def rules_of(its_format: Format, target: str) -> ServiceRules | None:
    """Return a chat service's own rules for a URL's path and query, or `None` for other formats."""
    if its_format.render is _discord:
        return _discord_rules(target)
    return ServiceRules(gone_statuses=_GONE) if its_format.render is _slack else None


SLACK = Format(_slack, unsigned, label="Slack", rate_limit=1)
DISCORD = Format(_discord, unsigned, label="Discord", rate_limit=30 / 60)
#: By their `render`: where the services themselves take messages.
HOSTS: dict[Any, tuple[str, ...]] = {
    _slack: ("hooks.slack.com", "hooks.slack-gov.com"),
    _discord: ("discord.com", "ptb.discord.com", "canary.discord.com", "discordapp.com"),
}
