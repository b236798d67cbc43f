"""What the hub needs of a database. A store only stores: every rule is in the hub.

Each operation is synchronous, reads from the primary, and joins the caller's transaction if there
is one. It is atomic, but settling, pruning and purging commit page by page. One that takes a
sequence makes a few queries for hundreds of items. Tenants and the app ids of requests are compared
exactly, whatever the database's collation.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Literal, Protocol

from ...buffer.window import Fate
from ..endpoints.record import EndpointRecord
from ..records import (
    Answer,
    Attempt,
    Erasure,
    Event,
    LoggedEvent,
    Notice,
    PastAttempt,
    PastRequest,
    Recovery,
    Request,
    State,
    Subscriber,
    Sync,
    Tally,
    Timing,
    Tombstone,
    Waiting,
)
from ..search.searching import Query, Search

#: all_tenants  it gets every tenant's events
#: waiting    nothing holds it, and it has waiting deliveries or a recovery under way
#: held       it is disabled; or else paused; or else gone; or else unverified or polling. Each of
#:            those is a selection too.
#: failing    nothing holds it, and it counts as failing
#: set_aside  it has deliveries that are set aside
#: troubled   it is held, is failing, or is owed events; and it is not polling
#: drained    it counts as failing and is not gone, but has no waiting deliveries
Selection = Literal[
    "all",
    "all_tenants",
    "waiting",
    "held",
    "disabled",
    "paused",
    "gone",
    "unverified",
    "polling",
    "failing",
    "set_aside",
    "troubled",
    "drained",
]


class Transactions(Protocol):
    @property
    def errors(self) -> tuple[type[Exception], ...]:
        """What the operations raise when the database fails."""

    def now(self) -> datetime: ...

    def atomic(self) -> AbstractContextManager[object]:
        """A transaction, or a savepoint in the one that is open."""

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call it once the open transaction has committed, or now if there is none."""

    def gather(self, callback: Callable[[set[str]], None], items: Iterable[str]) -> None:
        """The same, but once for all of a transaction's items. `callback` must not raise."""

    def is_being_upgraded(self) -> bool:
        """Whether rows of an earlier version have yet to be converted."""

    def reset(self) -> None:
        """After one of `errors`: let go of a connection that no longer works."""


class Endpoints(Protocol):
    def endpoints(self, app_ids: Collection[str]) -> list[EndpointRecord]: ...

    def lock_endpoints(self, app_ids: Collection[str], *, wait: bool) -> list[EndpointRecord]:
        """Until the transaction ends. Without `wait`, it leaves out those that are locked."""

    def endpoints_of(self, tenant: str, *, lock: bool = False) -> list[EndpointRecord]:
        """Oldest first."""

    def app_ids(self, selection: Selection) -> list[str]: ...

    def outside_formats(self, names: Collection[str]) -> dict[str, str]:
        """By app id, the format of each enabled one that has another than these."""

    def failing_before(self, moment: datetime) -> list[str]:
        """The app ids of those that have failed or been silent since then, and nobody stopped."""

    def due_challenges(self, by: datetime, most: int) -> list[str]:
        """The app ids of unverified ones that nothing stopped; first those that have had fewest."""

    def add_endpoint(self, endpoint: EndpointRecord) -> EndpointRecord:
        """If one has its `creation_digest` already, it returns that one."""

    def update_endpoints(
        self, revisions: Sequence[tuple[EndpointRecord, EndpointRecord]], *, by_person: bool
    ) -> None:
        """Write what differs in each pair of a locked endpoint and its new form."""

    def rewrite_credentials(self, endpoint: EndpointRecord) -> None:
        """Write those of a locked endpoint again, and its host, so that the first key applies."""

    def delete_endpoint(self, app_id: str) -> None:
        """With its recoveries. Its deliveries and its history stay until `purge`."""


class Events(Protocol):
    def subscribers(self, tenant: str) -> list[Subscriber]:
        """The tenant's endpoints, and those for all tenants."""

    def add_events(
        self,
        events: Sequence[Event],
        audiences: Mapping[tuple[int, ...], Collection[str]],
        subscribers: Sequence[Subscriber],
        key: str | None,
    ) -> str | None:
        """Append to the log, with deliveries: `audiences` maps subscribers' ids to events' ids.

        Each is waiting, or not_sent if the endpoint is disabled. If `key` was given in the last
        day, it adds nothing, and returns the id of the first event of that call.
        """

    def events(self, event_ids: Collection[str]) -> list[Event]: ...

    def matching_events(self, query: Query, tenant: str | None) -> list[str]:
        """Their ids, newest first."""

    def find_events(
        self, search: Search, most: int | None, length: int | None = None
    ) -> list[LoggedEvent]:
        """Newest first. With `length`, each has only so many characters of its body."""

    def events_at(self, positions: Collection[int]) -> dict[int, Event]: ...

    def states(self, event_id: str) -> dict[str, State]:
        """The event's fate at each endpoint, by app id."""

    def waiting(self, most: Mapping[str, int]) -> dict[str, list[Waiting]]:
        """For each app id, so many of its first waiting deliveries, in the order of the log."""

    def bodies(self, positions: Collection[int]) -> dict[str, str]:
        """The JSON of the events at these places in the log, by their ids."""

    def owed(self, app_id: str, state: State) -> Iterator[Event]:
        """The events that are in that state there, in the order of the log."""

    def tallies(self, app_ids: Collection[str]) -> dict[str, Tally]:
        """For those that are owed anything."""

    def not_sent(self, app_ids: Collection[str]) -> dict[str, int]:
        """How many events each has missed while it was disabled."""

    def first_published(self, app_id: str, state: State) -> datetime | None:
        """When the first event that is in that state there was published."""

    def settle(self, fates: Sequence[Fate]) -> list[Fate]:
        """One that waits in a later generation stays so. Only one that waits is set aside.

        Returns those that it left, since another transaction has locked their rows.
        """

    def send_again(self, app_id: str, event_id: str | None = None) -> int:
        """Have that delivery wait again, unless it does; or else all that are set aside.

        Each gets a new generation, and is a replay if it was set aside or dismissed. Returns how
        many.
        """

    def dismiss(self, app_id: str, event_id: str) -> bool:
        """That delivery, if it is set aside or not sent."""

    def hold_events(self, event_ids: Collection[str]) -> tuple[dict[str, int], set[str]]:
        """Keep them from being deleted until the transaction ends. It waits for no lock.

        Returns their places in the log, and the ids that another transaction has locked.
        """

    def lock_events(self, event_ids: Collection[str]) -> dict[str, int]:
        """Until the transaction ends, once nobody holds them. Returns their places in the log."""

    def delete_events(self, positions: Collection[int]) -> set[str]:
        """With their deliveries. Returns the app ids that those were for."""

    def delete_delivered(self, event_ids: Collection[str]) -> None:
        """Those of these events that have been delivered everywhere, and that no request needs."""


class Recoveries(Protocol):
    def running_recoveries(self, app_ids: Collection[str]) -> list[Recovery]:
        """Those that have not put all their events in line, oldest first."""

    def measure_recovery(
        self, recovery: Recovery, states: Sequence[State], spared_from: datetime
    ) -> Recovery:
        """With `total`, `position` and `last` set for what in those states it has yet to reach.

        It leaves out what was sent again since `spared_from` and has been delivered.
        """

    def add_recovery(self, recovery: Recovery) -> Recovery: ...

    def advance_recovery(self, recovery: Recovery, spared_from: datetime, most: int) -> Recovery:
        """Have its next deliveries wait again, unless another caller has done so or locks one.

        They count as sent again when it began, by which `recovery_progress` knows them.
        """

    def last_recovery(self, app_id: str) -> Recovery | None:
        """Of those that found any event."""

    def catch_ups_since(self, moment: datetime) -> list[Recovery]:
        """Those with `only_missed` that began since then, oldest first."""

    def recovery_progress(self, recovery: Recovery) -> tuple[Recovery, dict[State, int]]:
        """The recovery as it is now; and of those that it has put in line, the `UNDELIVERED`."""


class History(Protocol):
    def add_attempts(self, attempts: Sequence[Attempt]) -> set[str]:
        """In any order. A request is stored with the first that comes.

        Returns the webhook ids that it left, since another transaction has locked their rows.
        """

    def requests_with(self, positions: Collection[int], *, lock: bool = False) -> Iterator[Request]:
        """Those that carried any of the events at these places, oldest first.

        With `lock`, here and below, each is locked before it is read, until the transaction ends.
        """

    def past_requests(
        self, webhook_ids: Collection[str], *, lock: bool = False
    ) -> list[PastRequest]:
        """Oldest first."""

    def is_overtaken(self, past: PastRequest) -> bool:
        """Whether a later request to its app carried one of its published events."""

    def past_attempts(
        self,
        named: Query,
        app_ids: Collection[str] | None = None,
        part: slice = slice(None),
        until: datetime | None = None,
    ) -> list[PastAttempt]:
        """Those of the event or the request whose id that has, newest first."""

    def rendered_starts(self, event_id: str, length: int) -> dict[str, str]:
        """By app id, so many characters of the last body that a format made with this event."""

    def request_time(self, app_id: str | None, since: datetime, newer: int) -> datetime | None:
        """When the request with so many newer ones was last attempted, if that is since then."""

    def timings(self, app_id: str | None, since: datetime) -> list[Timing]:
        """Of the attempts since then, for one app or for all."""

    def matching_requests(
        self,
        phrase: str,
        app_ids: Collection[str],
        stored_too: bool,
        since: datetime | None,
        *,
        lock: bool,
    ) -> Iterator[Request]:
        """Those with that in their own search text, of these apps and perhaps of stored ones."""

    def answers(
        self, word: str, app_ids: Collection[str], stored_too: bool, since: datetime | None
    ) -> Iterator[Answer]:
        """At least those that have this word in any case, or `\\`, `%`, `&` or more than ASCII."""

    def blank_answers(self, webhook_ids: Collection[str]) -> None:
        """Of all attempts of these requests, which stay as they are."""

    def replace_requests(self, requests: Sequence[Request], removed: Collection[int]) -> None:
        """Store their new bodies, without those events, `rendered` or their attempts' answers.

        They must not be sent again. One that has no event left is deleted.
        """


class Notices(Protocol):
    def add_notices(self, notices: Sequence[Notice]) -> None:
        """They are due at once."""

    def has_notices(self, due_by: datetime) -> bool: ...

    def take_notice(self, due_by: datetime, until: datetime) -> Notice | None:
        """The one that has been due longest. No other caller gets it before `until`."""

    def notices_of(self, app_id: str) -> list[Notice]:
        """Oldest first, whether or not they are due."""

    def finish_notice(self, notice: Notice, again_at: datetime | None) -> None:
        """Count a failed try, and have it due again then; or else delete it."""


class Chores(Protocol):
    def add_sync(self, sync: Sync) -> Sync: ...

    def due_syncs(self, most: int) -> list[Sync]: ...

    def delete_sync(self, sync: Sync) -> None: ...

    def add_erasure(self, erasure: Erasure) -> Erasure: ...

    def erasures(self, most: int) -> list[Erasure]:
        """The oldest."""

    def delete_erasure(self, erasure: Erasure) -> None: ...

    def add_tombstone(self, tombstone: Tombstone) -> Tombstone: ...

    def close_tombstone(self, tombstone_id: int, until: datetime) -> None: ...

    def tombstones(self, since: datetime) -> list[Tombstone]:
        """Those that last until then or later."""

    def is_first(self, key: str) -> bool:
        """True for one caller in a day. Others wait until that one's transaction has ended."""

    def take_turn(self, key: str, most: int, seconds: float) -> bool:
        """Count an action, unless `most` with this key were counted in that time."""

    def give_turn_back(self, key: str) -> None:
        """Forget the last action that was counted with this key."""

    def revoke_links(self, key: str, until: float) -> None:
        """Those that were made until then, in seconds since the epoch."""

    def links_revoked_until(self, key: str) -> float | None: ...

    def prune_events(self, before: datetime, look_again_from: datetime) -> bool:
        """Delete a page of old events that are owed to nobody. False if there was none to look at.

        One that is still owed, that a recovery has yet to reach, or that a request in the history
        carried, counts as published at `look_again_from`. It waits for no lock.
        """

    def prune_requests(self, before: datetime) -> bool:
        """A page of those whose last attempt is older, oldest first. It waits for no lock."""

    def prune_keys(self, before: datetime) -> bool:
        """A page each of old idempotency keys, counted actions and tombstones."""

    def prune_recoveries(self, before: datetime) -> bool: ...

    def holds_more_than(self, app_id: str, count: int) -> bool:
        """Whether it has more requests, or more deliveries, than that."""

    def purge(self, app_id: str) -> int:
        """Delete any app's history and deliveries, and the events that no other has one for.

        Returns how many events it was still owed.
        """


class Store(Transactions, Endpoints, Events, Recoveries, History, Notices, Chores, Protocol):
    """tests/hub has the tests that every store must pass."""
