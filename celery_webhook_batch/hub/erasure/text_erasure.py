"""Erases every event that contains a given text, from every place that can hold an event.

That covers published events and those of `buffer_event`. The latter have no id, so they are first
found, and then erased by the hashes of their JSON. An event that is created afterwards therefore
stays, even if it contains the same text.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import chain

from ...base.encoding import clean_app_id
from ...base.paging import pages
from ...buffer.eraser import digest_of
from ...delivery.hub_protocol import LONGEST_LAG
from ...errors import BufferUnavailable
from ...runtime.actions import require_known
from ..context import HubContext
from ..endpoints.validation import tenant_argument
from ..records import EndpointScope, Tombstone
from ..search import search_terms
from ..tenants import audit
from . import event_erasure, tombstones
from .findings import Erased
from .phrase import Phrase
from .text_in_history import TextInHistory
from .text_in_redis import TextInRedis
from .text_matches import TextMatches

_EVENTS_AT_ONCE = 200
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
        job = _TextErasure(hub, TextMatches(hub, phrase, owner, scope, dry_run))
        result = job.run()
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

    def __init__(self, hub: HubContext, found: TextMatches) -> None:
        self._hub, self._found = hub, found
        self._redis, self._history = TextInRedis(hub, self._found), TextInHistory(hub, self._found)

    def run(self) -> Erased:
        """Find the matches, erase them unless this is a dry run, and return the result.

        The places are searched in the order in which events move through them (outbox, event log,
        Redis, history), so that a moving event is not missed.
        """
        hub, result = self._hub, self._found.result
        if hub.outbox:
            hub.outbox.erase(self._match_outbox_event, dry_run=self._found.dry_run)
        event_ids = self._search_event_log()
        result.events = len(self._found.published)
        failure = None
        try:
            self._redis.search()
            if not self._found.dry_run:
                hub.runtime.eraser.mark(self._found.digests)
        except BufferUnavailable as error:
            failure = error
        if self._found.dry_run:
            self._history.erase()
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
        found = self._found
        wider = TextMatches(self._hub, found.phrase, None, _EVERYTHING, dry_run=True)
        everywhere = _TextErasure(self._hub, wider).run()
        matches = everywhere.history + everywhere.outbox + everywhere.redis + everywhere.left
        # The requests of an endpoint for all tenants are not counted, since they are erased along
        # with the events that they carried.
        requested = chain(wider.responses.values(), wider.rendered.values())
        matches.update(app_id for app_id in requested if app_id not in found.all_tenant_app_ids)
        found.result.left = Counter(
            {app_id: count for app_id, count in matches.items() if not found.is_in_scope(app_id)}
        )
        found.result.left_published = Counter(
            tenant for tenant in wider.published.values() if found.tenant not in (None, tenant)
        )

    def _search_event_log(self) -> list[str]:
        """Return the ids of the published events in the event log that contain the text."""
        store, phrase, event_ids = self._hub.store, self._found.phrase, []
        is_an_id = any(phrase.by_id)
        by_substrings = search_terms.Query(
            phrases=[phrase.longest_word], choices=[phrase.search_substrings]
        )
        candidates = store.matching_events(
            phrase.by_id if is_an_id else by_substrings, self._found.tenant
        )
        for event in chain.from_iterable(map(store.events, pages(candidates, _EVENTS_AT_ONCE))):
            place = f"Published {event.event_type} for {event.tenant}"
            if is_an_id or self._found.matches(event.body, place):
                event_ids.append(event.event_id)
                self._found.published[event.event_id] = event.tenant
                self._found.add_example(place, event.body)
        return event_ids

    def _erase(self, event_ids: list[str]) -> None:
        """Erase the matches from the history, the event log and Redis.

        Redis is changed only after the database transaction commits.
        """
        hub, store, began = self._hub, self._hub.store, self._hub.store.now()
        with store.atomic():
            # The tombstone applies until Redis is done, since workers may send these events until
            # then.
            fingerprint = tombstones.fingerprint(self._found.phrase.forms)
            app_ids = tombstones.app_ids_of(self._found.scope)
            tombstone = store.add_tombstone(Tombstone(app_ids, fingerprint, began + LONGEST_LAG))
            self._history.erase()
            self._record_in_audit_log(set(event_ids))
            pending = store.add_erasure(self._found.take_erasure(began, tombstone.id))
        # Catch the attempts that workers recorded before they could see the tombstone.
        store.after_commit(partial(self._second_pass, since=began - LONGEST_LAG))
        progress = event_erasure.erase_from_the_log(hub, event_ids, [pending])
        store.after_commit(lambda: setattr(self._found.result, "is_finished", progress.is_finished))

    def _record_in_audit_log(self, in_event_log: set[str]) -> None:
        """Add audit entries that say how much was erased, for each tenant and stored endpoint.

        The entries do not contain the erased text. `in_event_log` has the ids of events not to
        count here, because the code that deletes them from the event log writes its own entries.
        """
        found, result = self._found, self._found.result
        in_outbox = Counter(
            tenant for event_id, tenant in found.published.items() if event_id not in in_event_log
        )
        events = result.history + result.outbox + result.redis
        requests = Counter((found.responses | found.rendered).values())
        of_endpoints = (
            (stored, {"events": events.get(stored.app_id), "requests": requests.get(stored.app_id)})
            for stored in self._hub.store.endpoints({*events, *requests})
        )
        of_tenants = ((tenant, {"events": count}) for tenant, count in in_outbox.items())
        audit.record_each(self._hub, "erase", [*of_tenants, *of_endpoints])

    def _second_pass(self, since: datetime) -> None:
        """Erase the matches that were recorded or resent while the first pass was running.

        This runs after the first pass's transaction has committed. In the history, only the
        requests attempted after `since` are searched.
        """
        store = self._hub.store
        with suppress(BufferUnavailable):
            self._redis.search_resends()
            self._hub.runtime.eraser.mark(self._found.digests)
        self._found.webhook_ids.clear()
        with store.long_work(), store.atomic():
            self._history.erase(since)
        if (erasure := self._found.take_erasure(store.now())).webhook_ids:
            event_erasure.erase_from_the_log(self._hub, [], [store.add_erasure(erasure)])

    def _match_outbox_event(self, app_id: str | None, tenant: str | None, event: str) -> bool:
        """Return whether an event in the outbox is to be erased, and if so, add it to the result.

        An event from `buffer_event` has an `app_id`, and a published event has a `tenant`.
        """
        is_in_scope = (
            self._found.is_in_scope(app_id) if app_id else self._found.tenant in (None, tenant)
        )
        place = f"Outbox of {app_id or tenant}"
        event_id = None if app_id else search_terms.published_id(event)
        is_named = event_id == self._found.phrase.by_id.event_id
        if not (is_in_scope and (is_named or self._found.matches(event, place))):
            return False
        if app_id:
            self._found.result.outbox[app_id] += 1
            # The outbox may be copying the event to Redis at this moment.
            self._found.digests[app_id].add(digest_of(event))
        else:
            self._found.published[event_id or ""] = tenant or ""
        self._found.add_example(place, event)
        return True
