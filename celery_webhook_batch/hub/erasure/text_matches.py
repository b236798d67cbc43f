"""Decides what matches the text given to `erase_text`, and collects all of the matches."""

from collections import Counter, defaultdict
from datetime import datetime
from functools import partial

from ...base.encoding import is_endpoint_id
from ..context import HubContext
from ..records import EndpointScope, Erasure
from ..search import excerpts, search_terms
from . import tombstones
from .findings import Ambiguous, Erased
from .phrase import Phrase

_MOST_EXAMPLES = 100


class TextMatches:
    """What a call of `erase_text` looks for, and what it has found so far."""

    def __init__(
        self,
        hub: HubContext,
        phrase: Phrase,
        tenant: str | None,
        scope: EndpointScope,
        dry_run: bool,
    ) -> None:
        self.phrase, self.scope, self.dry_run = phrase, scope, dry_run
        self.tenant = tenant
        self.is_in_scope = partial(tombstones.covers, set(tombstones.app_ids_of(scope)))
        self.result, self._examples = Erased(), Counter[str]()
        #: The tenant of each published event that matches, by the event's id.
        self.published = dict[str, str]()
        #: The (text, place) pairs that have already been reported as ambiguous.
        self._listed = set[tuple[str, str]]()
        #: The app ids of the endpoints that get all tenants' events, if the erasure is for one
        #: tenant.
        self.all_tenant_app_ids = set(hub.store.app_ids("all_tenants") if tenant else ())
        #: By app id: the hashes of the events to erase from Redis, and the ids of the requests
        #: whose responses are to be erased there.
        self.digests = defaultdict[str, set[str]](set)
        self.webhook_ids = defaultdict[str, set[str]](set)
        #: The app id of each request whose response or rendered body matches, by webhook id.
        self.responses, self.rendered = dict[str, str](), dict[str, str]()

    def take_erasure(self, until: datetime, tombstone: int | None = None) -> Erasure:
        """Return an unsaved `Erasure` that lists the matches which must be erased from Redis.

        This object then forgets the hashes of the matching events, so that a later call does not
        list them again.
        """
        app_ids = {*self.webhook_ids, *self.digests}
        webhook_ids = {app_id: sorted(self.webhook_ids[app_id]) for app_id in app_ids}
        digests = {app_id: sorted(hashes) for app_id, hashes in self.digests.items()}
        self.digests.clear()
        return Erasure([], webhook_ids, until, digests, tombstone)

    def matches(self, event: str, place: str | None = None) -> bool:
        """Return whether the event contains the text to erase, as whole words.

        A longer word that includes the text, such as `user_42` for `42`, is not a match. If `place`
        names where the event was found, such words are listed as ambiguous in the erasure's report.
        """
        matches, longer_texts = self.phrase.match_event(event)
        for text in longer_texts:
            if place and (text, place) not in self._listed:
                self._listed.add((text, place))
                line = excerpts.excerpt_of(
                    event, search_terms.text_query(text[: search_terms.LONGEST_QUERY])
                )
                excerpt = "".join(part for part, _ in line)
                self.result.ambiguous.append(Ambiguous(text, place, excerpt))
        return matches

    def copy_matches(self, app_id: str, place: str, event: str) -> bool:
        """Return whether an endpoint's copy of an event contains the text to erase.

        Longer words that include the text are reported as ambiguous, with `place` as their
        location. That report is skipped for a copy of a published event, because the search of the
        event log reports the same words.
        """
        is_published = is_endpoint_id(app_id) and search_terms.published_id(event)
        return self.matches(event, None if is_published else place)

    def should_count(self, app_id: str, event: str) -> bool:
        """Return whether an endpoint's copy of an event should add to the count of erased events.

        A published event is counted once, and not again for each endpoint that has a copy.
        """
        return not (is_endpoint_id(app_id) and search_terms.published_id(event) in self.published)

    def add_example(self, place: str, event: str) -> None:
        """In a dry run, add a matching event to the examples in the erasure's report.

        `place` says where the event was found. At most 100 examples are kept for each kind of
        storage, such as the history or Redis.
        """
        kind = place.split()[0]
        if self.dry_run and self._examples[kind] < _MOST_EXAMPLES:
            self._examples[kind] += 1
            self.result.examples.append((place, event))

    def check_response(self, app_id: str, webhook_id: str, response: str) -> None:
        """Add a request's response to those to be erased, if it contains the text to erase."""
        readings = search_terms.readings_of(response)
        # Report ambiguous matches only for the last reading, which has no escapes left that could
        # make a word look longer.
        if any(map(self.matches, readings[:-1])) or self.matches(
            readings[-1], f"Answer of {app_id}"
        ):
            self.webhook_ids[app_id].add(webhook_id)
            self.responses[webhook_id] = app_id
            self.result.answers = len(self.responses)

    def note_rendered(self, app_id: str, webhook_id: str) -> None:
        self.rendered[webhook_id] = app_id
        self.result.rendered = len(self.rendered)
