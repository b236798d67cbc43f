"""Erases every event that contains a given text, from every place that can hold an event.

That covers published events and those of `buffer_event`. The latter have no id, so they are first
found, and then erased by the hashes of their JSON. An event that is created afterwards therefore
stays, even if it contains the same text.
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
from ...buffer.inspection import stored_events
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
    """Erase the events and responses that contain `text`, and return what was erased.

    With `tenant`, the erasure covers that tenant's endpoints and the endpoints in `app_ids`. With
    only `app_ids`, it covers the listed endpoints and every endpoint that is stored in the
    database. With neither, it also covers every endpoint in the settings. With `dry_run`, nothing
    is changed.
    """
    phrase = Phrase(text)
    event_erasure.require_no_snapshot(hub)
    owner = None if tenant is None else tenant_argument(tenant)
    listed = (
        app_ids if isinstance(app_ids, Iterable) and not isinstance(app_ids, str) else [app_ids]
    )
    named = {_require_known(hub, clean_app_id(app_id)) for app_id in listed}
    if owner is None:
        # A caller who gives app ids does not mean other customers' endpoints in the settings.
        scope = EndpointScope(named, all_stored=True) if named else _EVERYTHING
    else:
        endpoints = hub.store.endpoints_of(owner)
        scope = EndpointScope(
            named | {endpoint.app_id for endpoint in endpoints if not endpoint.all_tenants}
        )
    with hub.store.long_work():
        result = (job := _TextErasure(hub, phrase, owner, scope, dry_run)).run()
        if dry_run and not scope.everything:
            job.count_out_of_scope()
    return result


def _require_known(hub: HubContext, app_id: str) -> str:
    """Return `app_id`, or raise `UnknownApp` if it has no endpoint and nothing is stored for it.

    A mistyped id must not pass for an endpoint that has nothing to erase.
    """
    if not (hub.runtime.routes.is_fixed(app_id) or hub.store.holds_more_than(app_id, 0)):
        require_known(hub.runtime, app_id)
    return app_id


class _TextErasure:
    """Carries out a call of `erase_text`: collects the matches everywhere, then erases them."""

    def __init__(
        self,
        hub: HubContext,
        phrase: Phrase,
        tenant: str | None,
        scope: EndpointScope,
        dry_run: bool,
    ) -> None:
        self._hub, self._phrase, self._scope, self._dry_run = hub, phrase, scope, dry_run
        self._tenant = tenant
        self._is_in_scope = partial(tombstones.covers, set(tombstones.app_ids_of(scope)))
        self._result, self._examples = Erased(), Counter[str]()
        #: The tenant of each published event that matches, by the event's id.
        self._published = dict[str, str]()
        #: The (text, place) pairs that have already been reported as ambiguous.
        self._listed = set[tuple[str, str]]()
        #: The app ids of the endpoints that get all tenants' events, if the erasure is for one
        #: tenant.
        self._all_tenant_app_ids = set(hub.store.app_ids("all_tenants") if tenant else ())
        #: By app id: the hashes of the events to erase from Redis, and the ids of the requests
        #: whose responses are to be erased there.
        self._digests = defaultdict[str, set[str]](set)
        self._webhook_ids = defaultdict[str, set[str]](set)
        #: The app id of each request whose response or rendered body matches, by webhook id.
        self._responses, self._rendered = dict[str, str](), dict[str, str]()

    def run(self) -> Erased:
        """Find the matches, erase them unless this is a dry run, and return the result.

        The places are searched in the order in which events move through them (outbox, event log,
        Redis, history), so that a moving event is not missed.
        """
        hub, result = self._hub, self._result
        if hub.outbox:
            hub.outbox.erase(self._match_outbox_event, dry_run=self._dry_run)
        event_ids = self._search_event_log()
        result.events = len(self._published)
        failure = None
        try:
            self._search_redis()
            if not self._dry_run:
                hub.runtime.eraser.mark(self._digests)
        except BufferUnavailable as error:
            failure = error
        if self._dry_run:
            self._erase_from_history()
        else:
            self._erase(event_ids)
        if failure:
            raise BufferUnavailable(
                f"{failure} The events in Redis were not searched or erased: call this again."
            )
        return result

    def count_out_of_scope(self) -> None:
        """Count the matches for tenants and endpoints that this erasure does not cover.

        The counts come from a dry run over all data, and are added to this erasure's report.
        """
        wider = _TextErasure(self._hub, self._phrase, None, _EVERYTHING, dry_run=True)
        everywhere = wider.run()
        # The requests of an endpoint for all tenants are not counted, since they are erased along
        # with the events that they carried.
        requests = Counter(chain(wider._responses.values(), wider._rendered.values()))
        matches = everywhere.history + everywhere.outbox + everywhere.redis + everywhere.left
        matches.update(
            {app_id: requests[app_id] for app_id in requests.keys() - self._all_tenant_app_ids}
        )
        self._result.left = Counter(
            {app_id: count for app_id, count in matches.items() if not self._is_in_scope(app_id)}
        )
        self._result.left_published = Counter(
            tenant for tenant in wider._published.values() if self._tenant not in (None, tenant)
        )

    def _search_event_log(self) -> list[str]:
        """Return the ids of the published events in the event log that contain the text."""
        store, phrase, event_ids = self._hub.store, self._phrase, []
        is_an_id = any(phrase.by_id)
        by_substrings = search_terms.Query(
            phrases=[phrase.longest_word], choices=[phrase.search_substrings]
        )
        candidates = store.matching_events(
            phrase.by_id if is_an_id else by_substrings, self._tenant
        )
        for event in chain.from_iterable(map(store.events, pages(candidates, _EVENTS_AT_ONCE))):
            place = f"Published {event.event_type} for {event.tenant}"
            if is_an_id or self._matches(event.body, place):
                event_ids.append(event.event_id)
                self._published[event.event_id] = event.tenant
                self._add_example(place, event.body)
        return event_ids

    def _erase(self, event_ids: list[str]) -> None:
        """Erase the matches from the history, the event log and Redis.

        Redis is changed only after the database transaction commits.
        """
        hub, store, began = self._hub, self._hub.store, self._hub.store.now()
        digests = self._take_digests()
        with store.atomic():
            # The tombstone applies until Redis is done, since workers may send these events until
            # then.
            fingerprint = tombstones.fingerprint(self._phrase.forms)
            tombstone = store.add_tombstone(
                Tombstone(tombstones.app_ids_of(self._scope), fingerprint, began + LONGEST_LAG)
            )
            self._erase_from_history()
            webhook_ids = {
                app_id: sorted(self._webhook_ids[app_id])
                for app_id in {*self._webhook_ids, *digests}
            }
            pending = store.add_erasure(Erasure([], webhook_ids, began, digests, tombstone.id))
        # Catch the attempts that workers recorded before they could see the tombstone.
        store.after_commit(partial(self._second_pass, since=began - LONGEST_LAG))
        progress = event_erasure.erase_from_the_log(hub, event_ids, [pending])
        store.after_commit(lambda: setattr(self._result, "is_finished", progress.is_finished))

    def _second_pass(self, since: datetime) -> None:
        """Erase the matches that were recorded or resent while the first pass was running.

        This runs after the first pass's transaction has committed. In the history, only the
        requests attempted after `since` are searched.
        """
        store = self._hub.store
        with suppress(BufferUnavailable):
            self._search_resends()
            self._hub.runtime.eraser.mark(self._digests)
        self._webhook_ids.clear()
        with store.long_work(), store.atomic():
            self._erase_from_history(since)
        digests = self._take_digests()
        if webhook_ids := {
            app_id: sorted(self._webhook_ids[app_id]) for app_id in {*self._webhook_ids, *digests}
        }:
            event_erasure.erase_from_the_log(
                self._hub, [], [store.add_erasure(Erasure([], webhook_ids, store.now(), digests))]
            )

    def _search_resends(self) -> None:
        """Search Redis for resent copies of the requests that were just erased from the history.

        Someone may have queued such a request for resending after the first search of Redis. The
        hash of each matching event or body is saved, so that a later step erases it.
        """
        runtime = self._hub.runtime

        def scan(app_id: str) -> None:
            inspection, changed = runtime.inspection, self._webhook_ids[app_id]
            # Read in the order in which a resent request moves, so that it is not missed.
            in_batches = takewhile(lambda event: event.webhook_id, inspection.undelivered(app_id))
            events = (
                (event.webhook_id, event.json)
                for event in chain(inspection.dead_letters(app_id), in_batches)
            )
            for webhook_id, text in chain(events, inspection.rendered_bodies(app_id)):
                if webhook_id in changed and self._matches(text):
                    self._digests[app_id].add(digest_of(text))

        for status in runtime.inspection.statuses(list(self._webhook_ids)):
            if status.events or status.dead_events:
                runtime.eraser.repeat_while_events_move(status.app_id, partial(scan, status.app_id))

    def _take_digests(self) -> dict[str, list[str]]:
        """Return and forget the hashes of the events to erase from Redis, by app id."""
        digests = {app_id: sorted(hashes) for app_id, hashes in self._digests.items()}
        self._digests.clear()
        return digests

    def _matches(self, event: str, place: str | None = None) -> bool:
        """Return whether the event contains the text to erase, as whole words.

        A longer word that includes the text, such as `user_42` for `42`, is not a match. If `place`
        names where the event was found, such words are listed as ambiguous in the erasure's report.
        """
        matches, longer_texts = self._phrase.match_event(event)
        for text in longer_texts:
            if place and (text, place) not in self._listed:
                self._listed.add((text, place))
                line = excerpts.excerpt_of(
                    event, search_terms.text_query(text[: search_terms.LONGEST_QUERY])
                )
                excerpt = "".join(part for part, _ in line)
                self._result.ambiguous.append(Ambiguous(text, place, excerpt))
        return matches

    def _copy_matches(self, app_id: str, place: str, event: str) -> bool:
        """Return whether an endpoint's copy of an event contains the text to erase.

        Longer words that include the text are reported as ambiguous, with `place` as their
        location. That report is skipped for a copy of a published event, because the search of the
        event log reports the same words.
        """
        is_published = is_endpoint_id(app_id) and search_terms.published_id(event)
        return self._matches(event, None if is_published else place)

    def _should_count(self, app_id: str, event: str) -> bool:
        """Return whether an endpoint's copy of an event should add to the count of erased events.

        A published event is counted once, and not again for each endpoint that has a copy.
        """
        return not (is_endpoint_id(app_id) and search_terms.published_id(event) in self._published)

    def _add_example(self, place: str, event: str) -> None:
        """In a dry run, add a matching event to the examples in the erasure's report.

        `place` says where the event was found. At most 100 examples are kept for each kind of
        storage, such as the history or Redis.
        """
        kind = place.split()[0]
        if self._dry_run and self._examples[kind] < _MOST_EXAMPLES:
            self._examples[kind] += 1
            self._result.examples.append((place, event))

    def _match_outbox_event(self, app_id: str | None, tenant: str | None, event: str) -> bool:
        """Return whether an event in the outbox is to be erased, and if so, add it to the result.

        An event from `buffer_event` has an `app_id`, and a published event has a `tenant`.
        """
        is_in_scope = self._is_in_scope(app_id) if app_id else self._tenant in (None, tenant)
        place = f"Outbox of {app_id or tenant}"
        event_id = None if app_id else search_terms.published_id(event)
        is_named = event_id == self._phrase.by_id.event_id
        if not (is_in_scope and (is_named or self._matches(event, place))):
            return False
        if app_id:
            self._result.outbox[app_id] += 1
            # The outbox may be copying the event to Redis at this moment.
            self._digests[app_id].add(digest_of(event))
        else:
            self._published[event_id or ""] = tenant or ""
        self._add_example(place, event)
        return True

    def _search_redis(self) -> None:
        """Collect the matching events, rendered bodies and responses that Redis holds."""
        runtime, named = self._hub.runtime, set(self._scope.named)
        inspection = runtime.inspection
        active = list(filter(self._is_in_scope, inspection.active_apps()))
        to_search = {*named, *runtime.routes.known_app_ids(active), *self._all_tenant_app_ids}
        # An app id that has no endpoint here may belong to another application on the same Redis,
        # so its matches are only counted.
        for app_id in set(active) - to_search:
            self._result.left += Counter({app_id: self._count_in_redis(app_id).total()})
        # Read this first, since an event that is waiting for its transaction's commit may be
        # confirmed while the statuses are read.
        with_prepared = set(inspection.apps_with_prepared_events())
        for status in inspection.statuses(list(to_search)):
            app_id = status.app_id
            if status.webhook_id or status.dead_events or status.events > status.rows_in_redis:
                runtime.eraser.repeat_while_events_move(
                    app_id, partial(self._search_rendered_bodies, app_id)
                )
            has_events = status.events or status.dead_events or app_id in with_prepared
            if has_events and self._is_in_scope(app_id):
                for event, count in self._without_newer(
                    app_id, self._count_in_redis(app_id)
                ).items():
                    self._digests[app_id].add(digest_of(event))
                    if self._should_count(app_id, event):
                        self._result.redis[app_id] += count
                        self._add_example(f"Redis, for {app_id}", event)
        if self._scope.all_stored and not self._hub.settings.history:
            # With the history off, no recorded request points to the responses in Redis, so check
            # every endpoint that has attempts there.
            logged = list(filter(self._is_in_scope, runtime.eraser.apps_with_attempts()))
            named.update(runtime.routes.known_app_ids(logged))
        for app_id in named:
            for attempt in inspection.attempts(app_id):
                self._check_response(app_id, attempt.webhook_id, attempt.response)

    def _search_rendered_bodies(self, app_id: str) -> None:
        """Find the endpoint's request bodies in Redis that contain the text to erase.

        Only the bodies that a custom format has rendered are searched here.
        """
        for webhook_id, body in self._hub.runtime.inspection.rendered_bodies(app_id):
            if self._matches(body):
                self._digests[app_id].add(digest_of(body))
                self._note_rendered(app_id, webhook_id)

    def _without_newer(self, app_id: str, events: Counter[str]) -> dict[str, int]:
        """Return `events` without the events that were published after the event log was searched.

        `events` maps the JSON of each match in Redis to its count. Events published after the
        search must not be erased. An event that is missing from the log, as after a database
        restore, is not taken for a new event. It stays in the returned counts, and so is erased.
        """
        ids = set(filter(None, map(search_terms.published_id, events))) - self._published.keys()
        logged = self._hub.store.events(ids if is_endpoint_id(app_id) else ())
        newer = {event.event_id for event in logged if self._tenant in (None, event.tenant)}
        return {
            body: count
            for body, count in events.items()
            if search_terms.published_id(body) not in newer
        }

    def _check_response(self, app_id: str, webhook_id: str, response: str) -> None:
        """Add a request's response to those to be erased, if it contains the text to erase."""
        readings = search_terms.readings_of(response)
        # Report ambiguous matches only for the last reading, which has no escapes left that could
        # make a word look longer.
        if any(map(self._matches, readings[:-1])) or self._matches(
            readings[-1], f"Answer of {app_id}"
        ):
            self._webhook_ids[app_id].add(webhook_id)
            self._responses[webhook_id] = app_id
            self._result.answers = len(self._responses)

    def _note_rendered(self, app_id: str, webhook_id: str) -> None:
        self._rendered[webhook_id] = app_id
        self._result.rendered = len(self._rendered)

    def _count_in_redis(self, app_id: str) -> Counter[str]:
        """Count the matching events that Redis holds for the endpoint, by their JSON."""
        runtime, counts = self._hub.runtime, Counter[str]()
        matches = partial(self._copy_matches, app_id, f"Redis, for {app_id}")

        def read() -> Counter[str]:
            records = runtime.prepared_events.all(app_id)
            prepared = (SEPARATOR.join(record.events) for record in records)
            stored = chain(
                chain.from_iterable(stored_events("in doubt", None, joined) for joined in prepared),
                runtime.inspection.undelivered(app_id),
                runtime.inspection.dead_letters(app_id),
            )
            return Counter(filter(matches, (event.json for event in stored)))

        def scan() -> None:
            nonlocal counts
            # Read twice, since a flush can move a waiting event into a batch just after the first
            # read has passed the batches.
            counts |= read() | read()

        runtime.eraser.repeat_while_events_move(app_id, scan)
        return counts

    def _erase_from_history(self, since: datetime | None = None) -> None:
        """Find the matching requests and responses in the history. Erase them, unless in a dry run.

        With `since`, look only at the requests that were attempted since then.
        """
        store = self._hub.store
        for response in store.candidate_responses(self._phrase.longest_word, self._scope, since):
            self._check_response(*response)
        if not self._dry_run:
            store.blank_responses(self._responses)
        # Lock the requests, or this would write back what another erasure has removed meanwhile.
        matching = partial(
            store.matching_requests,
            self._phrase.search_substrings,
            since=since,
            lock=not self._dry_run,
        )
        requests = chain(
            matching(self._scope),
            filter(self._carried_tenants_event, matching(EndpointScope(self._all_tenant_app_ids))),
        )
        while page := list(islice(requests, _REQUESTS_AT_ONCE)):
            changed = list(filter(None, map(self._without_matches, page)))
            for request in changed:
                self._webhook_ids[request.app_id].add(request.webhook_id)
            if not self._dry_run:
                store.replace_requests(changed, removed=())

    def _carried_tenants_event(self, request: RequestRecord) -> bool:
        """Return whether a request carried an event of the tenant whose data is being erased.

        The request went to an endpoint that gets all tenants' events. From such a request, the
        erasure may remove only the body that a custom format rendered. The result is therefore
        false if the request stores its events in `body`, rather than as references to the event
        log.
        """
        if request.body:
            return False
        events = self._hub.store.events_at(request.positions).values()
        return any(event.tenant == self._tenant for event in events)

    def _without_matches(self, old: RequestRecord) -> RequestRecord | None:
        """Return a copy of a recorded request without the parts that contain the text to erase.

        The parts are the request's events, and the body that a custom format rendered from them.
        Return `None` if no part contains the text.
        """
        new = (
            attempt_recorder.without_events(old, self._history_matcher(old.app_id))
            if old.body
            else old._replace(rendered=None)
        )
        place = f"Rendered for {old.app_id}"
        if is_rendered := bool(old.rendered and self._matches(old.rendered, place)):
            self._note_rendered(old.app_id, old.webhook_id)
        return new if is_rendered or new.event_count < old.event_count else None

    def _history_matcher(self, app_id: str) -> Callable[[str], bool]:
        """Return a function that says whether a recorded event contains the text to erase.

        The function is for the history of the endpoint `app_id`. It also counts the matching events
        in the erasure's report.
        """

        def is_erased(event: str) -> bool:
            matches = self._copy_matches(app_id, place := f"History of {app_id}", event)
            if matches and self._should_count(app_id, event):
                self._result.history[app_id] += 1
                self._add_example(place, event)
            return matches

        return is_erased
