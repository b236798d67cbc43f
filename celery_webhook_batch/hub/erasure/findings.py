"""What an erasure by text found, and the lines in which the admin and the command say so."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ...base.text import plural


class Ambiguous(NamedTuple):
    """A longer text that contains the erased one. Only a person can tell if it means the same."""

    #: The longer text, which `erase_text` takes as it is.
    text: str
    place: str
    #: Its surroundings in one of the events or answers there.
    excerpt: str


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
    #: These stay. Each text is listed once for each place.
    ambiguous: list[Ambiguous] = field(default_factory=list, repr=False)
    #: The matches that stay because they are out of reach: events, answers and bodies by app id,
    #: and published events by tenant. Only `dry_run` looks beyond the tenant and the named apps.
    left: Counter[str] = field(default_factory=Counter)
    left_published: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        return self.events + (self.history + self.outbox + self.redis).total()


def lines_of_the_left(found: Erased) -> list[str]:
    return [
        *(
            f"Published for tenant {tenant!r}: {plural(count, 'event')}"
            for tenant, count in sorted(found.left_published.items())
        ),
        *(
            f"Of app {app_id!r}: {count:,} {'match' if count == 1 else 'matches'}"
            for app_id, count in sorted(found.left.items())
        ),
    ]
