"""`Destination`: the fields, the validation and the credentials that all kinds share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from ..base.language import tr, tr_later
from . import services
from .calls import Answer, Call, Parcel, ServiceError


class Field(NamedTuple):
    """Describes one key of an endpoint's `destination`: its label and help text in a web form."""

    label: str
    help: str = ""
    is_required: bool = False


class InvalidDestination(ValueError):
    """A destination is not valid. No message quotes a value, which may be a secret."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        super().__init__(" ".join(f"{name}: {text}" for name, text in problems.items()))
        #: A translated sentence for each key that is wrong.
        self.problems = dict(problems)


REGION = Field(tr_later("Region"), tr_later("Such as eu-west-1."), is_required=True)
ROLE_FIELDS = {
    "role_arn": Field(
        tr_later("Role ARN"), tr_later("Such as arn:aws:iam::123456789012:role/webhooks.")
    ),
}
KEY_FIELDS = {
    "access_key_id": Field(tr_later("Access key id")),
    "secret_access_key": Field(
        tr_later("Secret access key"),
        tr_later("Leave *** in place to keep the stored key, unless you change the destination."),
    ),
    "endpoint_url": Field(
        tr_later("URL of a compatible service"),
        tr_later("Leave it empty for AWS itself. Another service needs an access key."),
    ),
}
#: The key that we add to a destination with a role. Nobody can choose its value.
EXTERNAL_ID = "external_id"
_ROLE_ARN = r"arn:(aws[a-z-]*):iam::([0-9]{12}):role/[!-~]{1,576}"
#: The addresses of AWS's own services, for which the owner of a resource must be checked.
_AWS_SERVICE = r"https?://([^/]*\.)?(s3|sqs|events|queue)([.-][^/]*)?\.(amazonaws\.com|api\.aws)"


class Destination(ABC):
    """A queue, a bucket or a bus, with the credentials that may write to it.

    The constructor trusts its values, so that a stored destination can always be shown. `parse`
    validates what a person has given.
    """

    kind: ClassVar[str]
    #: botocore's name for the service, which is also its name in a signature.
    service: ClassVar[str]
    #: The kind's name, and the text of the button that adds one.
    label: ClassVar[str]
    add_label: ClassVar[str]
    #: The keys that say which resource is meant.
    fields: ClassVar[Mapping[str, Field]]
    #: The permissions that the credentials need on `resource_arn`.
    actions: ClassVar[Sequence[str]]
    #: The error codes that mean that the resource does not exist.
    missing_codes: ClassVar[Sequence[str]]
    #: The reasons for a failure that name the kind of resource. `{value}` is an action.
    missing_text: ClassVar[str]
    role_denied_text: ClassVar[str]
    key_denied_text: ClassVar[str]

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.address}>"

    @classmethod
    def all_fields(cls) -> dict[str, Field]:
        return {**cls.fields, **ROLE_FIELDS, **KEY_FIELDS}

    @classmethod
    def parse(cls, given: object) -> "Destination":
        """Validate and normalise an endpoint's `destination`. Raises `InvalidDestination`."""
        destination = cls(_as_texts(given, cls.all_fields()))
        problems = destination.resource_problems() | destination._credential_problems()
        if problems := problems or destination._location_problems():
            raise InvalidDestination(problems)
        return destination

    def resource_problems(self) -> dict[str, str]:
        """Normalise the fields that name the queue, bucket or bus, and return errors by field."""
        self.values["region"] = self["region"].lower()
        try:
            self.normalise()
        except InvalidDestination as error:
            return error.problems
        if not re.fullmatch(r"(?=.{1,32}$)[a-z0-9]+(-[a-z0-9]+)*", self["region"]):
            return {"region": tr("Give the region, such as eu-west-1.")}
        return {}

    def take_region(self, region: str | None) -> None:
        """Set the destination's region to `region`, which was read from its URL or ARN.

        Do nothing if `region` is `None`. Raise `InvalidDestination` if the customer gave a
        different region.
        """
        if region and self["region"] not in ("", region):
            text = tr("The destination is in {region}. Leave the region empty.", region=region)
            raise InvalidDestination({"region": text})
        self.values["region"] = region or self["region"]

    def _credential_problems(self) -> dict[str, str]:
        has_key = self["access_key_id"] or self["secret_access_key"]
        if bool(self["role_arn"]) == bool(has_key):
            return {"role_arn": tr("Give either a role or an access key.")}
        if self["role_arn"] and self["endpoint_url"]:
            # The role's token is got with the host's credentials, and must go only to AWS.
            return {"endpoint_url": tr("A role works only with AWS itself. Leave this empty.")}
        if self["role_arn"]:
            is_valid = re.fullmatch(_ROLE_ARN, self["role_arn"])
            return {} if is_valid else {"role_arn": tr("That is not the ARN of a role.")}
        patterns = {"access_key_id": r"[A-Za-z0-9_.+=@-]{3,128}", "secret_access_key": r"[!-~]+"}
        return {
            name: tr("Give the whole value, with no spaces.")
            for name, pattern in patterns.items()
            if not re.fullmatch(pattern, self[name])
        }

    def _location_problems(self) -> dict[str, str]:
        if url := self["endpoint_url"]:
            self.values["endpoint_url"] = url.rstrip("/")
            if re.match(_AWS_SERVICE, url, re.IGNORECASE):
                return {"endpoint_url": tr("Leave this empty for AWS itself.")}
            # Other characters could spell one of AWS's hosts in a way that the test above misses.
            if re.search(r"[?#@]", url) or not url.isascii():
                return {
                    "endpoint_url": tr("This URL must be ASCII, with no query and no password.")
                }
            return {}
        if not (partition := services.partition_of(self["region"])):
            return {"region": tr("Give the region, such as eu-west-1.")}
        role = re.fullmatch(_ROLE_ARN, self["role_arn"])
        if role and (role[1] != partition or self.account not in (None, role[2])):
            return {"role_arn": tr("The role must be in the same AWS account as the destination.")}
        return {}

    def without_key(self) -> dict[str, str]:
        """Return the destination's values without the access key's id and secret."""
        return {name: value for name, value in self.values.items() if "access_key" not in name}

    @property
    def role_account(self) -> str:
        return self["role_arn"].split(":")[4]

    @property
    def partition(self) -> str:
        return services.partition_of(self["region"]) or "aws"

    @property
    def url(self) -> str:
        """The URL to which calls are sent: `endpoint_url` if it is set, or else the AWS service's.

        No other value that a customer gives can direct the calls to a server of their choice.
        """
        return self["endpoint_url"] or services.url_of(self.service, self["region"])

    @property
    def permissions(self) -> dict[str, Any]:
        """The IAM policy that lets a role or a user write to the destination."""
        statement = {"Effect": "Allow", "Action": list(self.actions), "Resource": self.resource_arn}
        return {"Version": "2012-10-17", "Statement": [statement]}

    @property
    def limits(self) -> Mapping[str, int]:
        """The highest values of `max_events`, `max_bytes` and `concurrency` that can work."""
        return {}

    @property
    def takes_one_per_group(self) -> bool:
        """Whether a call may carry only one message of each message group, as for a FIFO queue."""
        return False

    @property
    def account(self) -> str | None:
        """The AWS account that owns the resource, if the resource's name shows that."""
        return None

    def check(self) -> Call | None:
        """Return an extra call that tests whether the resource exists, or `None` if none is needed.

        Only a service that accepts events for a missing resource, as EventBridge does, needs one.
        """
        return None

    @abstractmethod
    def normalise(self) -> None:
        """Put the values of `fields` into their stored form, or raise `InvalidDestination`."""

    @property
    @abstractmethod
    def address(self) -> str:
        """The queue, bucket or bus, as it is shown to people. The text contains no credential."""

    @property
    @abstractmethod
    def resource_arn(self) -> str:
        """The `Resource` of an IAM policy. Any part that is not known yet is a placeholder."""

    @abstractmethod
    def call(self, parcel: Parcel) -> Call:
        """Return the call that sends the events, or raise `Unsendable`."""

    @abstractmethod
    def read(self, answer: Answer, count: int) -> Sequence[ServiceError] | None:
        """Return an error for each message that the service refused, although it answered with 2xx.

        `count` is the number of messages in the call. Return `None` if the answer does not say what
        became of every message.
        """


def _as_texts(given: object, fields: Mapping[str, Field]) -> dict[str, str]:
    """Return the given values as stripped texts, without those that are blank."""
    if not isinstance(given, Mapping):
        required = ", ".join(name for name, field in fields.items() if field.is_required)
        raise InvalidDestination({"destination": f"Give an object with {required} and role_arn."})
    texts = {str(name).strip().lower(): value for name, value in given.items()}
    if texts.keys() - {*fields, EXTERNAL_ID}:
        raise InvalidDestination({"destination": f"Its only keys are {', '.join(fields)}."})
    if problems := {
        name: tr("This must be one line of at most 1,000 characters.")
        for name, value in texts.items()
        if not isinstance(value, str | int | None)
        or not (str(value).strip().isprintable() and len(str(value)) <= 1000)
    }:
        raise InvalidDestination(problems)
    stripped = {name: str(value).strip() for name, value in texts.items() if value is not None}
    return {name: text for name, text in stripped.items() if text}
