"""Renders portal pages and mails with Django's template engine, even if `TEMPLATES` has none."""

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

_FILESYSTEM_LOADER = "django.template.loaders.filesystem.Loader"

register = Library()
register.filter("tr", lambda text: mark_safe(as_html(text)))


def render(name: str, context: Mapping[str, Any], request: HttpRequest | None = None) -> str:
    """Render a portal or mail template in the customer's language, and return the text."""
    project_engine = next(
        (backend.engine for backend in engines.all() if isinstance(backend, DjangoTemplates)), None
    )
    # With DEBUG on, bypass the cache so that an edit to a template shows at once.
    get_engine = _make_engine.__wrapped__ if settings.DEBUG else _make_engine
    template = get_engine(project_engine, webhook_settings().portal_templates).get_template(name)
    # This translates any texts of the application's own in templates that it overrides.
    with translation.override(current_language().tag):
        return template.render(make_context(dict(context), request))


def render_original(name: str, context: Mapping[str, Any]) -> str:
    """Render a template as the package ships it, ignoring any override by the project."""
    return _make_engine(None, None).get_template(name).render(make_context(dict(context)))


@lru_cache(maxsize=2)
def _make_engine(project_engine: Engine | None, folder: str | None) -> Engine:
    """Return a copy of the project's template engine that also finds this package's templates.

    It looks in `folder` first, then in the project's usual places, and then in the package.
    """
    base = project_engine or Engine()
    package_folders = [FOLDER, Path(__file__).parent / "templates"]
    return Engine(
        dirs=base.dirs,
        context_processors=base.context_processors,
        debug=base.debug,
        loaders=[
            (_FILESYSTEM_LOADER, [folder] if folder else []),
            *base.loaders,
            ("django.template.loaders.cached.Loader", [(_FILESYSTEM_LOADER, package_folders)]),
        ],
        libraries=base.libraries,
        builtins=[*base.builtins, __name__],
    )
