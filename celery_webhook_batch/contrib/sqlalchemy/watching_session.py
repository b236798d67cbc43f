"""The session in which a watch's `tenant` and `data` functions get instances and related rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Select, event
from sqlalchemy.orm import Mapper, ORMExecuteState, Session

from . import sessions


class ReadingSession(Session):
    """A session that loads its own instances inside the transaction of another session.

    That other session, called the writer, is the application's. The two share their connections.
    """

    def __init__(self, writer: Session) -> None:
        # With "rollback_only", closing this session leaves the writer's transaction open.
        super().__init__(
            autoflush=False,
            join_transaction_mode="rollback_only",
            info=sessions.applications_info(writer),
        )
        self._writer = writer
        #: These two remember answers, since a flush may load a related row for each of its rows.
        self._reads_old_rows: dict[Connection, bool] = {}
        self._is_being_written: dict[Mapper[Any], bool] = {}

    def get_bind(self, mapper: Any = None, *, clause: Any = None, **_: Any) -> Connection:
        return sessions.flushing_connection(self._writer, mapper, clause)

    @contextmanager
    def reading_current_rows(self) -> Iterator[None]:
        """Make the block's queries see the latest rows, also on MariaDB and MySQL.

        Those databases default to `REPEATABLE READ`. At that level, only a locking query sees what
        was committed after the transaction's first read. Without a lock, a watch's `tenant`
        function could read an outdated related row and return a former tenant. That tenant would
        then get an event with the watched row's latest values.
        """
        listener = self._lock_if_rows_may_be_old
        event.listen(self, "do_orm_execute", listener)
        try:
            yield
        finally:
            event.remove(self, "do_orm_execute", listener)

    def _lock_if_rows_may_be_old(self, execution: ORMExecuteState) -> None:
        if not isinstance(query := execution.statement, Select):
            return
        mapper = execution.bind_mapper
        connection = self.get_bind(mapper, clause=query)
        if connection not in self._reads_old_rows:
            self._reads_old_rows[connection] = (
                connection.dialect.name in ("mysql", "mariadb")
                and connection.get_isolation_level() == "REPEATABLE READ"
            )
        if self._reads_old_rows[connection]:
            # Two flushes that shared a row's lock would deadlock when both came to write the row.
            is_shared = mapper is None or not self._writer_will_write(mapper)
            execution.statement = query.with_for_update(read=is_shared)

    def _writer_will_write(self, mapper: Mapper[Any]) -> bool:
        """Return whether the application's session has a pending write to the mapper's class.

        A pending write is a change to an instance, or its deletion, that has not been flushed.
        """
        if mapper not in self._is_being_written:
            writer, model = self._writer, mapper.class_
            self._is_being_written[mapper] = any(
                isinstance(instance, model) for instance in writer.deleted
            ) or any(
                writer.is_modified(instance, include_collections=False)
                for instance in writer.dirty
                if isinstance(instance, model)
            )
        return self._is_being_written[mapper]
