"""Columns that are stored encrypted while `encryption_keys` is set, and read either way."""

import json
from typing import Any

from django.core.exceptions import FieldError
from django.db import models

from ....base.concealing import masked
from ....base.extras import cryptography
from ..project import webhook_settings

_PREFIX = "fernet:"
UNREADABLE = (
    "the endpoint's credentials are encrypted with a key that webhook_batch_encryption_keys lacks"
)


class Unreadable(str):
    """Stands for a value that no key opens. If it is saved, it is stored as it was."""


def keys() -> Any:
    return webhook_settings().encryption_keys


def _is_encrypted(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def _encrypted(value: Any) -> Any:
    """One that is encrypted already comes from a dump, or is `Unreadable`."""
    is_plain = isinstance(value, str | list | dict) and not _is_encrypted(value)
    if is_plain and value and (fernet := keys()):
        return _PREFIX + fernet.encrypt(json.dumps(value).encode()).decode()
    return value


class _Encrypted(models.Field):
    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        # Sentry records the parameters of queries. A driver may wrap the value, or be given text.
        return masked(super().get_db_prep_save(masked(_encrypted(value)), connection))

    def value_to_string(self, obj: models.Model) -> Any:
        """For `dumpdata`."""
        return _encrypted(self.value_from_object(obj))

    def get_lookup(self, lookup_name: str) -> Any:
        if lookup_name != "isnull" and keys():  # It would silently match nothing.
            raise FieldError(f"{self.name} is encrypted, so it cannot be filtered by. Try host.")
        return super().get_lookup(lookup_name)

    def deconstruct(self) -> Any:
        """Migrations see the plain column, and so need no key."""
        name, _, arguments, options = super().deconstruct()
        return name, f"django.db.models.{self.get_internal_type()}", arguments, options


def _decrypted(value: Any) -> Any:
    if not _is_encrypted(value):
        return value
    if not (fernet := keys()):
        return Unreadable(value)
    try:
        return json.loads(fernet.decrypt(value.removeprefix(_PREFIX)))
    except cryptography("fernet").InvalidToken:
        return Unreadable(value)


class EncryptedText(_Encrypted, models.TextField):
    def from_db_value(self, value: Any, *_: Any) -> Any:
        return _decrypted(value)


class EncryptedJSON(_Encrypted, models.JSONField):
    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return _decrypted(super().from_db_value(value, expression, connection))
