"""Chooses a customer's language, and loads its translation directly from `.po` files."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from gettext import GNUTranslations, NullTranslations
from pathlib import Path
from string import Formatter
from typing import Any

from ...base.language import ENGLISH, Language
from ...config.parsing import LANGUAGE_TAG, language_tag
from ...config.settings import Settings
from ...errors import ConfigurationError

logger = logging.getLogger(__name__)

OURS = Path(__file__).parents[2] / "locale"


def choose(settings: Settings, wanted: Iterable[str | None]) -> Language:
    """Return the first wanted language that the settings allow and that has a translation.

    If there is none, fall back to the languages in the settings, and then to English.
    """
    tags = [language_tag(tag) for tag in wanted if tag and LANGUAGE_TAG.fullmatch(tag)]
    if allowed := {tag.partition("-")[0] for tag in settings.languages}:
        tags = [tag for tag in tags if tag.partition("-")[0] in allowed]
    candidates = (*tags, *settings.languages, "en")
    return next(filter(None, (_language(settings.translations, tag) for tag in candidates)))


def parse_accept_language(header: str) -> list[str]:
    """Return the language tags of an `Accept-Language` header, the most preferred first."""
    pairs = re.findall(r"([a-zA-Z][\w-]+)\s*(?:;\s*q=([01](?:\.\d+)?))?", header[:500])
    weighted = sorted(((tag, float(q or 1)) for tag, q in pairs), key=lambda pair: -pair[1])
    return [tag for tag, weight in weighted[:10] if weight]


def problems(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield a problem and its fix for each of the application's `.po` files that cannot be used."""
    for file in _files(Path(settings.translations)).values() if settings.translations else ():
        try:
            _compiled(file)
        except ConfigurationError as error:
            yield str(error), "Correct it, and save it as UTF-8. It is left out until then."


@lru_cache(maxsize=256)
def locale_of(tag: str) -> Any:
    """Return Babel's locale for formatting numbers and times, or the nearest that Babel knows."""
    from babel import Locale, UnknownLocaleError  # Imported late: English mails need no Babel.

    try:
        return Locale.parse(tag, sep="-")
    except (UnknownLocaleError, ValueError):
        return locale_of(tag.rpartition("-")[0] or "en")


@lru_cache(maxsize=256)
def _language(custom_folder: str | None, tag: str) -> Language | None:
    """Load a language, or return `None` if it has no translation.

    The application's own texts take precedence over the package's, and `de-AT` over `de`.
    """
    parts = tag.split("-")
    names = ["-".join(parts[:count]) for count in range(len(parts), 0, -1)]
    folders = [_files(Path(folder)) for folder in (custom_folder, OURS) if folder]
    files = [by_tag[name] for by_tag in folders for name in names if name in by_tag]
    if not files:
        return ENGLISH._replace(tag=tag) if parts[0] == "en" else None
    from babel.numbers import format_decimal

    texts = NullTranslations()
    for file in files:
        try:
            texts.add_fallback(GNUTranslations(io.BytesIO(_compiled(file))))
        except ConfigurationError as error:  # A page in another language is better than none.
            logger.error("%s", error)
    return Language(tag, texts, partial(format_decimal, locale=locale_of(tag)))


@cache
def _files(folder: Path) -> dict[str, Path]:
    """Return the folder's `.po` files by their lower-case language tag."""
    return {file.stem.lower().replace("_", "-"): file for file in folder.glob("*.po")}


@cache
def _compiled(file: Path) -> bytes:
    """Compile a `.po` file to the bytes of a `.mo` file. Raises `ConfigurationError`."""
    from babel.messages import mofile, pofile

    try:
        with file.open(encoding="utf-8-sig") as lines:
            catalog = pofile.read_po(lines, abort_invalid=True)
        for message in filter(lambda entry: entry.id and not entry.fuzzy, catalog):
            if unknown := _placeholders(message.string) - _placeholders(message.id):
                raise ValueError(f"{message.id!r} has no {{{min(unknown)}}}")
    except (ValueError, pofile.PoFileError) as error:
        raise ConfigurationError(f"The translation {file} cannot be used: {error}.") from None
    catalog.charset = "utf-8"
    mofile.write_mo(compiled := io.BytesIO(), catalog)
    return compiled.getvalue()


def _placeholders(texts: Any) -> set[str]:
    forms = [texts] if isinstance(texts, str) else texts
    return {name for text in forms for _, name, *_ in Formatter().parse(text) if name is not None}
