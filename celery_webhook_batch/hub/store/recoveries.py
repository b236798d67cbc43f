"""Recoveries, and the deliveries that each sends again.

A recovery spares a delivery that was sent again since `spared_from`, and has been delivered.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, fields, replace
from datetime import datetime

from ...base.paging import pages
from ..records import UNDELIVERED, Recovery, State
from .database import Database
from .deliveries import queue_again
from .sql import ALWAYS, Sql, columns_of

_COLUMNS = columns_of("recovery", ["endpoint_id", *(field.name for field in fields(Recovery)[1:])])
_RUNNING = Sql("recovery.position < recovery.last")


class Recoveries:
    db: Database

    def running_recoveries(self, app_ids: Collection[str]) -> list[Recovery]:
        """Return the recoveries that have not put all their events in line, oldest first."""
        among = (self.db.dialect.among("endpoint_id", page) for page in pages(app_ids))
        return [recovery for own in among for recovery in self._recoveries(own & _RUNNING)]

    def last_recovery(self, app_id: str) -> Recovery | None:
        """Return the endpoint's last recovery that found any event."""
        own = Sql("endpoint_id = :app_id AND total > 0", app_id=app_id)
        return next(iter(self._recoveries(own, " DESC LIMIT 1")), None)

    def catch_ups_since(self, moment: datetime) -> list[Recovery]:
        """Return the recoveries with `only_missed` that began since then, oldest first."""
        return self._recoveries(Sql("only_missed AND created_at >= :moment", moment=moment))

    def add_recovery(self, recovery: Recovery) -> Recovery:
        row = asdict(recovery) | {"endpoint_id": recovery.app_id}
        del row["id"], row["app_id"]
        return replace(recovery, id=self.db.add("recoveries", row))

    def measure_recovery(
        self, recovery: Recovery, states: Sequence[State], spared_from: datetime
    ) -> Recovery:
        """Set `total`, `position` and `last`, for what in those states it has yet to reach."""
        [(total, first, last)] = self.db.select(
            ["COUNT(*)", "MIN(delivery.event_id)", "MAX(delivery.event_id)"],
            ":ahead AND state IN :states",
            ahead=_ahead(recovery, spared_from),
            states=tuple(states),
        )
        return replace(recovery, total=total, position=(first or 1) - 1, last=last or 0)

    def advance_recovery(self, recovery: Recovery, spared_from: datetime, most: int) -> Recovery:
        """Have its next deliveries wait again, unless another caller has done so or locks one.

        They count as sent again when the recovery began, by which `recovery_progress` knows them.
        """
        db, if_free = self.db, self.db.dialect.lock_if_free
        page = sorted(
            tuple(row)
            for state in recovery.states  # One at a time, so that each query follows the index.
            for row in db.select(
                ["delivery.event_id", "delivery.id"],
                ":ahead AND state = :state ORDER BY delivery.event_id LIMIT :most",
                ahead=_ahead(recovery, spared_from),
                state=state,
                most=most,
            )
        )[:most]
        position, pks = page[-1][0] if len(page) == most else recovery.last, [pk for _, pk in page]
        unmoved = Sql("id = :id AND position = :start", id=recovery.id, start=recovery.position)
        with db.transaction():
            if not db.column(
                f"SELECT id FROM @recoveries WHERE :unmoved{if_free}", unmoved=unmoved
            ):
                return recovery
            free = db.select_among(["id"], f"FROM @deliveries WHERE :among{if_free}", "id", pks)
            if len(free) < len(pks):
                return recovery
            in_line = recovery.in_line + len(pks)
            db.update("recoveries", [recovery.id], {"position": position, "in_line": in_line})
            for part in pages(pks):
                queue_again(db, db.dialect.among("id", part), recovery.created_at)
        return replace(recovery, position=position, in_line=in_line)

    def recovery_progress(self, recovery: Recovery) -> tuple[Recovery, dict[State, int]]:
        """Return the recovery as it is now, and count what it put in line and is undelivered."""
        finished = replace(recovery, position=recovery.last)
        now = next(iter(self._recoveries(Sql("id = :id", id=recovery.id))), finished)
        count = (
            "SELECT COUNT(*) FROM @deliveries WHERE endpoint_id = :app_id AND state = :state "
            "AND event_id <= :position AND resent_at = :created_at"
        )
        return now, {
            state: self.db.column(count, state=state, **vars(now))[0] for state in UNDELIVERED
        }

    def _recoveries(self, condition: Sql, ending: str = "") -> list[Recovery]:
        rest = f"FROM @recoveries AS recovery WHERE :condition ORDER BY id{ending}"
        return [Recovery(*row) for row in self.db.select(_COLUMNS, rest, condition=condition)]


def _ahead(recovery: Recovery, spared_from: datetime) -> Sql:
    """Return the FROM and the WHERE for the deliveries that a recovery has yet to reach."""
    within = Sql("delivery.event_id > :position AND delivery.event_id <= :last", **vars(recovery))
    return Sql(
        "FROM @deliveries AS delivery JOIN @events AS event ON event.id = delivery.event_id "
        "WHERE endpoint_id = :app_id AND :within AND event.created_at BETWEEN :since AND :until "
        "AND (state <> 'delivered' OR resent_at IS NULL OR resent_at < :spared_from)",
        within=within if recovery.last else ALWAYS,
        spared_from=spared_from,
        **vars(recovery),
    )
