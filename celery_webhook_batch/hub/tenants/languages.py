"""Finds the translation for a customer. Each is a `.po` file, which is read as it is."""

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
    """The first of these that is allowed and has a translation; or else the project's first."""
    tags = [language_tag(one) for one in wanted if one and LANGUAGE_TAG.fullmatch(one)]
    if allowed := {one.partition("-")[0] for one in settings.languages}:
        tags = [one for one in tags if one.partition("-")[0] in allowed]
    found = (_language(settings.translations, one) for one in (*tags, *settings.languages, "en"))
    return next(filter(None, found))


def accepted(header: str) -> list[str]:
    """Those of an `Accept-Language`, best first."""
    pairs = re.findall(r"([a-zA-Z][\w-]+)\s*(?:;\s*q=([01](?:\.\d+)?))?", header[:500])
    weighted = sorted(((tag, float(q or 1)) for tag, q in pairs), key=lambda one: -one[1])
    return [tag for tag, weight in weighted[:10] if weight]


def problems(settings: Settings) -> Iterator[tuple[str, str]]:
    """For `doctor`."""
    for file in _files(Path(settings.translations)).values() if settings.translations else ():
        try:
            _compiled(file)
        except ConfigurationError as error:
            yield str(error), "Correct it, and save it as UTF-8. It is left out until then."


@lru_cache(maxsize=256)
def locale_of(tag: str) -> Any:
    """Babel's, for numbers and times."""
    from babel import Locale, UnknownLocaleError  # Mail in English does without it.

    try:
        return Locale.parse(tag, sep="-")
    except (UnknownLocaleError, ValueError):
        return locale_of(tag.rpartition("-")[0] or "en")


@lru_cache(maxsize=256)
def _language(projects_folder: str | None, tag: str) -> Language | None:
    parts = tag.split("-")
    names = ["-".join(parts[:count]) for count in range(len(parts), 0, -1)]
    folders = [_files(Path(one)) for one in (projects_folder, OURS) if one]
    files = [its[name] for its in folders for name in names if name in its]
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
    return {one.stem.lower().replace("_", "-"): one for one in folder.glob("*.po")}


@cache
def _compiled(file: Path) -> bytes:
    from babel.messages import mofile, pofile

    try:
        with file.open(encoding="utf-8-sig") as lines:
            catalog = pofile.read_po(lines, abort_invalid=True)
        for message in filter(lambda one: one.id and not one.fuzzy, catalog):
            if unknown := _placeholders(message.string) - _placeholders(message.id):
                raise ValueError(f"{message.id!r} has no {{{min(unknown)}}}")
    except (ValueError, pofile.PoFileError) as error:
        raise ConfigurationError(f"The translation {file} cannot be used: {error}.") from None
    catalog.charset = "utf-8"
    mofile.write_mo(compiled := io.BytesIO(), catalog)
    return compiled.getvalue()


def _placeholders(texts: Any) -> set[str]:
    each = [texts] if isinstance(texts, str) else texts
    return {name for text in each for _, name, *_ in Formatter().parse(text) if name is not None}
