from contextlib import suppress
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import transaction

from ...models import WebhookEndpoint
from ...models.encryption import keys
from ...models.endpoint import ENCRYPTED_FIELDS, endpoints, primary


class Command(BaseCommand):
    help = "Encrypts every endpoint's credentials with the first of the encryption keys."

    def handle(self, **options: Any) -> None:
        if not keys():
            raise CommandError("Set CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS first.")
        done, unreadable = 0, []
        for pk in list(endpoints().values_list("pk", flat=True)):
            # Under the row's lock, so that a change that is made meanwhile is not undone.
            with transaction.atomic(primary()), suppress(WebhookEndpoint.DoesNotExist):
                stored = WebhookEndpoint(pk=pk).locked(primary())
                if stored.is_unreadable:
                    unreadable.append(stored.app_id)
                    continue
                values = {name: getattr(stored, name) for name in ENCRYPTED_FIELDS}
                done += endpoints().filter(pk=pk).update(host=stored.host_of_url, **values)
        self.stdout.write(f"Encrypted the credentials of {done:,} endpoints.")
        if unreadable:
            raise CommandError(
                f"None of the keys opens {len(unreadable):,} more, such as {unreadable[0]}. "
                "They were left as they were. Add the key that they were encrypted with."
            )
