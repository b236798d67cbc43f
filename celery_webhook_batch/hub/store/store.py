"""`Store`, which combines all of the hub's database operations in one object.

Each operation is synchronous, reads from the primary, and joins the caller's transaction if there
is one. Each is atomic, except that saving delivery results, pruning and purging commit page by
page. An operation that takes a sequence makes only a few queries for hundreds of items. Tenants and
app ids are compared exactly, whatever the database's collation.
"""

from collections.abc import Callable, Iterable
from datetime import datetime

from ...config.settings import Settings
from ...intake.sink import MergedCallback, TransactionCallbacks
from .adoption import Adoptions
from .audit import AuditLog
from .connector import Connector
from .database import Database
from .deliveries import Deliveries
from .endpoint_summaries import EndpointSummaries
from .endpoints import Endpoints
from .history import History
from .history_erasure import HistoryErasure
from .history_recording import HistoryRecording
from .job_pages import JobPages
from .jobs import Jobs
from .limits import ActionLimits
from .pending import PendingWork
from .plan_pruning import PlanPruning
from .pruning import Pruning
from .schema import TABLES
from .search import Searches
from .snapshots import sees_a_snapshot
from .stale_deliveries import StaleDeliveries
from .tenant_erasure import TenantErasures
from .usage import UsageCounts


class Store(
    Endpoints,
    EndpointSummaries,
    Deliveries,
    StaleDeliveries,
    Searches,
    Jobs,
    JobPages,
    History,
    HistoryRecording,
    HistoryErasure,
    PendingWork,
    ActionLimits,
    Pruning,
    TenantErasures,
    PlanPruning,
    AuditLog,
    UsageCounts,
    Adoptions,
):
    """Provides all the SQL operations on the webhook tables.

    Each base class has the queries for one topic.
    """

    def __init__(self, connector: Connector, settings: Settings) -> None:
        self.db, self.encryption_keys = Database(connector), settings.encryption_keys
        self.errors, self.atomic, self.long_work = self.db.errors, self.db.atomic, self.db.long_work

    def now(self) -> datetime:
        """Return the current time, with a time zone unless Django is set to store local times."""
        return self.db.connector.now()

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the open transaction has committed, or now if there is none."""
        self.db.after_commit(lambda _: TransactionCallbacks(callback), None)

    def after_commit_gathered(
        self, callback: Callable[[set[str], bool], None], items: Iterable[str]
    ) -> None:
        """Call `callback` with `items` once the open transaction commits, or now if there is none.

        If a transaction passes the same callback several times, the callback is called once, with
        all the items. Its second argument is true if it had to be called just before the commit,
        because the framework has no later hook. The callback must not raise.
        """
        self.db.after_commit(MergedCallback(callback), set(items))

    def sees_a_snapshot(self) -> bool:
        """Return whether the application has an open transaction that reads from a snapshot."""
        return sees_a_snapshot(self.db)

    def missing_parts(self) -> tuple[list[str], list[str]]:
        """Return two lists of what the database lacks: tables and columns, and then indexes."""
        connector, columns, indexes = self.db.connector, list[str](), list[str]()
        for table in TABLES.values():
            # Each table gets its own deadline, since a framework makes several queries about each.
            with (
                connector.connect() as connection,
                connector.deadlines.limit(connection.driver_connection),
            ):
                layout = connection.layout_of(table.name)
            if layout is None:
                columns.append(table.name)
                continue
            columns += [
                f"{table.name}.{name}" for name in table.columns if name not in layout.columns
            ]
            indexes += [
                f"{table.name} ({', '.join(index)})" for index in layout.missing_indexes(table)
            ]
        return columns, indexes
