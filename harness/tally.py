"""Counts what a receiver got against what was sent."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from celery_webhook_batch.testing import Delivery


@dataclass
class Tally:
    delivered: int = 0
    lost: int = 0
    out_of_order: int = 0
    #: Batches that came again under their id. A receiver drops these.
    repeated: int = 0
    #: Repeats whose bytes differed.
    altered: int = 0
    #: Events that came again under another id, which a receiver cannot detect.
    doubled: int = 0
    #: Events that nobody sent to this path.
    foreign: int = 0
    #: Refused events that became dead letters, and windows with more requests than a rate limit.
    set_aside: int = 0
    too_fast: int = 0

    @property
    def clean(self) -> bool:
        return not any(
            (self.lost, self.out_of_order, self.altered, self.doubled, self.foreign, self.too_fast)
        )


def tally(
    requests: Iterable[Delivery],
    sent: Mapping[Hashable, Iterable[int]],
    identify: Callable[[str, Any], tuple[Hashable, int]],
    key_of: Callable[[Any], Hashable] = lambda event: None,
    leave_out: Container[str] = (),
) -> Tally:
    """`identify(path, event)` gives an event's stream and number, which rises for each key.

    The events at the paths in `leave_out` are not counted.
    """
    result = Tally()
    expected = {stream: set(numbers) for stream, numbers in sent.items()}
    missing = {stream: set(numbers) for stream, numbers in expected.items()}
    latest: dict[Hashable, int] = {}
    bodies: dict[str, bytes] = {}
    accepted: set[str] = set()
    for request in requests:
        result.altered += bodies.setdefault(request.webhook_id, request.body) != request.body
        if not 200 <= (request.status or 0) < 300:
            continue
        if request.webhook_id in accepted:
            result.repeated += 1
            continue
        accepted.add(request.webhook_id)
        for event in () if request.path in leave_out else request.events:
            stream, number = identify(request.path, event)
            if number not in expected.get(stream, ()):
                result.foreign += 1
            elif number not in missing[stream]:
                result.doubled += 1
            else:
                missing[stream].remove(number)
                result.delivered += 1
                line = stream, key_of(event)
                result.out_of_order += number < latest.get(line, number)
                latest[line] = max(number, latest.get(line, number))
    result.lost = sum(map(len, missing.values()))
    return result
