"""One line of an event, with what a search found in it marked."""

import re
from collections.abc import Iterator
from itertools import chain, groupby

from ...base.text import printable
from .search_terms import Query, searched_part
from .words import readable, words_of

#: So much of an event is looked at, in characters.
READ = 20_000
_LENGTH, _BEFORE_THE_MATCH = 160, 40
#: A piece never ends inside a word.
_PIECE = re.compile(r'[^\s",:{}\[\]<>()/?=]+')

#: Each text, with whether it is marked.
Line = list[tuple[str, bool]]


def line_of(event: str, query: Query) -> Line:
    """It is around the first match. `event` is the JSON, or its start."""
    text = readable(searched_part(event[:READ]))
    spans = set(_matches(text, query))
    start = max(min(min(spans, default=(0,))[0] - _BEFORE_THE_MATCH, len(text) - _LENGTH), 0)
    places = range(start, min(start + _LENGTH, len(text)))
    marked = {at for first, end in spans for at in range(first, min(end, places.stop))}
    line = [
        (printable("".join(text[at] for at in run)), is_marked)
        for is_marked, run in groupby(places, marked.__contains__)
    ]
    return [*[("…", False)] * (start > 0), *line, *[("…", False)] * (places.stop < len(text))]


def _matches(text: str, query: Query) -> Iterator[tuple[int, int]]:
    if not (query.phrases or query.parts or query.choices):
        return
    words = list(_words(text))
    for wanted in map(str.split, chain(query.phrases, *query.choices)):
        for n, (word, start, _) in enumerate(words):
            if word == wanted[0] and [one[0] for one in words[n : n + len(wanted)]] == wanted:
                yield start, words[n + len(wanted) - 1][2]
    for word, start, end in words:
        if any(part in f" {word.replace('_', ' ')} " for part in query.parts):
            yield start, end


def _words(text: str) -> Iterator[tuple[str, int, int]]:
    """Each with its place. One that is spelled otherwise in the text gets its whole piece's."""
    for piece in _PIECE.finditer(text):
        lowered, after = piece[0].lower(), 0
        for word in words_of(piece[0]):
            if len(lowered) == len(piece[0]) and (at := lowered.find(word, after)) >= 0:
                after = at + len(word)
                yield word, piece.start() + at, piece.start() + after
            else:
                yield word, *piece.span()
