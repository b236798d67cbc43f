"""Renders the portal's templates with Jinja2, for applications without Django."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import (
    ChainableUndefined,
    ChoiceLoader,
    Environment,
    FileSystemLoader,
    PrefixLoader,
    pass_context,
)
from jinja2.ext import Extension
from markupsafe import Markup

from .templating import FOLDER, as_html

_ORIGINAL = "original"


class _ScopedBlocks(Extension):
    """Makes every block see the variables of the loop around it, as blocks do in Django."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r"{% block (\w+) %}", r"{% block \1 scoped %}", source)


class _Environment(Environment):
    def join_path(self, template: str, parent: str) -> str:
        """Return the name of the template to load when `parent` refers to `template`.

        An application's template may override one of this package's, and also extend it by the same
        name, as in Django. So if the two names are equal, the result names the package's original.
        """
        return f"{_ORIGINAL}/{template}" if template == parent else template


@lru_cache(maxsize=2)
def _environment(folder: str | None) -> Environment:
    loaders = [
        PrefixLoader({_ORIGINAL: FileSystemLoader(FOLDER)}),
        FileSystemLoader([folder, FOLDER] if folder else [FOLDER]),
    ]
    environment = _Environment(
        loader=ChoiceLoader(loaders),
        autoescape=True,
        undefined=ChainableUndefined,
        extensions=[_ScopedBlocks],
    )
    # Without `pass_context`, Jinja2 would translate a literal only once, when it compiles the
    # template.
    environment.filters["tr"] = pass_context(lambda _, text: Markup(as_html(text)))
    return environment


def render(overrides_folder: str | None, name: str, context: Mapping[str, Any]) -> str:
    """Render a template. A file in `overrides_folder` takes the place of the package's own."""
    return _environment(overrides_folder).get_template(name).render(context)
