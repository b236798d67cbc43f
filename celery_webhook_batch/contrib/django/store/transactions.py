"""Django's transactions, on the database that has the event log."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from datetime import datetime

from django.db import Error, connections, transaction
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from ....intake import django_hooks
from ....intake.sink import Gathering
from ..databases import primary, reset

_APP = "webhook_batch"


class Transactions:
    errors = (Error,)

    def now(self) -> datetime:
        return timezone.now()

    def atomic(self) -> AbstractContextManager[object]:
        return transaction.atomic(primary())

    def after_commit(self, callback: Callable[[], None]) -> None:
        transaction.on_commit(callback, primary())

    def gather(self, callback: Callable[[set[str]], None], items: Iterable[str]) -> None:
        if connection := django_hooks.open_transaction(primary()):
            django_hooks.hold(connection, Gathering(callback), set(items))
        else:
            callback(set(items))

    def is_being_upgraded(self) -> bool:
        applied = MigrationRecorder(connections[primary()]).applied_migrations()
        return (_APP, "0007_hub") in applied and (_APP, "0010_convert") not in applied

    def reset(self) -> None:
        reset(primary())
