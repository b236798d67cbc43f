"""Decides whether an event contains the text to erase, or only a longer word that includes it.

The decision is made from the event's own JSON. The stored search text only narrows the search,
since an earlier release may have split the event into words differently.
"""

import re
from collections.abc import Iterator

from ...base.encoding import AppId
from ...errors import InvalidEvent
from ..search import search_terms
from ..search.words import ADDRESS_UNDERSCORE

#: The characters that can join the text to its neighbours within one longer word: before a mail
#: address, after one, and on either side of any other word.
_BEFORE_AN_ADDRESS, _AFTER_AN_ADDRESS, _BESIDE_A_WORD = f".+&'-{ADDRESS_UNDERSCORE}", ".-", "_"
#: After a backslash in logged text, these may stand for a line break, a tab or a space. In the
#: search text, they become the first letters of the next word.
_ESCAPED_SPACES = ("n", "r", "t", "xa0")
_ESCAPED_SPACE = f"(?:{'|'.join(_ESCAPED_SPACES)})"


class Phrase:
    """The text to erase, normalised so that it can be matched against events as whole words."""

    def __init__(self, text: object) -> None:
        self.forms = search_terms.forms_of(text if isinstance(text, AppId) else "")
        if not self.forms:
            raise InvalidEvent("The text to erase must have a word or a number in it.")
        self._words = self.forms[0].split()
        self.longest_word = max(self.forms[0].replace(ADDRESS_UNDERSCORE, " ").split(), key=len)
        #: A query by id if the text is an event id or a webhook id, and otherwise an empty query.
        self.by_id = search_terms.id_query(text)

    @property
    def search_substrings(self) -> list[str]:
        """Return substrings with which a database query can narrow down the candidate events.

        If an event contains the phrase, even as part of a longer word, then its stored search text
        contains at least one of these substrings.
        """
        if "@" in self.forms[0]:
            return [form.strip() for form in self.forms]
        edges = [(before, after) for before in " _" for after in " _"]
        return [
            *(before + form.strip() + after for form in self.forms for before, after in edges),
            *(f" {escape}{word} " for escape in _ESCAPED_SPACES for word in self._words[:3]),
        ]

    def match_event(self, event: str) -> tuple[bool, list[str]]:
        """Return whether the event's JSON contains the phrase as whole words, and the near matches.

        Near matches are longer words that include the phrase, such as `user_42` for `42`. They are
        listed only if the event does not contain the phrase itself.
        """
        is_plain = event.isascii() and not any(escape in event for escape in "\\%&")
        # A quick exit, which most events take.
        if is_plain and self.longest_word not in event.lower():
            return False, []
        search_text = search_terms.search_text_of([event])
        if any(form in search_text for form in self.forms):
            return True, []
        return False, list(dict.fromkeys(self._longer_texts(search_text, event)))

    def _longer_texts(self, search_text: str, event: str) -> Iterator[str]:
        """Yield the longer texts in an event that include the phrase, such as `user_42` for `42`.

        Escaped whitespace directly before the phrase also makes a longer text, because the escape's
        letters join the first word. For example, `42` after a backslash and `n` is yielded as
        `n42`.
        """
        first, last = self._words[0], self._words[-1]
        before = _BEFORE_AN_ADDRESS if "@" in first else _BESIDE_A_WORD
        after = _AFTER_AN_ADDRESS if "@" in last else _BESIDE_A_WORD
        starts = "|".join(re.escape(word.split(ADDRESS_UNDERSCORE)[0]) for word in self._words)
        if re.search(rf"(?i)\\{_ESCAPED_SPACE}(?:{starts})", event):
            gap = f" (?:{_ESCAPED_SPACE} )*{_ESCAPED_SPACE}?"
            pattern = f"(?<= ){_ESCAPED_SPACE}?{gap.join(map(re.escape, self._words))}(?= )"
            yield from (
                text.replace(ADDRESS_UNDERSCORE, "_") for text in re.findall(pattern, search_text)
            )
        for form in self.forms:
            for match in re.finditer(re.escape(form.strip()), search_text):
                start, end = match.span()
                if search_text[start - 1] in f" {before}" and search_text[end] in f" {after}":
                    start, end = search_text.rindex(" ", 0, start) + 1, search_text.index(" ", end)
                    yield search_text[start:end].replace(ADDRESS_UNDERSCORE, "_")
