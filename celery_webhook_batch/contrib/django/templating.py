"""Renders the portal's pages and the mails with Django's templates, whatever `TEMPLATES` says."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.template import Engine, Library, engines
from django.template.backends.django import DjangoTemplates
from django.template.context import make_context
from django.utils import translation
from django.utils.safestring import mark_safe

from ...base.language import current_language
from ...web.templating import FOLDER, as_html
from .project import webhook_settings

_FILES = "django.template.loaders.filesystem.Loader"

register = Library()
register.filter("tr", lambda text: mark_safe(as_html(text)))


def render(name: str, context: Mapping[str, Any], request: HttpRequest | None = None) -> str:
    projects = next((one.engine for one in engines.all() if isinstance(one, DjangoTemplates)), None)
    make = _engine.__wrapped__ if settings.DEBUG else _engine  # There, an edit shows at once.
    template = make(projects, webhook_settings().portal_templates).get_template(name)
    with translation.override(current_language().tag):  # For the project's own texts.
        return template.render(make_context(dict(context), request))


@lru_cache(maxsize=1)
def _engine(projects: Engine | None, folder: str | None) -> Engine:
    """The project's own, which then also looks among our templates."""
    own, ours = projects or Engine(), [FOLDER, Path(__file__).parent / "templates"]
    return Engine(
        dirs=own.dirs,
        context_processors=own.context_processors,
        debug=own.debug,
        loaders=[
            (_FILES, [folder] if folder else []),
            *own.loaders,
            ("django.template.loaders.cached.Loader", [(_FILES, ours)]),
        ],
        libraries=own.libraries,
        builtins=[*own.builtins, __name__],
    )
