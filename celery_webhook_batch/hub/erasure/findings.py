"""The result of `erase_text`, and the sentences that report it in the console and commands."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ...base.text import plural


class Ambiguous(NamedTuple):
    """A longer text that contains the text to erase, such as `user_42` for `42`.

    Such a match is reported and not erased, since only a person can tell whether it means the same.
    """

    #: The longer text. To erase it too, pass it to `erase_text` as it is.
    text: str
    #: Where the text was found, such as "History of acme".
    place: str
    #: The text with its surroundings, from one of the events or responses in that place.
    excerpt: str


@dataclass
class Erased:
    """What `erase_text` erased, or with `dry_run` would erase."""

    #: How many published events were erased, together with their deliveries and their copies in
    #: requests.
    events: int = 0
    #: How many other events were erased, by app id: from recorded requests, from the outbox, and
    #: from Redis, where they were waiting or were dead letters.
    history: Counter[str] = field(default_factory=Counter)
    outbox: Counter[str] = field(default_factory=Counter)
    redis: Counter[str] = field(default_factory=Counter)
    #: How many requests have a response that contains the text, whether or not an event does.
    answers: int = 0
    #: How many requests have a body, rendered by a custom format, that contains the text.
    rendered: int = 0
    #: Whether the events are gone from Redis too. It is false until the transaction commits, and
    #: stays false if that work is left to the recovery sweep.
    is_finished: bool = False
    #: With `dry_run`, up to 100 matching events for each kind of place, as (place, JSON) pairs.
    examples: list[tuple[str, str]] = field(default_factory=list, repr=False)
    #: Longer texts that contain the text, and are not erased. Each is listed once for each place.
    ambiguous: list[Ambiguous] = field(default_factory=list, repr=False)
    #: The matches that stay because they are outside the erasure's scope. `left` counts events,
    #: responses and rendered bodies by app id, and `left_published` counts published events by
    #: tenant. Only `dry_run` looks beyond the given tenant and app ids.
    left: Counter[str] = field(default_factory=Counter)
    left_published: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        """Return how many events were erased, in all places together."""
        return self.events + (self.history + self.outbox + self.redis).total()


def describe_out_of_scope(result: Erased) -> list[str]:
    """Return a line of text for each tenant or endpoint with matches outside an erasure's scope."""
    return [
        *(
            f"Published for tenant {tenant!r}: {plural(count, 'event')}"
            for tenant, count in sorted(result.left_published.items())
        ),
        *(
            f"For endpoint {app_id!r}: {count:,} {'match' if count == 1 else 'matches'}"
            for app_id, count in sorted(result.left.items())
        ),
    ]
