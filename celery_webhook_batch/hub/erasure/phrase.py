"""Decides whether an event has the text to erase, or only a longer word that may mean the same.

The decision is made from the event itself. A stored search text only narrows the search, since an
earlier release may have divided the event into words in another way.
"""

import re
from collections.abc import Iterator

from ...base.encoding import AppId
from ...errors import InvalidEvent
from ..search import search_terms
from ..search.words import GLUE

#: What can join a text to its neighbours within one word.
_BEFORE_AN_ADDRESS, _AFTER_AN_ADDRESS, _BESIDE_A_WORD = f".+&'-{GLUE}", ".-", "_"
#: After a backslash in a logged text, these may stand for a line break, a tab or a space. The
#: search text has them as the first letters of the next word.
_ESCAPED_SPACES = ("n", "r", "t", "xa0")
_ESCAPED_SPACE = f"(?:{'|'.join(_ESCAPED_SPACES)})"


class Phrase:
    def __init__(self, text: object) -> None:
        self.forms = search_terms.forms_of(text if isinstance(text, AppId) else "")
        if not self.forms:
            raise InvalidEvent("The text to erase must have a word or a number in it.")
        self._words = self.forms[0].split()
        self.longest_word = max(self.forms[0].replace(GLUE, " ").split(), key=len)
        #: Finds the events that the text names, if it is an event id or a webhook id.
        self.by_id = search_terms.id_query(text)

    @property
    def clues(self) -> list[str]:
        """Return texts of which the search text has one, if the event matches or is ambiguous."""
        if "@" in self.forms[0]:
            return [form.strip() for form in self.forms]
        edges = [(before, after) for before in " _" for after in " _"]
        return [
            *(before + form.strip() + after for form in self.forms for before, after in edges),
            *(f" {escape}{word} " for escape in _ESCAPED_SPACES for word in self._words[:3]),
        ]

    def look_in(self, event: str) -> tuple[bool, list[str]]:
        """Return whether the event has the phrase; and if not, the longer texts that contain it."""
        is_plain = event.isascii() and not any(escape in event for escape in "\\%&")
        if is_plain and self.longest_word not in event.lower():  # Most end here, which is quick.
            return False, []
        search_text = search_terms.search_text_of([event])
        if any(form in search_text for form in self.forms):
            return True, []
        return False, list(dict.fromkeys(self._longer_texts(search_text, event)))

    def _longer_texts(self, search_text: str, event: str) -> Iterator[str]:
        first, last = self._words[0], self._words[-1]
        before = _BEFORE_AN_ADDRESS if "@" in first else _BESIDE_A_WORD
        after = _AFTER_AN_ADDRESS if "@" in last else _BESIDE_A_WORD
        starts = "|".join(re.escape(word.split(GLUE)[0]) for word in self._words)
        if re.search(rf"(?i)\\{_ESCAPED_SPACE}(?:{starts})", event):
            gap = f" (?:{_ESCAPED_SPACE} )*{_ESCAPED_SPACE}?"
            pattern = f"(?<= ){_ESCAPED_SPACE}?{gap.join(map(re.escape, self._words))}(?= )"
            yield from (text.replace(GLUE, "_") for text in re.findall(pattern, search_text))
        for form in self.forms:
            for found in re.finditer(re.escape(form.strip()), search_text):
                start, end = found.span()
                if search_text[start - 1] in f" {before}" and search_text[end] in f" {after}":
                    start, end = search_text.rindex(" ", 0, start) + 1, search_text.index(" ", end)
                    yield search_text[start:end].replace(GLUE, "_")
