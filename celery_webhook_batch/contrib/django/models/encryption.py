"""Model fields that are stored encrypted while the `encryption_keys` setting is set.

They read both encrypted and plain values.
"""

from typing import Any

from django.core.exceptions import FieldError
from django.db import models

from ....base.concealing import masked
from ....hub.endpoints.encryption import decrypted, encrypted, is_encrypted
from ..project import webhook_settings
from .columns import PlainInMigrations


def encryption_keys() -> Any:
    return webhook_settings().encryption_keys


class _Encrypted(PlainInMigrations):
    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        # Sentry records query parameters, so give the value a masked `repr`. It is masked both
        # before and after Django prepares it, because a driver may get it in a wrapper or as new
        # text.
        return masked(
            super().get_db_prep_save(masked(encrypted(value, encryption_keys())), connection)
        )

    def value_to_string(self, obj: models.Model) -> Any:
        """Return the value for `dumpdata`, encrypted if encryption keys are set."""
        return encrypted(self.value_from_object(obj), encryption_keys())

    def get_lookup(self, lookup_name: str) -> Any:
        if lookup_name != "isnull" and encryption_keys():  # A filter would silently match nothing.
            raise FieldError(
                f"{self.name} is encrypted, so it cannot be used in a filter. "
                "To find an endpoint by its URL, filter by host."
            )
        return super().get_lookup(lookup_name)


def _decrypt_if_needed(value: Any) -> Any:
    return decrypted(value, encryption_keys()) if is_encrypted(value) else value


class EncryptedText(_Encrypted, models.TextField):
    def from_db_value(self, value: Any, *_: Any) -> Any:
        return _decrypt_if_needed(value)


class EncryptedJSON(_Encrypted, models.JSONField):
    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return _decrypt_if_needed(super().from_db_value(value, expression, connection))
