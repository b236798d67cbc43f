"""Columns that are stored encrypted while `encryption_keys` is set, and read either way."""

from typing import Any

from django.core.exceptions import FieldError
from django.db import models

from ....base.concealing import masked
from ....hub.endpoints.encryption import decrypted, encrypted, is_encrypted
from ..project import webhook_settings


def keys() -> Any:
    return webhook_settings().encryption_keys


class _Encrypted(models.Field):
    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        # Sentry records the parameters of queries. A driver may wrap the value, or be given text.
        return masked(super().get_db_prep_save(masked(encrypted(value, keys())), connection))

    def value_to_string(self, obj: models.Model) -> Any:
        """For `dumpdata`."""
        return encrypted(self.value_from_object(obj), keys())

    def get_lookup(self, lookup_name: str) -> Any:
        if lookup_name != "isnull" and keys():  # It would silently match nothing.
            raise FieldError(f"{self.name} is encrypted, so it cannot be filtered by. Try host.")
        return super().get_lookup(lookup_name)

    def deconstruct(self) -> Any:
        """Migrations see the plain column, and so need no key."""
        name, _, arguments, options = super().deconstruct()
        return name, f"django.db.models.{self.get_internal_type()}", arguments, options


def _read(value: Any) -> Any:
    return decrypted(value, keys()) if is_encrypted(value) else value


class EncryptedText(_Encrypted, models.TextField):
    def from_db_value(self, value: Any, *_: Any) -> Any:
        return _read(value)


class EncryptedJSON(_Encrypted, models.JSONField):
    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return _read(super().from_db_value(value, expression, connection))
