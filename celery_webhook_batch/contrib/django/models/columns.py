"""How names are compared in columns."""

from typing import Any

from django.db import models
from django.db.models.lookups import Exact


class _Exact(Exact):
    def as_mysql(self, compiler: Any, connection: Any) -> Any:
        """Its collations ignore case, accents and end spaces. The plain test finds the index."""
        plain, values = self.as_sql(compiler, connection)
        return f"({plain} AND BINARY {plain})", [*values, *values]


class NameField(models.CharField):
    """It equals only the very same text, in any database."""

    def get_lookup(self, lookup_name: str) -> Any:
        return _Exact if lookup_name == "exact" else super().get_lookup(lookup_name)

    def deconstruct(self) -> Any:
        name, _, arguments, options = super().deconstruct()
        return name, "django.db.models.CharField", arguments, options
