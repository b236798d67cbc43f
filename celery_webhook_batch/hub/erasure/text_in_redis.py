"""Searches Redis for the text that `erase_text` was asked to erase."""

from collections import Counter
from functools import partial
from itertools import chain, takewhile

from ...base.encoding import SEPARATOR, is_endpoint_id
from ...buffer.eraser import digest_of
from ...buffer.inspection import stored_events
from ..context import HubContext
from ..search import search_terms
from .text_matches import TextMatches


class TextInRedis:
    """Searches Redis for the text of an `erase_text` call, and adds each match to `found`.

    Nothing is erased here. A later step erases the matching events by the hashes of their JSON.
    """

    def __init__(self, hub: HubContext, found: TextMatches) -> None:
        self._hub, self._found = hub, found

    def search(self) -> None:
        """Collect the matching events, rendered bodies and responses that Redis holds."""
        runtime, named = self._hub.runtime, set(self._found.scope.named)
        inspection = runtime.inspection
        active = list(filter(self._found.is_in_scope, inspection.active_apps()))
        to_search = {*named, *runtime.routes.known_app_ids(active), *self._found.all_tenant_app_ids}
        # An app id that has no endpoint here may belong to another application on the same Redis,
        # so its matches are only counted.
        for app_id in set(active) - to_search:
            self._found.result.left += Counter({app_id: self._count_in_redis(app_id).total()})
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
            if has_events and self._found.is_in_scope(app_id):
                for event, count in self._without_newer(
                    app_id, self._count_in_redis(app_id)
                ).items():
                    self._found.digests[app_id].add(digest_of(event))
                    if self._found.should_count(app_id, event):
                        self._found.result.redis[app_id] += count
                        self._found.add_example(f"Redis, for {app_id}", event)
        if self._found.scope.all_stored and not self._hub.settings.history:
            # With the history off, no recorded request points to the responses in Redis, so check
            # every endpoint that has attempts there.
            logged = list(filter(self._found.is_in_scope, runtime.eraser.apps_with_attempts()))
            named.update(runtime.routes.known_app_ids(logged))
        for app_id in named:
            for attempt in inspection.attempts(app_id):
                self._found.check_response(app_id, attempt.webhook_id, attempt.response)

    def search_resends(self) -> None:
        """Search Redis for resent copies of the requests that were just erased from the history.

        Someone may have queued such a request for resending after the first search of Redis. The
        hash of each matching event or body is saved, so that a later step erases it.
        """
        runtime = self._hub.runtime

        def scan(app_id: str) -> None:
            inspection, changed = runtime.inspection, self._found.webhook_ids[app_id]
            # Read in the order in which a resent request moves, so that it is not missed.
            in_batches = takewhile(lambda event: event.webhook_id, inspection.undelivered(app_id))
            events = (
                (event.webhook_id, event.json)
                for event in chain(inspection.dead_letters(app_id), in_batches)
            )
            for webhook_id, text in chain(events, inspection.rendered_bodies(app_id)):
                if webhook_id in changed and self._found.matches(text):
                    self._found.digests[app_id].add(digest_of(text))

        for status in runtime.inspection.statuses(list(self._found.webhook_ids)):
            if status.events or status.dead_events:
                runtime.eraser.repeat_while_events_move(status.app_id, partial(scan, status.app_id))

    def _search_rendered_bodies(self, app_id: str) -> None:
        """Find the endpoint's request bodies in Redis that contain the text to erase.

        Only the bodies that a custom format has rendered are searched here.
        """
        for webhook_id, body in self._hub.runtime.inspection.rendered_bodies(app_id):
            if self._found.matches(body):
                self._found.digests[app_id].add(digest_of(body))
                self._found.note_rendered(app_id, webhook_id)

    def _without_newer(self, app_id: str, events: Counter[str]) -> dict[str, int]:
        """Return `events` without the events that were published after the event log was searched.

        `events` maps the JSON of each match in Redis to its count. Events published after the
        search must not be erased. An event that is missing from the log, as after a database
        restore, is not taken for a new event. It stays in the returned counts, and so is erased.
        """
        ids = (
            set(filter(None, map(search_terms.published_id, events))) - self._found.published.keys()
        )
        logged = self._hub.store.events(ids if is_endpoint_id(app_id) else ())
        newer = {event.event_id for event in logged if self._found.tenant in (None, event.tenant)}
        return {
            body: count
            for body, count in events.items()
            if search_terms.published_id(body) not in newer
        }

    def _count_in_redis(self, app_id: str) -> Counter[str]:
        """Count the matching events that Redis holds for the endpoint, by their JSON."""
        runtime, counts = self._hub.runtime, Counter[str]()
        matches = partial(self._found.copy_matches, app_id, f"Redis, for {app_id}")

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
