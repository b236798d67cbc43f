"""An Amazon EventBridge bus, which gets one entry for each event."""

import json
import re
from collections.abc import Mapping, Sequence

from ..base import published
from ..base.language import tr, tr_later
from . import reasons
from .calls import Answer, Call, Message, Parcel, ServiceError, Unsendable, json_call, objects_in
from .destination import Destination, Field, InvalidDestination

#: The `source` of every entry. Customers' rules match on it, so it must never change.
SOURCE = "webhooks"
#: The limits of `PutEvents`. The bytes are those of all entries' source, detail type and detail.
_MOST_ENTRIES, _MOST_BYTES, _LONGEST_TYPE = 10, 2**20 - 1, 128
_BUS = re.compile(
    r"(?:arn:aws[a-z-]*:events:(?P<region>[a-z0-9-]+):(?P<account>[0-9]{12}):event-bus/)?"
    r"(?P<name>[A-Za-z0-9._-]{1,256})"
)


class EventBus(Destination):
    kind, service = "eventbridge", "events"
    label, add_label = tr_later("Amazon EventBridge bus"), tr_later("Add an EventBridge bus")
    fields = {
        "event_bus": Field(
            tr_later("Event bus"), tr_later("The bus's name or its ARN."), is_required=True
        ),
        "region": Field(
            tr_later("Region"), tr_later("Such as eu-west-1. With an ARN, leave it empty.")
        ),
    }
    actions = ("events:PutEvents", "events:DescribeEventBus")
    missing_codes = ("ResourceNotFoundException",)
    missing_text = tr_later("the event bus does not exist")
    role_denied_text = tr_later("the role does not allow {value} on this bus")
    key_denied_text = tr_later("the access key does not allow {value} on this bus")

    def normalise(self) -> None:
        if not self._parts:
            raise InvalidDestination({"event_bus": tr("That is not the name or the ARN of a bus.")})
        self.take_region(self._parts["region"])

    @property
    def _parts(self) -> dict[str, str]:
        match = _BUS.fullmatch(self["event_bus"])
        return match.groupdict("") if match else {}

    @property
    def address(self) -> str:
        return self["event_bus"] if self.account else f"{self['event_bus']} ({self['region']})"

    @property
    def account(self) -> str | None:
        return self._parts.get("account") or None

    @property
    def resource_arn(self) -> str:
        place = f"{self['region'] or 'REGION'}:{self.account or '*'}"
        return f"arn:{self.partition}:events:{place}:event-bus/{self._parts.get('name', 'BUS')}"

    @property
    def limits(self) -> Mapping[str, int]:
        overhead = _MOST_ENTRIES * (len(SOURCE) + 4 * _LONGEST_TYPE)
        return {"max_events": _MOST_ENTRIES, "max_bytes": _MOST_BYTES - overhead}

    def check(self) -> Call:
        """Return a `DescribeEventBus` call, which fails if the bus does not exist.

        Sending cannot show that: `PutEvents` answers 200 for a missing bus, and drops the events.
        """
        fields = {"Name": self["event_bus"]}
        return json_call(self.actions[1], "1.1", "AWSEvents.DescribeEventBus", fields)

    def call(self, parcel: Parcel) -> Call:
        entries = list(map(_entry, parcel.messages))
        size = sum(len(text.encode()) for entry in entries for text in entry.values())
        if size > _MOST_BYTES or len(entries) > _MOST_ENTRIES:
            raise Unsendable(reasons.TOO_LARGE, is_too_large=True)
        fields = {"Entries": [entry | {"EventBusName": self["event_bus"]} for entry in entries]}
        return json_call(self.actions[0], "1.1", "AWSEvents.PutEvents", fields)

    def read(self, answer: Answer, count: int) -> Sequence[ServiceError] | None:
        fields = answer.json
        entries = objects_in(fields.get("Entries"))
        if failed := [entry for entry in entries if entry.get("ErrorCode")]:
            return [
                ServiceError(str(e["ErrorCode"]), str(e.get("ErrorMessage", ""))) for e in failed
            ]
        stored = sum(bool(entry.get("EventId")) for entry in entries)
        return [] if stored == count and not fields.get("FailedEntryCount") else None


def _entry(message: Message) -> dict[str, str]:
    if not message.body.startswith(b"{"):
        raise Unsendable(reasons.NOT_AN_OBJECT)
    if re.search(rb"[0-9]{19}", message.body):  # Spare most events the decoding.
        json.loads(message.body, parse_int=_require_64_bits)
    detail_type = _type_of(message.original)[:_LONGEST_TYPE] or "event"
    return {"Source": SOURCE, "DetailType": detail_type, "Detail": message.body.decode()}


def _type_of(event: bytes) -> str:
    """Return the `type` in an event's JSON, or "" if it has none."""
    if head := published.HEAD.match(event[: 4 * published.LONGEST_HEAD].decode(errors="ignore")):
        return head[2]
    event_type = json.loads(event, parse_int=str).get("type") if event.startswith(b"{") else None
    return event_type if isinstance(event_type, str) and event_type.isprintable() else ""


def _require_64_bits(digits: str) -> None:
    if len(digits) > 20 or not -(2**63) <= int(digits) < 2**63:
        raise Unsendable(reasons.LARGE_INTEGER)
