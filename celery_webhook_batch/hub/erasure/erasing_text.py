"""Erases every event that has a text in it, wherever it is, be it published or of `buffer_event`.

The events of `buffer_event` have no id. So they are found first, and then erased by the digests of
their JSON: an event that is made afterwards stays, though it has the same text in it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain, islice, takewhile

from ...base.encoding import SEPARATOR, AppId, clean_app_id, is_endpoint_id
from ...buffer.eraser import digest_of
from ...buffer.inspection import unjoin
from ...delivery.hub import LONGEST_LAG
from ...errors import BufferUnavailable, InvalidEvent
from ...runtime.actions import require_known
from ..context import Context
from ..endpoints.validation import tenant_argument
from ..history import recording
from ..records import Erasure, Request, Tombstone
from ..search import searching
from ..search.words import GLUE
from . import erasing, tombstones

_MOST_EXAMPLES, _REQUESTS_AT_ONCE = 100, 200


@dataclass
class Erased:
    """What was erased, or with `dry_run` would be. The counters are of events, by app id."""

    #: Published events, with their deliveries and their place in requests.
    events: int = 0
    #: The other events: in requests that were made, in the outbox, and waiting or dead in Redis.
    history: Counter[str] = field(default_factory=Counter)
    outbox: Counter[str] = field(default_factory=Counter)
    redis: Counter[str] = field(default_factory=Counter)
    #: How many requests have an answer with the text in it, whether or not an event has it.
    answers: int = 0
    #: The same for the bodies that a format rendered.
    rendered: int = 0
    #: False until the transaction has committed; and after that, if Redis is left to recovery.
    is_finished: bool = False
    #: With `dry_run`, up to 100 of them for each place: where each is, and its JSON.
    examples: list[tuple[str, str]] = field(default_factory=list, repr=False)

    @property
    def total(self) -> int:
        return self.events + (self.history + self.outbox + self.redis).total()


def erase_text(
    hub: Context, text: object, tenant: object, app_ids: object, dry_run: bool
) -> Erased:
    if not (phrase := searching.phrase(text if isinstance(text, AppId) else "")):
        raise InvalidEvent("The text to erase must have a word or a number in it.")
    erasing.refuse_a_snapshot(hub)
    owner = None if tenant is None else tenant_argument(tenant)
    given = app_ids if isinstance(app_ids, Iterable) and not isinstance(app_ids, str) else [app_ids]
    scope = {_known(hub, clean_app_id(one)) for one in given}
    if owner is None:
        scope.add(tombstones.ANY_STORED)
    else:
        scope.update(one.app_id for one in hub.store.endpoints_of(owner) if not one.all_tenants)
    with hub.store.long_work():
        return _Job(hub, phrase, owner, scope, dry_run).run(searching.text_query(text))


def _known(hub: Context, app_id: str) -> str:
    """A mistyped id must not pass for an app that has nothing to erase."""
    if not (hub.runtime.routes.is_fixed(app_id) or hub.store.holds_more_than(app_id, 0)):
        require_known(hub.runtime, app_id)
    return app_id


class _Job:
    def __init__(
        self, hub: Context, phrase: str, tenant: str | None, scope: set[str], dry_run: bool
    ) -> None:
        self._hub, self._phrase, self._scope, self._dry_run = hub, phrase, scope, dry_run
        self._longest_word = max(phrase.replace(GLUE, " ").split(), key=len)
        self._found, self._examples = Erased(), Counter[str]()
        self._published = set[str]()
        self._tenant = tenant
        #: For a tenant's erasure: the endpoints that get all tenants' events.
        self._shared = set(hub.store.app_ids("all_tenants") if tenant else ())
        #: By app id: what is to be erased from Redis, and whose answers are.
        self._digests = defaultdict[str, set[str]](set)
        self._webhook_ids = defaultdict[str, set[str]](set)
        self._answered, self._rendered = set[str](), set[str]()

    def run(self, query: searching.Query) -> Erased:
        """In the order in which events move, so that none slips past."""
        hub, store, found = self._hub, self._hub.store, self._found
        if hub.outbox:
            hub.outbox.erase(self._is_in_the_outbox, dry_run=self._dry_run)
        event_ids = store.matching_events(query, self._tenant)
        self._published.update(event_ids)
        found.events = len(self._published)
        failure = None
        try:
            self._look_in_redis()
            if not self._dry_run:
                hub.runtime.eraser.mark(self._digests)
        except BufferUnavailable as error:
            failure = error
        if self._dry_run:
            for event in store.events(event_ids[:_MOST_EXAMPLES]):
                self._note(f"Published {event.event_type} for {event.tenant}", event.body)
            self._go_through_the_history()
        else:
            self._erase(event_ids)
        if failure:
            raise BufferUnavailable(f"{failure} Its events were not reached: call this again.")
        return found

    def _erase(self, event_ids: list[str]) -> None:
        hub, store, began = self._hub, self._hub.store, self._hub.store.now()
        digests = self._take_digests()
        with store.atomic():
            # It is open until Redis is done, since workers may send these events until then.
            mark = tombstones.fingerprint(self._phrase)
            tombstone = store.add_tombstone(
                Tombstone(sorted(self._scope), mark, began + LONGEST_LAG)
            )
            self._go_through_the_history()
            answers = {
                one: sorted(self._webhook_ids[one]) for one in {*self._webhook_ids, *digests}
            }
            pending = store.add_erasure(Erasure([], answers, began, digests, tombstone.id))
        # For what was recorded before the tombstone could be seen.
        store.after_commit(partial(self._look_again, since=began - LONGEST_LAG))
        progress = erasing.erase_from_the_log(hub, event_ids, [pending])
        store.after_commit(lambda: setattr(self._found, "is_finished", progress.is_finished))

    def _look_again(self, since: datetime) -> None:
        store = self._hub.store
        with suppress(BufferUnavailable):
            self._look_for_resends()
            self._hub.runtime.eraser.mark(self._digests)
        self._webhook_ids.clear()
        with store.long_work(), store.atomic():
            self._go_through_the_history(since)
        digests = self._take_digests()
        if answers := {
            one: sorted(self._webhook_ids[one]) for one in {*self._webhook_ids, *digests}
        }:
            erasing.erase_from_the_log(
                self._hub, [], [store.add_erasure(Erasure([], answers, store.now(), digests))]
            )

    def _look_for_resends(self) -> None:
        """Of the requests that were changed. One may have been resent since Redis was searched."""
        inspection = self._hub.runtime.inspection
        for status in inspection.statuses(list(self._webhook_ids)):
            if status.events or status.dead_events:
                app_id, changed = status.app_id, self._webhook_ids[status.app_id]
                # In the order in which a resend moves.
                cut = takewhile(lambda one: one.webhook_id, inspection.undelivered(app_id))
                events = (
                    (one.webhook_id, one.json)
                    for one in chain(inspection.dead_letters(app_id), cut)
                )
                for webhook_id, text in chain(events, inspection.rendered_bodies(app_id)):
                    if webhook_id in changed and self._matches(text):
                        self._digests[app_id].add(digest_of(text))

    def _take_digests(self) -> dict[str, list[str]]:
        digests = {app_id: sorted(some) for app_id, some in self._digests.items()}
        self._digests.clear()
        return digests

    def _matches(self, event: str) -> bool:
        is_plain = event.isascii() and not any(one in event for one in "\\%&")
        if is_plain and self._longest_word not in event.lower():  # Most end here, which is quick.
            return False
        return self._phrase in searching.search_text_of([event])

    def _is_counted(self, app_id: str, event: str) -> bool:
        """A published event counts once, however many of its endpoints have a copy."""
        return not (is_endpoint_id(app_id) and searching.published_id(event) in self._published)

    def _note(self, place: str, event: str) -> None:
        kind = place.split()[0]
        if self._dry_run and self._examples[kind] < _MOST_EXAMPLES:
            self._examples[kind] += 1
            self._found.examples.append((place, event))

    def _is_in_the_outbox(self, app_id: str | None, tenant: str | None, event: str) -> bool:
        is_in_scope = self._has(app_id) if app_id else self._tenant in (None, tenant)
        if not (is_in_scope and self._matches(event)):
            return False
        if app_id:
            self._found.outbox[app_id] += 1
            self._digests[app_id].add(digest_of(event))  # It may be relayed just now.
        else:
            self._published.add(searching.published_id(event) or "")
        self._note(f"Outbox of {app_id or tenant}", event)
        return True

    def _has(self, app_id: str) -> bool:
        is_stored = tombstones.ANY_STORED in self._scope and is_endpoint_id(app_id)
        return is_stored or app_id in self._scope

    def _look_in_redis(self) -> None:
        runtime = self._hub.runtime
        inspection, named = runtime.inspection, self._scope - {tombstones.ANY_STORED}
        active = runtime.routes.with_endpoints(list(filter(self._has, inspection.active_apps())))
        for status in inspection.statuses(list({*named, *active, *self._shared})):
            app_id = status.app_id
            if status.webhook_id or status.dead_events or status.events > status.rows_in_redis:
                for webhook_id, body in inspection.rendered_bodies(app_id):
                    if self._matches(body):
                        self._digests[app_id].add(digest_of(body))
                        self._note_rendered(webhook_id)
            if self._has(app_id) and (status.events or status.dead_events):
                # Twice, since a flush can move events from one part to another meanwhile.
                events = self._in_redis(app_id) | self._in_redis(app_id)
                for event, count in self._without_newer(app_id, events).items():
                    self._digests[app_id].add(digest_of(event))
                    if self._is_counted(app_id, event):
                        self._found.redis[app_id] += count
                        self._note(f"Redis, for {app_id}", event)
        if tombstones.ANY_STORED in self._scope and not self._hub.settings.history:
            named.update(self._hub.store.app_ids("all"))  # No request leads to their answers.
        for app_id in named:
            for attempt in inspection.attempts(app_id):
                if any(map(self._matches, searching.readings_of(attempt.response))):
                    self._note_answer(app_id, attempt.webhook_id)

    def _without_newer(self, app_id: str, events: Counter[str]) -> dict[str, int]:
        """Those published since the log was searched stay. One that a restore took from it goes."""
        ids = set(filter(None, map(searching.published_id, events))) - self._published
        logged = self._hub.store.events(ids if is_endpoint_id(app_id) else ())
        newer = {one.event_id for one in logged if self._tenant in (None, one.tenant)}
        return {one: n for one, n in events.items() if searching.published_id(one) not in newer}

    def _note_answer(self, app_id: str, webhook_id: str) -> None:
        self._webhook_ids[app_id].add(webhook_id)
        self._answered.add(webhook_id)
        self._found.answers = len(self._answered)

    def _note_rendered(self, webhook_id: str) -> None:
        self._rendered.add(webhook_id)
        self._found.rendered = len(self._rendered)

    def _in_redis(self, app_id: str) -> Counter[str]:
        runtime = self._hub.runtime
        in_doubt = (SEPARATOR.join(one.events) for one in runtime.prepared_events.in_doubt(app_id))
        stored = chain(
            chain.from_iterable(unjoin("in doubt", None, joined) for joined in in_doubt),
            runtime.inspection.undelivered(app_id),
            runtime.inspection.dead_letters(app_id),
        )
        return Counter(filter(self._matches, (one.json for one in stored)))

    def _go_through_the_history(self, since: datetime | None = None) -> None:
        store, stored_too = self._hub.store, tombstones.ANY_STORED in self._scope
        for answer in store.answers(self._longest_word, self._scope, stored_too, since):
            if any(map(self._matches, searching.readings_of(answer.text))):
                self._note_answer(answer.app_id, answer.webhook_id)
        if not self._dry_run:
            store.blank_answers(self._answered)
        # Locked, or this would write back what another erasure has removed meanwhile.
        matching = partial(
            store.matching_requests, self._phrase, since=since, lock=not self._dry_run
        )
        requests = chain(
            matching(self._scope, stored_too),
            filter(self._has_own_event, matching(self._shared, False)),
        )
        while page := list(islice(requests, _REQUESTS_AT_ONCE)):
            changed = list(filter(None, map(self._cleared, page)))
            for request in changed:
                self._webhook_ids[request.app_id].add(request.webhook_id)
            if not self._dry_run:
                store.replace_requests(changed, removed=())

    def _has_own_event(self, request: Request) -> bool:
        """For a request to an endpoint for all tenants, of which only `rendered` may be erased."""
        if request.body:
            return False
        events = self._hub.store.events_at(request.positions).values()
        return any(one.tenant == self._tenant for one in events)

    def _cleared(self, old: Request) -> Request | None:
        """`None` if the request has nothing to erase."""
        new = (
            recording.without(old, self._noting(old.app_id))
            if old.body
            else recording.without_rendered(old)
        )
        if is_rendered := bool(old.rendered and self._matches(old.rendered)):
            self._note_rendered(old.webhook_id)
        return new if is_rendered or new.event_count < old.event_count else None

    def _noting(self, app_id: str) -> Callable[[str], bool]:
        def is_erased(event: str) -> bool:
            if (matches := self._matches(event)) and self._is_counted(app_id, event):
                self._found.history[app_id] += 1
                self._note(f"History of {app_id}", event)
            return matches

        return is_erased
