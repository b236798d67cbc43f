"""Translates what a customer may read. Outside a page or a mail, the language is English.

`harness.messages` collects the texts, so each function must be given its text as a literal.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from gettext import NullTranslations
from typing import NamedTuple


class Language(NamedTuple):
    #: Such as de or en-GB.
    tag: str = "en"
    texts: NullTranslations = NullTranslations()
    format_number: Callable[[float], str] = "{:,}".format


ENGLISH = Language()
_current = ContextVar("language", default=ENGLISH)
current_language = _current.get


@contextmanager
def speaking(language: Language) -> Iterator[None]:
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)


def tr(text: str, /, **values: object) -> str:
    """Each of `values` takes the place of its name in braces."""
    translated = _current.get().texts.gettext(text) if text else ""
    return translated.format(**values) if values else translated


def tr_count(one: str, several: str, count: int, /, **values: object) -> str:
    """The text that suits the number, which takes the place of `{count}`."""
    translated = _current.get().texts.ngettext(one, several, count)
    return translated.format(**{"count": number(count), **values})


def tr_later(text: str) -> str:
    """Marks a constant, which is given to `tr` where it is used."""
    return text


def number(value: float) -> str:
    return _current.get().format_number(value)
