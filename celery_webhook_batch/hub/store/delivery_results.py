"""Saves the results of deliveries, and counts the delivered ones as usage."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...base.paging import PAGE, pages
from ...buffer.window import DeliveryResult
from .database import Database, Rows
from .deliveries import WITH_EVENTS
from .usage import TENANT_TO_COUNT, append_usage, today


def _apply_results(
    results: Iterable[tuple[int, DeliveryResult]],
    stored: Mapping[int, tuple[str, int]],
    are_from_history: bool,
) -> tuple[dict[int, str], set[int]]:
    """Work out how the results change the deliveries, by the rules of `save_results`.

    Each result comes with its delivery's row id. `stored` has the current state and generation for
    each row id. Return the new states by row id, and the row ids of the deliveries to add to their
    tenants' usage.
    """
    new_states, counted = dict[int, str](), set[int]()
    for pk, result in results:
        if pk not in stored:
            continue
        state, generation = stored[pk]
        if state == "delivered":
            continue
        is_waiting = new_states.get(pk, state) == "waiting"
        is_current = generation <= result.row.generation
        if result.state == "delivered" and (is_current or not is_waiting):
            new_states[pk] = "delivered"
            if is_current or are_from_history:
                counted.add(pk)
        elif is_waiting and is_current:
            new_states[pk] = result.state
    return new_states, counted


class DeliveryResults:
    """The store's operation that gives deliveries their final states."""

    db: Database

    def save_results(
        self, results: Sequence[DeliveryResult], *, are_from_history: bool = False
    ) -> list[DeliveryResult]:
        """Save each result as its delivery's state. Return the results that must be saved later.

        A result is returned unsaved if another transaction has locked its delivery's row. The
        states `set_aside` (a dead letter), `outdated` and `expired` are saved only if the delivery
        is still `waiting`.

        A delivery's `generation` counts how often it has been queued again, and each result has the
        generation that was sent. A result with an older generation is ignored if the delivery is
        waiting to be sent again.

        A delivery that becomes `delivered` is added to its tenant's usage in the same transaction.
        It is not added if the result has an older generation, because that send may have been
        counted already.

        Pass `are_from_history` for the results of a past request that was sent again. Such results
        do not have the real generation, so they count as usage whatever the delivery's generation
        is.
        """
        in_pages = pages(results, self._pairs_in_a_query)
        return [skipped for page in in_pages for skipped in self._save_page(page, are_from_history)]

    def _save_page(
        self, results: Sequence[DeliveryResult], are_from_history: bool
    ) -> list[DeliveryResult]:
        """Save one page of delivery results, and return the results that were not saved.

        A result is not saved if another transaction has locked its delivery's row.
        """
        db = self.db
        rows = self._select_pairs(
            ["delivery.endpoint_id", "event.event_id", "delivery.id", ":tenant", "event.size"],
            [(result.app_id, result.row.event_id) for result in results],
            tenant=TENANT_TO_COUNT,
        )
        pks = {(app_id, event_id): pk for app_id, event_id, pk, _, _ in rows}
        matched = [
            (pk, result)
            for result in results
            if (pk := pks.get((result.app_id, result.row.event_id)))
        ]
        if not matched:
            return []
        with db.transaction():
            rest = f"FROM @deliveries WHERE :among{db.dialect.lock_if_free}"
            locked = db.select_among(["id", "state", "generation"], rest, "id", dict(matched))
            stored = {pk: (state, generation) for pk, state, generation in locked}
            new_states, counted = _apply_results(matched, stored, are_from_history)
            groups = defaultdict(list)
            for pk, state in new_states.items():
                groups[state].append(pk)
            for state, group in groups.items():
                set_aside_at = db.connector.now() if state == "set_aside" else None
                db.update("deliveries", group, {"state": state, "set_aside_at": set_aside_at})
            day = today(db)
            append_usage(
                db,
                (
                    (tenant, day, 1, size, 0)
                    for _, _, pk, tenant, size in rows
                    if pk in counted and tenant is not None
                ),
            )
        return [result for pk, result in matched if pk not in stored]

    @property
    def _pairs_in_a_query(self) -> int:
        return min(PAGE, self.db.dialect.max_parameters // 2)

    def _select_pairs(
        self, columns: Sequence[str], pairs: Sequence[tuple[str, str]], **values: Any
    ) -> Rows:
        """Select the deliveries for these pairs of an app id and an event id, with their events.

        The query matches the app ids and the event ids separately. So for the pairs (A, 1) and (B,
        2), the result also has any deliveries for (A, 2) and (B, 1).
        """
        among = self.db.dialect.among
        return self.db.select(
            columns,
            f"FROM {WITH_EVENTS} WHERE :of_events AND :of_endpoints",
            of_events=among("event.event_id", {event_id for _, event_id in pairs}),
            # The function keeps the planner from walking an endpoint's whole part of the index.
            of_endpoints=among("SUBSTR(endpoint_id, 1)", {app_id for app_id, _ in pairs}),
            **values,
        )
