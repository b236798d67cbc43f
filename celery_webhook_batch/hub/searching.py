"""Reduces an event's JSON, and what a person types, to one form in which they can be compared."""

import json
import re
import unicodedata
from typing import Literal

_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|.)")
_SPACE_BY_PUNCTUATION = re.compile(r" (?=[:,{}\[\]])|(?<=[:,{}\[\]]) ")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def fold(text: str) -> str:
    """Case, the width of characters, and the kind and place of white space make no difference."""
    text = unicodedata.normalize("NFKC", _UNSTORABLE.sub(" ", text)).casefold()
    return _SPACE_BY_PUNCTUATION.sub("", " ".join(text.split()))


def fold_json(body: str) -> str:
    return fold(_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), body))


def interpret(text: str) -> tuple[Literal["event_id", "webhook_id", "text"], str]:
    """What a person is looking for, and the form in which to compare it."""
    folded = fold(text)
    if re.fullmatch(r"evt_[0-9a-f]{32}", folded):
        return "event_id", folded
    return "webhook_id" if re.fullmatch(r"msg_[0-9a-f]{32}", folded) else "text", folded
