"""Finds and erases the text given to `erase_text` in the recorded requests and responses."""

from datetime import datetime
from functools import partial
from itertools import chain

from ...base.paging import pages
from ..context import HubContext
from ..history import attempt_recorder
from ..records import EndpointScope, RequestRecord
from .text_matches import TextMatches

_REQUESTS_AT_ONCE = 200


class TextInHistory:
    """Finds and erases a text in the recorded requests and responses, for `erase_text`.

    Each match is also added to `found`.
    """

    def __init__(self, hub: HubContext, found: TextMatches) -> None:
        self._hub, self._found = hub, found

    def erase(self, since: datetime | None = None) -> None:
        """Find the matching requests and responses in the history. Erase them, unless in a dry run.

        With `since`, look only at the requests that were attempted since then.
        """
        store = self._hub.store
        for response in store.candidate_responses(
            self._found.phrase.longest_word, self._found.scope, since
        ):
            self._found.check_response(*response)
        if not self._found.dry_run:
            store.blank_responses(self._found.responses)
        # Lock the requests, or this would write back what another erasure has removed meanwhile.
        matching = partial(
            store.matching_requests,
            self._found.phrase.search_substrings,
            since=since,
            lock=not self._found.dry_run,
        )
        requests = chain(
            matching(self._found.scope),
            filter(
                self._carried_tenants_event, matching(EndpointScope(self._found.all_tenant_app_ids))
            ),
        )
        for page in pages(requests, _REQUESTS_AT_ONCE):
            changed = list(filter(None, map(self._without_matches, page)))
            for request in changed:
                self._found.webhook_ids[request.app_id].add(request.webhook_id)
            if not self._found.dry_run:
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
        return any(event.tenant == self._found.tenant for event in events)

    def _without_matches(self, old: RequestRecord) -> RequestRecord | None:
        """Return a copy of a recorded request without the parts that contain the text to erase.

        The parts are the request's events, and the body that a custom format rendered from them.
        Return `None` if no part contains the text.
        """
        new = old._replace(rendered=None)
        if old.body:
            new = attempt_recorder.without_events(old, partial(self._is_erased, old.app_id))
        # A body that went to an endpoint for all tenants has other tenants' events, so the report
        # of one tenant's erasure must not quote it.
        place = f"Rendered for {old.app_id}" if self._found.is_in_scope(old.app_id) else None
        if is_rendered := bool(old.rendered and self._found.matches(old.rendered, place)):
            self._found.note_rendered(old.app_id, old.webhook_id)
        return new if is_rendered or new.event_count < old.event_count else None

    def _is_erased(self, app_id: str, event: str) -> bool:
        """Return whether an event in the endpoint's history contains the text to erase.

        `event` is the event's JSON. A match is also counted in the result of the erasure.
        """
        matches = self._found.copy_matches(app_id, place := f"History of {app_id}", event)
        if matches and self._found.should_count(app_id, event):
            self._found.result.history[app_id] += 1
            self._found.add_example(place, event)
        return matches
