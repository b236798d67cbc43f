"""Builds the one-line excerpt of an event that a search result shows, with the matches marked."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, groupby, islice

from ...base.text import printable
from . import camel_case
from .search_terms import Query, searched_part
from .words import readable, words_of

#: Only this many characters at the start of an event are used for its excerpt.
MAX_CHARACTERS_READ = 20_000
_LENGTH, _BEFORE_THE_MATCH = 160, 40
#: Splits text at spaces and punctuation, so that a piece never ends inside a word.
_PIECE = re.compile(r'[^\s",:{}\[\]<>()/?=]+')

#: An excerpt: its runs of text, each with whether it is a match to highlight.
Line = list[tuple[str, bool]]


def excerpt_of(event: str, query: Query) -> Line:
    """Return a short excerpt around the query's first match, as `(text, is_match)` pairs.

    `event` is the event's JSON, or the start of it. With no match, the excerpt is from the start.
    """
    text = readable(searched_part(event[:MAX_CHARACTERS_READ]))
    spans = set(_matches(text, query))
    start = max(min(min(spans, default=(0,))[0] - _BEFORE_THE_MATCH, len(text) - _LENGTH), 0)
    shown = range(start, min(start + _LENGTH, len(text)))
    marked = {at for first, end in spans for at in range(first, min(end, shown.stop))}
    line = [
        (printable("".join(text[at] for at in run)), is_marked)
        for is_marked, run in groupby(shown, marked.__contains__)
    ]
    return [*[("…", False)] * (start > 0), *line, *[("…", False)] * (shown.stop < len(text))]


def _matches(text: str, query: Query) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of the query's first match, and of the matches near it.

    The text is split into words only as far as an excerpt around the first match can reach.
    """
    phrases = [phrase.split() for phrase in chain(query.phrases, *query.choices)]
    if not (phrases or query.parts):
        return
    in_names = list(map(camel_case.name_pattern, filter(camel_case.can_be_in_a_name, query.parts)))
    words, stop = _words(text), len(text)
    ahead = deque(islice(words, max(map(len, phrases), default=1)))
    while ahead and ahead[0][1] < stop:
        word, start, end = ahead[0]
        ends = [
            ahead[len(phrase) - 1][2]
            for phrase in phrases
            if word == phrase[0] and [entry[0] for entry in islice(ahead, len(phrase))] == phrase
        ]
        spaced = f" {word.replace('_', ' ')} "
        is_key = text.startswith('":', end)
        if any(part in spaced for part in query.parts) or (
            is_key and any(re.search(pattern, text[start:end]) for pattern in in_names)
        ):
            ends.append(end)
        if ends:
            stop = min(stop, start + _LENGTH)
            yield start, max(ends)
        ahead.popleft()
        ahead.extend(islice(words, 1))


def _words(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield each normalised word of the text, with its start and end offsets.

    If normalising changed a word's spelling, the offsets are those of the whole piece of text that
    the word came from.
    """
    for piece in _PIECE.finditer(text):
        lowered, after = piece[0].lower(), 0
        for word in words_of(piece[0]):
            if len(lowered) == len(piece[0]) and (at := lowered.find(word, after)) >= 0:
                after = at + len(word)
                yield word, piece.start() + at, piece.start() + after
            else:
                yield word, *piece.span()
