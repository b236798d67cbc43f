"""An Amazon SQS queue, which gets one message for each event."""

import re
from collections.abc import Mapping, Sequence

from ..base.language import tr, tr_later
from . import reasons
from .calls import Answer, Call, Message, Parcel, ServiceError, Unsendable, json_call, objects_in
from .destination import Destination, Field, InvalidDestination

#: The limits of `SendMessageBatch`. The bytes are those of all messages together.
_MOST_MESSAGES, _MOST_BYTES = 10, 2**20
_ACCOUNT, _NAME = r"(?P<account>[0-9]{12})", r"(?P<name>[A-Za-z0-9_-]{1,80}(?:\.fifo)?)"
_REGION = r"(?P<region>[a-z0-9-]+)"
#: The ways to write a queue of AWS's: its URL, the two older forms of the URL, and its ARN.
_FORMS = (
    rf"https?://sqs(?:-fips)?\.{_REGION}\.(?:amazonaws\.[a-z.]+|api\.aws)/{_ACCOUNT}/{_NAME}/?",
    rf"https?://(?:{_REGION}\.)?queue\.amazonaws\.[a-z.]+/{_ACCOUNT}/{_NAME}/?",
    rf"arn:aws[a-z-]*:sqs:{_REGION}:{_ACCOUNT}:{_NAME}",
)


class Queue(Destination):
    """An Amazon SQS queue as a destination.

    The queue's URL is only passed as a parameter in calls to the service. It never decides which
    host a request is sent to.
    """

    kind = service = "sqs"
    label, add_label = tr_later("Amazon SQS queue"), tr_later("Add an SQS queue")
    fields = {
        "queue_url": Field(
            tr_later("Queue URL"),
            tr_later("Such as https://sqs.eu-west-1.amazonaws.com/123456789012/orders."),
            is_required=True,
        ),
        "region": Field(tr_later("Region"), tr_later("Only if the queue's URL does not show it.")),
    }
    actions = ("sqs:SendMessage",)
    missing_codes = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
    missing_text = tr_later("the queue does not exist")
    role_denied_text = tr_later("the role does not allow {value} on this queue")
    key_denied_text = tr_later("the access key does not allow {value} on this queue")

    def normalise(self) -> None:
        if parts := self._parts:
            self.take_region(parts["region"])
            if self["queue_url"].startswith("arn:"):
                domain = "amazonaws.com" + ".cn" * (self.partition == "aws-cn")
                url = "https://sqs.{region}.{0}/{account}/{name}".format(domain, **parts)
                self.values["queue_url"] = url
        elif not (self["endpoint_url"] and re.fullmatch(r"https?://[^\s?#@]+", self["queue_url"])):
            raise InvalidDestination({"queue_url": tr("That is not the URL of an SQS queue.")})
        self.values["queue_url"] = self["queue_url"].rstrip("/")

    @property
    def _parts(self) -> dict[str, str]:
        """The region, account and name in the queue's URL, or `{}` if it is not an AWS URL."""
        matches = (re.fullmatch(form, self["queue_url"]) for form in _FORMS)
        return next((match.groupdict("") for match in matches if match), {})

    @property
    def address(self) -> str:
        return self["queue_url"]

    @property
    def account(self) -> str | None:
        return self._parts.get("account")

    @property
    def resource_arn(self) -> str:
        account, name = self.account or "ACCOUNT", self._parts.get("name", "QUEUE")
        return f"arn:{self.partition}:sqs:{self['region'] or 'REGION'}:{account}:{name}"

    @property
    def takes_one_per_group(self) -> bool:
        """Whether the queue is FIFO, so that a call may have only one message of each group.

        With two messages of one group in a call, SQS could refuse the first and store the second,
        which would break their order.
        """
        return self["queue_url"].endswith(".fifo")

    @property
    def limits(self) -> Mapping[str, int]:
        in_order = {"concurrency": 1} if self.takes_one_per_group else {}
        return {"max_events": _MOST_MESSAGES, "max_bytes": _MOST_BYTES, **in_order}

    def call(self, parcel: Parcel) -> Call:
        entries = [self._entry(index, message) for index, message in enumerate(parcel.messages)]
        size = sum(len(entry["MessageBody"].encode()) for entry in entries)
        if size > _MOST_BYTES or len(entries) > _MOST_MESSAGES:
            raise Unsendable(reasons.TOO_LARGE, is_too_large=True)
        fields = {"QueueUrl": self["queue_url"], "Entries": entries}
        return json_call(self.actions[0], "1.0", "AmazonSQS.SendMessageBatch", fields)

    def _entry(self, index: int, message: Message) -> dict[str, str]:
        # SQS refuses these two characters. In JSON, their escapes mean the same.
        body = message.body.decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
        entry = {"Id": str(index), "MessageBody": body}
        if self.takes_one_per_group:
            entry |= {"MessageGroupId": message.group, "MessageDeduplicationId": message.unique_id}
        return entry

    def read(self, answer: Answer, count: int) -> Sequence[ServiceError] | None:
        fields = answer.json
        if failed := objects_in(fields.get("Failed")):
            return [ServiceError(str(e.get("Code")), str(e.get("Message", ""))) for e in failed]
        stored = {str(entry.get("Id")) for entry in objects_in(fields.get("Successful"))}
        return [] if stored == set(map(str, range(count))) else None
