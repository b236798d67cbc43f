"""The store: all the operations that the hub needs of its database.

Each operation is synchronous, reads from the primary, and joins the caller's transaction if there
is one. It is atomic, except that settling, pruning and purging commit page by page. An operation
that takes a sequence makes a few queries for hundreds of items. Tenants and app ids are compared
exactly, whatever the database's collation.
"""

from collections.abc import Callable, Iterable
from datetime import datetime

from ...config.settings import Settings
from ...intake.sink import Gathering, TransactionCallbacks
from .connector import Connector
from .database import Database
from .deliveries import Deliveries
from .endpoints import Endpoints
from .history import History
from .limits import ActionLimits
from .pending import Pending
from .pruning import Pruning
from .recoveries import Recoveries
from .schema import TABLES
from .search import Searches
from .snapshots import sees_a_snapshot


class Store(Endpoints, Deliveries, Searches, Recoveries, History, Pending, ActionLimits, Pruning):
    def __init__(self, connector: Connector, settings: Settings) -> None:
        self.db, self.encryption_keys = Database(connector), settings.encryption_keys
        self.errors, self.atomic, self.long_work = self.db.errors, self.db.atomic, self.db.long_work

    def now(self) -> datetime:
        """Return the time in the form of the store's own: with a zone, unless Django has none."""
        return self.db.connector.now()

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call it once the open transaction has committed, or now if there is none."""
        self.db.after_commit(lambda _: TransactionCallbacks(callback), None)

    def gather(self, callback: Callable[[set[str]], None], items: Iterable[str]) -> None:
        """Like `after_commit`, with one call for a transaction's items. That must not raise."""
        self.db.after_commit(Gathering(callback), set(items))

    def sees_a_snapshot(self) -> bool:
        return sees_a_snapshot(self.db)

    def missing_parts(self) -> tuple[list[str], list[str]]:
        """Return the tables and columns that the database lacks, and the indexes that it lacks."""
        connector, columns, indexes = self.db.connector, list[str](), list[str]()
        for table in TABLES.values():
            # Each table gets its own deadline, since a framework asks several queries about each.
            with connector.connect() as own, connector.deadlines.limit(own.driver_connection):
                found = own.layout_of(table.name)
            if found is None:
                columns.append(table.name)
                continue
            columns += [
                f"{table.name}.{name}" for name in table.columns if name not in found.columns
            ]
            indexes += [
                f"{table.name} ({', '.join(index)})" for index in found.missing_indexes(table)
            ]
        return columns, indexes
