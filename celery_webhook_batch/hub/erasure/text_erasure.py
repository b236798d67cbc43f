"""Erases every event that has a text in it, wherever it is, be it published or of `buffer_event`.

The events of `buffer_event` have no id. So they are found first, and then erased by the digests of
their JSON: an event that is made afterwards stays, though it has the same text in it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain, islice, takewhile

from ...base.encoding import SEPARATOR, clean_app_id, is_endpoint_id
from ...base.paging import pages
from ...buffer.eraser import digest_of
from ...buffer.inspection import unjoin
from ...delivery.hub_protocol import LONGEST_LAG
from ...errors import BufferUnavailable
from ...runtime.actions import require_known
from ..context import HubContext
from ..endpoints.validation import tenant_argument
from ..history import attempt_recorder
from ..records import EndpointScope, Erasure, RequestRecord, Tombstone
from ..search import excerpts, search_terms
from . import event_erasure, tombstones
from .findings import Ambiguous, Erased
from .phrase import Phrase

_MOST_EXAMPLES, _REQUESTS_AT_ONCE, _EVENTS_AT_ONCE = 100, 200, 200
_EVERYTHING = EndpointScope(all_stored=True, everything=True)


def erase_text(
    hub: HubContext, text: object, tenant: object, app_ids: object, dry_run: bool
) -> Erased:
    phrase = Phrase(text)
    event_erasure.refuse_a_snapshot(hub)
    owner = None if tenant is None else tenant_argument(tenant)
    given = app_ids if isinstance(app_ids, Iterable) and not isinstance(app_ids, str) else [app_ids]
    named = {_known(hub, clean_app_id(app_id)) for app_id in given}
    if owner is None:  # A caller who names apps does not mean those of other customers.
        apps = EndpointScope(named, all_stored=True) if named else _EVERYTHING
    else:
        endpoints = hub.store.endpoints_of(owner)
        apps = EndpointScope(
            named | {endpoint.app_id for endpoint in endpoints if not endpoint.all_tenants}
        )
    with hub.store.long_work():
        found = (job := _Job(hub, phrase, owner, apps, dry_run)).run()
        if dry_run and not apps.everything:
            job.note_what_is_left()
    return found


def _known(hub: HubContext, app_id: str) -> str:
    """A mistyped id must not pass for an app that has nothing to erase."""
    if not (hub.runtime.routes.is_fixed(app_id) or hub.store.holds_more_than(app_id, 0)):
        require_known(hub.runtime, app_id)
    return app_id


class _Job:
    def __init__(
        self,
        hub: HubContext,
        phrase: Phrase,
        tenant: str | None,
        apps: EndpointScope,
        dry_run: bool,
    ) -> None:
        self._hub, self._phrase, self._apps, self._dry_run = hub, phrase, apps, dry_run
        self._tenant = tenant
        self._reaches = partial(tombstones.covers, set(tombstones.app_ids_of(apps)))
        self._found, self._examples = Erased(), Counter[str]()
        #: The tenant of each published event that matches, by the event's id.
        self._published = dict[str, str]()
        #: Each ambiguous text that has been listed, with its place.
        self._listed = set[tuple[str, str]]()
        #: For a tenant's erasure: the endpoints that get all tenants' events.
        self._shared = set(hub.store.app_ids("all_tenants") if tenant else ())
        #: By app id: what is to be erased from Redis, and whose answers are.
        self._digests = defaultdict[str, set[str]](set)
        self._webhook_ids = defaultdict[str, set[str]](set)
        #: The app id of each request whose answer or rendered body matches, by its webhook id.
        self._answered, self._rendered = dict[str, str](), dict[str, str]()

    def run(self) -> Erased:
        """Search the places in the order in which events move, so that none slips past."""
        hub, found = self._hub, self._found
        if hub.outbox:
            hub.outbox.erase(self._is_in_the_outbox, dry_run=self._dry_run)
        event_ids = self._look_in_the_log()
        found.events = len(self._published)
        failure = None
        try:
            self._look_in_redis()
            if not self._dry_run:
                hub.runtime.eraser.mark(self._digests)
        except BufferUnavailable as error:
            failure = error
        if self._dry_run:
            self._go_through_the_history()
        else:
            self._erase(event_ids)
        if failure:
            raise BufferUnavailable(f"{failure} Its events were not reached: call this again.")
        return found

    def note_what_is_left(self) -> None:
        """Search everywhere, and count the matches that are out of this job's reach."""
        wider = _Job(self._hub, self._phrase, None, _EVERYTHING, dry_run=True)
        found = wider.run()
        # Those of an endpoint for all tenants go with the events that they belong to.
        requests = Counter(chain(wider._answered.values(), wider._rendered.values()))
        matches = found.history + found.outbox + found.redis + found.left
        matches.update({app_id: requests[app_id] for app_id in requests.keys() - self._shared})
        self._found.left = Counter(
            {app_id: count for app_id, count in matches.items() if not self._reaches(app_id)}
        )
        self._found.left_published = Counter(
            tenant for tenant in wider._published.values() if self._tenant not in (None, tenant)
        )

    def _look_in_the_log(self) -> list[str]:
        """Return the ids of the logged events that match."""
        store, phrase, event_ids = self._hub.store, self._phrase, []
        is_an_id = any(phrase.by_id)
        by_clues = search_terms.Query(phrases=[phrase.longest_word], choices=[phrase.clues])
        candidates = store.matching_events(phrase.by_id if is_an_id else by_clues, self._tenant)
        for event in chain.from_iterable(map(store.events, pages(candidates, _EVENTS_AT_ONCE))):
            place = f"Published {event.event_type} for {event.tenant}"
            if is_an_id or self._matches(event.body, place):
                event_ids.append(event.event_id)
                self._published[event.event_id] = event.tenant
                self._note(place, event.body)
        return event_ids

    def _erase(self, event_ids: list[str]) -> None:
        hub, store, began = self._hub, self._hub.store, self._hub.store.now()
        digests = self._take_digests()
        with store.atomic():
            # It is open until Redis is done, since workers may send these events until then.
            mark = tombstones.fingerprint(self._phrase.forms)
            tombstone = store.add_tombstone(
                Tombstone(tombstones.app_ids_of(self._apps), mark, began + LONGEST_LAG)
            )
            self._go_through_the_history()
            answers = {
                one: sorted(self._webhook_ids[one]) for one in {*self._webhook_ids, *digests}
            }
            pending = store.add_erasure(Erasure([], answers, began, digests, tombstone.id))
        # For what was recorded before the tombstone could be seen.
        store.after_commit(partial(self._look_again, since=began - LONGEST_LAG))
        progress = event_erasure.erase_from_the_log(hub, event_ids, [pending])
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
            event_erasure.erase_from_the_log(
                self._hub, [], [store.add_erasure(Erasure([], answers, store.now(), digests))]
            )

    def _look_for_resends(self) -> None:
        """Of the requests that were changed. One may have been resent since Redis was searched."""
        runtime = self._hub.runtime

        def scan(app_id: str) -> None:
            inspection, changed = runtime.inspection, self._webhook_ids[app_id]
            # In the order in which a resend moves.
            cut = takewhile(lambda event: event.webhook_id, inspection.undelivered(app_id))
            events = (
                (event.webhook_id, event.json)
                for event in chain(inspection.dead_letters(app_id), cut)
            )
            for webhook_id, text in chain(events, inspection.rendered_bodies(app_id)):
                if webhook_id in changed and self._matches(text):
                    self._digests[app_id].add(digest_of(text))

        for status in runtime.inspection.statuses(list(self._webhook_ids)):
            if status.events or status.dead_events:
                runtime.eraser.repeat_while_events_move(status.app_id, partial(scan, status.app_id))

    def _take_digests(self) -> dict[str, list[str]]:
        digests = {app_id: sorted(some) for app_id, some in self._digests.items()}
        self._digests.clear()
        return digests

    def _matches(self, event: str, place: str | None = None) -> bool:
        """Return whether the event has the text. With a place, also list what is ambiguous."""
        matches, longer_texts = self._phrase.look_in(event)
        for text in longer_texts:
            if place and (text, place) not in self._listed:
                self._listed.add((text, place))
                line = excerpts.line_of(
                    event, search_terms.text_query(text[: search_terms.LONGEST_QUERY])
                )
                excerpt = "".join(part for part, _ in line)
                self._found.ambiguous.append(Ambiguous(text, place, excerpt))
        return matches

    def _copy_matches(self, app_id: str, place: str, event: str) -> bool:
        """Do as `_matches`, but list a published event only where the log has it."""
        is_published = is_endpoint_id(app_id) and search_terms.published_id(event)
        return self._matches(event, None if is_published else place)

    def _is_counted(self, app_id: str, event: str) -> bool:
        """A published event counts once, however many of its endpoints have a copy."""
        return not (is_endpoint_id(app_id) and search_terms.published_id(event) in self._published)

    def _note(self, place: str, event: str) -> None:
        kind = place.split()[0]
        if self._dry_run and self._examples[kind] < _MOST_EXAMPLES:
            self._examples[kind] += 1
            self._found.examples.append((place, event))

    def _is_in_the_outbox(self, app_id: str | None, tenant: str | None, event: str) -> bool:
        is_reached = self._reaches(app_id) if app_id else self._tenant in (None, tenant)
        place = f"Outbox of {app_id or tenant}"
        event_id = None if app_id else search_terms.published_id(event)
        is_named = event_id == self._phrase.by_id.event_id
        if not (is_reached and (is_named or self._matches(event, place))):
            return False
        if app_id:
            self._found.outbox[app_id] += 1
            self._digests[app_id].add(digest_of(event))  # It may be relayed just now.
        else:
            self._published[event_id or ""] = tenant or ""
        self._note(place, event)
        return True

    def _look_in_redis(self) -> None:
        runtime, named = self._hub.runtime, set(self._apps.named)
        inspection = runtime.inspection
        active = list(filter(self._reaches, inspection.active_apps()))
        own = {*named, *runtime.routes.with_endpoints(active), *self._shared}
        # An app that has no endpoint here may belong to another project on the same Redis.
        for app_id in set(active) - own:
            self._found.left += Counter({app_id: self._in_redis(app_id).total()})
        # First, since a prepared event may be confirmed while the statuses are read.
        with_prepared = set(inspection.apps_with_prepared_events())
        for status in inspection.statuses(list(own)):
            app_id = status.app_id
            if status.webhook_id or status.dead_events or status.events > status.rows_in_redis:
                runtime.eraser.repeat_while_events_move(
                    app_id, partial(self._look_at_rendered_bodies, app_id)
                )
            has_events = status.events or status.dead_events or app_id in with_prepared
            if has_events and self._reaches(app_id):
                for event, count in self._without_newer(app_id, self._in_redis(app_id)).items():
                    self._digests[app_id].add(digest_of(event))
                    if self._is_counted(app_id, event):
                        self._found.redis[app_id] += count
                        self._note(f"Redis, for {app_id}", event)
        if self._apps.all_stored and not self._hub.settings.history:
            # No request leads to their answers.
            logged = list(filter(self._reaches, runtime.eraser.apps_with_attempts()))
            named.update(runtime.routes.with_endpoints(logged))
        for app_id in named:
            for attempt in inspection.attempts(app_id):
                self._look_at_answer(app_id, attempt.webhook_id, attempt.response)

    def _look_at_rendered_bodies(self, app_id: str) -> None:
        for webhook_id, body in self._hub.runtime.inspection.rendered_bodies(app_id):
            if self._matches(body):
                self._digests[app_id].add(digest_of(body))
                self._note_rendered(app_id, webhook_id)

    def _without_newer(self, app_id: str, events: Counter[str]) -> dict[str, int]:
        """Those published since the log was searched stay. One that a restore took from it goes."""
        ids = set(filter(None, map(search_terms.published_id, events))) - self._published.keys()
        logged = self._hub.store.events(ids if is_endpoint_id(app_id) else ())
        newer = {one.event_id for one in logged if self._tenant in (None, one.tenant)}
        return {one: n for one, n in events.items() if search_terms.published_id(one) not in newer}

    def _look_at_answer(self, app_id: str, webhook_id: str, answer: str) -> None:
        readings = search_terms.readings_of(answer)
        # The last reading has no escapes left that could make the text look longer.
        if any(map(self._matches, readings[:-1])) or self._matches(
            readings[-1], f"Answer of {app_id}"
        ):
            self._webhook_ids[app_id].add(webhook_id)
            self._answered[webhook_id] = app_id
            self._found.answers = len(self._answered)

    def _note_rendered(self, app_id: str, webhook_id: str) -> None:
        self._rendered[webhook_id] = app_id
        self._found.rendered = len(self._rendered)

    def _in_redis(self, app_id: str) -> Counter[str]:
        """Count the matching events that Redis holds for the app, by their JSON."""
        runtime, found = self._hub.runtime, Counter[str]()
        matches = partial(self._copy_matches, app_id, f"Redis, for {app_id}")

        def read() -> Counter[str]:
            records = runtime.prepared_events.all(app_id)
            prepared = (SEPARATOR.join(record.events) for record in records)
            stored = chain(
                chain.from_iterable(unjoin("in doubt", None, joined) for joined in prepared),
                runtime.inspection.undelivered(app_id),
                runtime.inspection.dead_letters(app_id),
            )
            return Counter(filter(matches, (event.json for event in stored)))

        def scan() -> None:
            nonlocal found
            # Twice, since a flush can claim a waiting event after the first has read the wave.
            found |= read() | read()

        runtime.eraser.repeat_while_events_move(app_id, scan)
        return found

    def _go_through_the_history(self, since: datetime | None = None) -> None:
        store = self._hub.store
        for answer in store.answers(self._phrase.longest_word, self._apps, since):
            self._look_at_answer(*answer)
        if not self._dry_run:
            store.blank_answers(self._answered)
        # Locked, or this would write back what another erasure has removed meanwhile.
        matching = partial(
            store.matching_requests, self._phrase.clues, since=since, lock=not self._dry_run
        )
        requests = chain(
            matching(self._apps),
            filter(self._has_own_event, matching(EndpointScope(self._shared))),
        )
        while page := list(islice(requests, _REQUESTS_AT_ONCE)):
            changed = list(filter(None, map(self._cleared, page)))
            for request in changed:
                self._webhook_ids[request.app_id].add(request.webhook_id)
            if not self._dry_run:
                store.replace_requests(changed, removed=())

    def _has_own_event(self, request: RequestRecord) -> bool:
        """For a request to an endpoint for all tenants, of which only `rendered` may be erased."""
        if request.body:
            return False
        events = self._hub.store.events_at(request.positions).values()
        return any(one.tenant == self._tenant for one in events)

    def _cleared(self, old: RequestRecord) -> RequestRecord | None:
        """`None` if the request has nothing to erase."""
        new = (
            attempt_recorder.without(old, self._noting(old.app_id))
            if old.body
            else attempt_recorder.without_rendered(old)
        )
        place = f"Rendered for {old.app_id}"
        if is_rendered := bool(old.rendered and self._matches(old.rendered, place)):
            self._note_rendered(old.app_id, old.webhook_id)
        return new if is_rendered or new.event_count < old.event_count else None

    def _noting(self, app_id: str) -> Callable[[str], bool]:
        def is_erased(event: str) -> bool:
            matches = self._copy_matches(app_id, place := f"History of {app_id}", event)
            if matches and self._is_counted(app_id, event):
                self._found.history[app_id] += 1
                self._note(place, event)
            return matches

        return is_erased
