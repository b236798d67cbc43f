"""Short messages for Slack's and Discord's incoming webhooks.

An event's text may come from anyone, so it stands only where the service takes it literally.
"""

import html
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..base.published import is_published
from ..base.text import printable
from .format import Format, Recipient
from .signers import unsigned

#: Together they keep a message under Discord's 2,000 characters, even if each counts as two.
_MOST_LINES, _LONGEST_LINE = 10, 80
#: Of a section's text, after escaping.
_SLACK_CHARACTERS = 3000
_SUPPRESS_EMBEDS = 1 << 2


def _slack(event: Any, endpoint: Recipient) -> dict[str, Any]:
    lines = [html.escape(line, quote=False) for line in _lines(event)]
    while len(text := "\n".join(lines)) > _SLACK_CHARACTERS:
        lines[-2:] = ["…"]
    return {
        # With blocks, this is only for notifications.
        "text": lines[0],
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
        ],
        "parse": "none",
        **dict.fromkeys(["mrkdwn", "link_names", "unfurl_links", "unfurl_media"], False),
    }


def _discord(event: Any, endpoint: Recipient) -> dict[str, Any]:
    # A block of code has no markup and no link, and only a backtick could end it.
    text = "\n".join(_lines(event)).replace("`", "'")
    return {
        "content": f"```\n{text}\n```",
        "allowed_mentions": {"parse": []},
        "flags": _SUPPRESS_EMBEDS,
    }


def _lines(event: Any) -> list[str]:
    """A headline, and then the first values of its data."""
    fields = event if isinstance(event, dict) else {}
    headline, data = str(fields.get("type", "")).strip() or "event", event
    if is_published(event):
        headline += f" for {event['tenant']}" if "tenant" in event else ""
        data = event["data"]
    elif fields:
        data = {key: value for key, value in fields.items() if key not in ("type", "test")}
    values = list(islice(_values("", data), _MOST_LINES + 1))
    values[_MOST_LINES:] = ["…"] * (len(values) > _MOST_LINES)
    return list(map(_short, ["Test: " * (fields.get("test") is True) + headline, *values]))


def _values(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and len(path) < _LONGEST_LINE:
        for key, item in value.items():
            yield from _values(f"{path}.{key}" if path else key, item)
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield f"{path}: {text}" if path else text


def _short(line: str) -> str:
    text = printable(line[: _LONGEST_LINE + 1])
    return text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"


SLACK = Format(_slack, unsigned, label="Slack", rate_limit=1)
DISCORD = Format(_discord, unsigned, label="Discord", rate_limit=30 / 60)
#: By their `render`: where the services themselves take messages.
HOSTS: dict[Any, tuple[str, ...]] = {
    _slack: ("hooks.slack.com", "hooks.slack-gov.com"),
    _discord: ("discord.com", "ptb.discord.com", "canary.discord.com", "discordapp.com"),
}
