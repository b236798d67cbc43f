"""Field and index classes that several models use."""

from typing import Any

from django.db import models
from django.db.models.lookups import Exact


class PlainInMigrations(models.Field):
    """A custom field that appears in migrations as the Django field on which it is based.

    The migration files therefore need to import nothing from this package.
    """

    def deconstruct(self) -> Any:
        name, _, arguments, options = super().deconstruct()
        return name, f"django.db.models.{self.get_internal_type()}", arguments, options


class _Exact(Exact):
    def as_mysql(self, compiler: Any, connection: Any) -> Any:
        """Return SQL that compares both normally and as binary.

        MySQL's collations ignore case, accents and trailing spaces, so the binary test is needed
        for an exact match. The normal test lets MySQL use the index.
        """
        plain, values = self.as_sql(compiler, connection)
        return f"({plain} AND BINARY {plain})", [*values, *values]


class NameField(PlainInMigrations, models.CharField):
    """A `CharField` whose `exact` lookup respects case, accents and spaces on every database."""

    def get_lookup(self, lookup_name: str) -> Any:
        return _Exact if lookup_name == "exact" else super().get_lookup(lookup_name)


class SparseIndex(models.Index):
    """An index that leaves out the rows whose first field is NULL, if the database can.

    An `Index` with a `condition` would do the same, but Django's checks warn about it on MySQL.
    """

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **options: Any) -> Any:
        can_leave_out = schema_editor.connection.features.supports_partial_indexes
        condition = models.Q(**{f"{self.fields[0]}__isnull": False}) if can_leave_out else None
        index = models.Index(fields=self.fields, name=self.name, condition=condition)
        return index.create_sql(model, schema_editor, using, **options)
