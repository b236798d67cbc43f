from typing import Any

from django.core.management.base import BaseCommand, CommandError

from .....hub.core import current_hub
from .....hub.endpoints.changes import encrypt_all
from ...models.encryption import encryption_keys


class Command(BaseCommand):
    help = "Encrypts every endpoint's credentials with the first of the encryption keys."

    def handle(self, **options: Any) -> None:
        if not encryption_keys():
            raise CommandError("Set CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS first.")
        count, problem = encrypt_all(current_hub())
        self.stdout.write(f"Encrypted the credentials of {count:,} endpoints.")
        if problem:
            raise CommandError(problem)
