"""Finds and erases the text of an erasure in the recorded requests and responses."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import chain, islice

from ..context import HubContext
from ..history import attempt_recorder
from ..records import EndpointScope, RequestRecord
from .text_matches import TextMatches

_REQUESTS_AT_ONCE = 200


class TextInHistory:
    """Erases the matches that the history holds, and adds them to `found`."""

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
        while page := list(islice(requests, _REQUESTS_AT_ONCE)):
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
        new = (
            attempt_recorder.without_events(old, self._history_matcher(old.app_id))
            if old.body
            else old._replace(rendered=None)
        )
        place = f"Rendered for {old.app_id}"
        if is_rendered := bool(old.rendered and self._found.matches(old.rendered, place)):
            self._found.note_rendered(old.app_id, old.webhook_id)
        return new if is_rendered or new.event_count < old.event_count else None

    def _history_matcher(self, app_id: str) -> Callable[[str], bool]:
        """Return a function that says whether a recorded event contains the text to erase.

        The function is for the history of the endpoint `app_id`. It also counts the matching events
        in the erasure's report.
        """

        def is_erased(event: str) -> bool:
            matches = self._found.copy_matches(app_id, place := f"History of {app_id}", event)
            if matches and self._found.should_count(app_id, event):
                self._found.result.history[app_id] += 1
                self._found.add_example(place, event)
            return matches

        return is_erased
