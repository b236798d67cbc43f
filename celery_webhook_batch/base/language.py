"""Translates the texts that a customer may read.

The language is English except while a page or a mail is being rendered. `harness.messages` finds
the texts to translate by parsing the source, so pass each text as a string literal.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from gettext import NullTranslations
from typing import NamedTuple


class Language(NamedTuple):
    """A language's translated texts and its way of formatting numbers."""

    #: The language tag, such as "de" or "en-GB".
    tag: str = "en"
    texts: NullTranslations = NullTranslations()
    format_number: Callable[[float], str] = "{:,}".format


ENGLISH = Language()
_current = ContextVar("language", default=ENGLISH)
current_language = _current.get


@contextmanager
def using_language(language: Language) -> Iterator[None]:
    """Make `language` the current language for the duration of the `with` block."""
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)


def tr(text: str, /, **values: object) -> str:
    """Translate `text` into the current language, and fill its `{name}` fields from `values`."""
    translated = _current.get().texts.gettext(text) if text else ""
    return translated.format(**values) if values else translated


def tr_count(singular: str, plural: str, count: int, /, **values: object) -> str:
    """Translate the singular or the plural text, whichever suits `count`.

    The formatted count fills the `{count}` field, and `values` fill any other fields.
    """
    translated = _current.get().texts.ngettext(singular, plural, count)
    return translated.format(**{"count": number(count), **values})


def tr_later(text: str) -> str:
    """Mark a constant for translation, and return it unchanged.

    Pass the constant to `tr` where it is used.
    """
    return text


def number(value: float) -> str:
    """Format a number with the current language's separators."""
    return _current.get().format_number(value)
