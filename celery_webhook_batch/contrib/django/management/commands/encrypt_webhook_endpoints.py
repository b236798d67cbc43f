from typing import Any

from django.core.management.base import BaseCommand, CommandError

from .....hub.endpoint_record import CREDENTIALS
from ...models import WebhookEndpoint
from ...models.encryption import keys
from ...project import current_hub


class Command(BaseCommand):
    help = "Encrypts every endpoint's credentials with the first of the encryption keys."

    def handle(self, **options: Any) -> None:
        if not keys():
            raise CommandError("Set CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS first.")
        store, done, unreadable = current_hub().store, 0, []
        for app_id in store.app_ids("all"):
            # Under the row's lock, so that a change that is made meanwhile is not undone.
            with store.atomic():
                for stored in store.lock_endpoints([app_id], wait=True):
                    if stored.is_unreadable:
                        unreadable.append(app_id)
                        continue
                    values = {name: getattr(stored, name) for name in CREDENTIALS}
                    row = WebhookEndpoint.objects.filter(app_id=app_id)
                    done += row.update(host=stored.host_of_url, **values)
        self.stdout.write(f"Encrypted the credentials of {done:,} endpoints.")
        if unreadable:
            raise CommandError(
                f"None of the keys opens {len(unreadable):,} more, such as {unreadable[0]}. "
                "They were left as they were. Add the key that they were encrypted with."
            )
