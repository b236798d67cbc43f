"""An Amazon S3 bucket, which gets one JSON Lines object for each batch."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from urllib.parse import quote

from ..base.language import tr, tr_later
from .calls import Answer, Call, Parcel, ServiceError
from .destination import REGION, Destination, Field, InvalidDestination

#: A key can have 1,024 bytes, which leaves plenty for the part after the prefix.
_LONGEST_PREFIX = 512


class Bucket(Destination):
    kind = service = "s3"
    label, add_label = tr_later("Amazon S3 bucket"), tr_later("Add an S3 bucket")
    fields = {
        "bucket": Field(tr_later("Bucket"), is_required=True),
        "region": REGION,
        "prefix": Field(
            tr_later("Prefix"), tr_later("The folder for the objects, such as webhooks/.")
        ),
    }
    actions = ("s3:PutObject",)
    missing_codes = ("NoSuchBucket",)
    missing_text = tr_later("the bucket does not exist")
    role_denied_text = tr_later("the role does not allow {value} on this bucket")
    key_denied_text = tr_later("the access key does not allow {value} on this bucket")

    def normalise(self) -> None:
        typed = re.sub(r"^(s3://|arn:aws[a-z-]*:s3:::)", "", self["bucket"], flags=re.IGNORECASE)
        name, _, folder = typed.partition("/")
        if not re.fullmatch(r"[a-z0-9](?!.*\.\.)[a-z0-9.-]{1,61}[a-z0-9]", name := name.lower()):
            raise InvalidDestination({"bucket": tr("That is not the name of a bucket.")})
        folders = list(filter(None, f"{folder}/{self['prefix']}".split("/")))
        prefix = "".join(f"{folder}/" for folder in folders)
        # A server may resolve dots in a path, and * and ? are wildcards in a policy.
        if {".", ".."} & {*folders} or re.search("[*?]", prefix):
            raise InvalidDestination(
                {"prefix": tr("A prefix cannot have *, ? or a folder of dots.")}
            )
        if len(prefix.encode()) > _LONGEST_PREFIX:
            raise InvalidDestination({"prefix": tr("That prefix is too long.")})
        self.values |= {"bucket": name, "prefix": prefix}

    @property
    def address(self) -> str:
        return f"s3://{self['bucket']}/{self['prefix']}"

    @property
    def resource_arn(self) -> str:
        return f"arn:{self.partition}:s3:::{self['bucket'] or 'BUCKET'}/{self['prefix']}*"

    @property
    def url(self) -> str:
        """The bucket's URL, with the bucket's name in the host name or else in the path.

        AWS prefers the host name. The path is used for a server other than AWS, and for a bucket
        with a dot in its name, since AWS's TLS certificate would not match that host name.
        """
        service_url, bucket = super().url, self["bucket"]
        is_aws = re.fullmatch(r"https://s3[\w.-]*\.amazonaws\.[a-z.]+", service_url)
        if is_aws and "." not in bucket:
            return service_url.replace("://", f"://{bucket}.")
        return f"{service_url}/{bucket}"

    @property
    def limits(self) -> Mapping[str, int]:
        """Limit `concurrency` to 1, so that the objects' keys sort in the order of the events.

        An object's key has the time at which its batch was built. Batches that are built together
        for parallel sending would have the same time.
        """
        return {"concurrency": 1}

    def call(self, parcel: Parcel) -> Call:
        seconds, milliseconds = divmod(parcel.time_ms, 1000)
        time = f"{datetime.fromtimestamp(seconds, timezone.utc):%Y/%m/%d/%H%M%S}{milliseconds:03}"
        key = f"{self['prefix']}{time}-{parcel.webhook_id}.jsonl"
        body = b"".join(message.body + b"\n" for message in parcel.messages)
        # A bucket with Object Lock refuses an object that has no checksum.
        checksum = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        headers = {"Content-Type": "application/x-ndjson", "Content-MD5": checksum}
        return Call(
            self.actions[0], headers, body, "PUT", quote(key), "x-amz-expected-bucket-owner"
        )

    def read(self, answer: Answer, count: int) -> Sequence[ServiceError] | None:
        return [] if answer.headers.get("etag") else None
