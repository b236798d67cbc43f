"""What the fault run's producers and customers share: transactions, and being interrupted."""

import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import django.db
from sqlalchemy import create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from celery_webhook_batch import BufferFull, BufferUnavailable, DatabaseUnavailable

#: The signal that interrupts a call, and what a process prints once it may be sent that signal.
INTERRUPTION, INTERRUPTIBLE = signal.SIGUSR1, "Calls can now be interrupted."


class Interrupted(BaseException):
    """Raised anywhere within a call, as Ctrl-C, a timeout of gevent's or a task's time limit is."""


class RolledBack(Exception):
    """Raised by the application to give its transaction up."""


#: What a call may raise during a fault. Anything else counts as a crash.
FAILURES = (
    *(BufferUnavailable, BufferFull, DatabaseUnavailable),
    *(DBAPIError, django.db.Error, Interrupted),
)


class Transaction(NamedTuple):
    select: Callable[[str], list[Any]]
    execute: Callable[[str], Any]
    publish_many: Callable[..., Any]


class Application:
    """A project's own code. It uses SQLAlchemy if it is given a `database_url`, and else Django."""

    def __init__(self, database_url: str | None) -> None:
        self._engine = database_url and create_engine(database_url)
        self._read_committed = database_url and create_engine(
            database_url, isolation_level="READ COMMITTED"
        )
        framework = "sqlalchemy" if database_url else "django"
        self.contrib = import_module(f"celery_webhook_batch.contrib.{framework}")
        self.history = import_module(f"{self.contrib.__name__}.history")

    def allow_interruptions(self) -> None:
        signal.signal(INTERRUPTION, _interrupt)
        print(INTERRUPTIBLE, flush=True)

    @contextmanager
    def request(self) -> Iterator[None]:
        """Run calls as a web request does, which closes Django's connection after a failure.

        A library that is interrupted between two of its own lines can fail in any way, so whatever
        is raised in the handling of an interruption is reported as that interruption.
        """
        try:
            yield
        except (Exception, Interrupted) as error:
            was_interrupted = _follows_an_interruption(error)
            if not self._engine and (was_interrupted or isinstance(error, FAILURES)):
                with suppress(django.db.Error):
                    django.db.connection.close()
                del django.db.connections["default"]
            if was_interrupted:
                raise Interrupted from error
            raise

    @contextmanager
    def transaction(self, *, read_committed: bool = False) -> Iterator[Transaction]:
        """Open a transaction. Without `read_committed`, it has the framework's usual isolation."""
        if self._engine:
            with (
                Session(self._read_committed if read_committed else self._engine) as session,
                session.begin(),
                self.contrib.in_transaction(session),
            ):
                execute = session.connection().exec_driver_sql
                publish_many = partial(self.contrib.publish_many, session)
                yield Transaction(lambda sql: execute(sql).all(), execute, publish_many)
            return
        with (
            django.db.transaction.atomic(),
            django.db.connection.cursor() as cursor,
        ):

            def select(sql: str) -> list[Any]:
                cursor.execute(sql)
                return list(cursor.fetchall())

            yield Transaction(select, cursor.execute, self.contrib.publish_many)


def _follows_an_interruption(error: BaseException | None) -> bool:
    while error and not isinstance(error, Interrupted):
        error = error.__context__
    return error is not None


def _interrupt(_: int, frame: Any) -> None:
    """Raise `Interrupted` if a call of the package is under way, and is not yet handling one."""
    modules = [caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame)]
    is_importing = any(name.startswith("importlib") for name in modules)
    is_in_a_call = any(name.startswith("celery_webhook_batch") for name in modules)
    if is_in_a_call and not is_importing and not sys.exc_info()[0]:
        raise Interrupted
