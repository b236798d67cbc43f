"""Renders the templates with Jinja2, where there is no Django."""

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
    """As in Django, a block sees the variables of the loop around it."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r"{% block (\w+) %}", r"{% block \1 scoped %}", source)


class _Environment(Environment):
    def join_path(self, template: str, parent: str) -> str:
        """As in Django, a project's template can extend ours of the same name."""
        return f"{_ORIGINAL}/{template}" if template == parent else template


@lru_cache(maxsize=1)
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
    # With the context, or Jinja2 would translate a literal once, when it compiles.
    environment.filters["tr"] = pass_context(lambda _, text: Markup(as_html(text)))
    return environment


def render(projects_folder: str | None, name: str, context: Mapping[str, Any]) -> str:
    return _environment(projects_folder).get_template(name).render(context)
