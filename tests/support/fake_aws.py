"""A small imitation of STS, SQS, S3 and EventBridge on loopback, which a test can make fail."""

import json
import re
import time
from datetime import datetime, timezone
from email.parser import BytesParser
from typing import NamedTuple
from urllib.parse import parse_qsl

from celery_webhook_batch.destinations import services
from celery_webhook_batch.destinations.calls import Answer

from .raw_server import RawServer, read_request

HOST_ACCOUNT, ACCOUNT = "999999999999", "111111111111"
HOST_KEY, HOST_SECRET = "AKIAHOST", "the-hosts-secret"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/webhooks"
QUEUE = f"https://sqs.eu-west-1.amazonaws.com/{ACCOUNT}/orders"
KEY = {"access_key_id": "AKIACUSTOMER", "secret_access_key": "hunter2-of-the-customer"}
RESOURCES = {
    "sqs": {"queue_url": QUEUE},
    "s3": {"bucket": "orders", "region": "eu-west-1"},
    "eventbridge": {"event_bus": "orders", "region": "eu-west-1"},
}
WRITES = ("SendMessageBatch", "PutObject", "PutEvents")


class AwsCall(NamedTuple):
    action: str
    key_id: str
    path: str
    headers: object
    body: bytes

    @property
    def fields(self):
        is_json = self.body.startswith(b"{")
        return json.loads(self.body) if is_json else dict(parse_qsl(self.body.decode()))

    @property
    def events(self):
        if self.action == "PutObject":
            return list(map(json.loads, self.body.splitlines()))
        entries = self.fields["Entries"]
        return [json.loads(entry.get("MessageBody") or entry["Detail"]) for entry in entries]


def as_json(fields, status=200):
    return Answer(status, {}, json.dumps(fields).encode())


def as_xml(status=200, **elements):
    text = "".join(f"<{name}>{value}</{name}>" for name, value in elements.items())
    return Answer(status, {}, f"<Response>{text}</Response>".encode())


def refusal(call, code, status=400, message="No."):
    if "X-Amz-Target" in call.headers:
        return as_json({"__type": f"com.amazonaws#{code}", "message": message}, status)
    return as_xml(status, Code=code, Message=message)


def entry_results(call, codes, message="No."):
    """Return the 200 in which each entry with a code, by its index, has failed with that code."""
    indexes = range(len(call.fields["Entries"]))
    if call.action == "PutEvents":
        entries = [
            {"ErrorCode": codes[n], "ErrorMessage": message} if n in codes else {"EventId": "id"}
            for n in indexes
        ]
        return as_json({"FailedEntryCount": len(codes), "Entries": entries})
    failed = [{"Id": str(n), "Code": code, "Message": message} for n, code in codes.items()]
    stored = [{"Id": str(n)} for n in indexes if n not in codes]
    return as_json({"Successful": stored, "Failed": failed})


class FakeAws(RawServer):
    """Accepts everything, unless `respond` returns an `Answer` for a call."""

    def __init__(self):
        super().__init__(self._serve)
        self.calls, self.accepted, self.respond = [], [], lambda call: None
        #: For each role, a function that says whether its trust policy takes an external id.
        self.roles, self.session_seconds = {}, 3600

    def trust(self, external_id, role=ROLE):
        self.roles[role] = lambda given: given == external_id

    def named(self, *actions):
        return [call for call in self.calls if call.action in actions]

    def fail(self, answer_to, actions=WRITES, times=10**9):
        """Answer the next calls with these actions by `answer_to(call)`."""
        last = len(self.named(*actions)) + times
        self.respond = lambda call: (
            answer_to(call)
            if call.action in actions and len(self.named(*actions)) <= last
            else None
        )

    @property
    def data(self):
        """The `data` of the events in the calls that were accepted whole."""
        return [event["data"] for call in self.accepted for event in call.events]

    def _serve(self, sock):
        while True:
            head, _, body = read_request(sock).partition(b"\r\n\r\n")
            first_line, _, lines = head.partition(b"\r\n")
            headers, path = BytesParser().parsebytes(lines), first_line.split()[1].decode()
            action = headers.get("X-Amz-Target", "").rpartition(".")[2] or (
                "PutObject" if head.startswith(b"PUT") else dict(parse_qsl(body.decode()))["Action"]
            )
            key_id = re.search(r"Credential=([^/]+)", headers["Authorization"])[1]
            self.calls.append(call := AwsCall(action, key_id, path, headers, body))
            status, extra, content = self.respond(call) or self._usual_answer(call)
            fields = {**extra, "Content-Length": len(content)}
            text = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            sock.sendall(f"HTTP/1.1 {status} X\r\n{text}\r\n".encode() + content)

    def _usual_answer(self, call):
        if call.action == "GetCallerIdentity":
            account = HOST_ACCOUNT if call.key_id == HOST_KEY else ACCOUNT
            return as_xml(Account=account, Arn=f"arn:aws:iam::{account}:user/someone")
        if call.action == "AssumeRole":
            return self._assume_role(call)
        if call.action == "DescribeEventBus":
            return as_json({"Name": call.fields["Name"]})
        self.accepted.append(call)
        is_object = call.action == "PutObject"
        return Answer(200, {"ETag": '"1"'}, b"") if is_object else entry_results(call, {})

    def _assume_role(self, call):
        takes = self.roles.get(call.fields["RoleArn"], lambda _: False)
        if not takes(call.fields.get("ExternalId")):
            return refusal(call, "AccessDenied", 403, f"arn:aws:iam::{HOST_ACCOUNT}:user/worker")
        number = len(self.calls)
        end = datetime.fromtimestamp(time.time() + self.session_seconds, timezone.utc)
        return as_xml(
            AccessKeyId=f"ASIA{number}",
            SecretAccessKey=f"session-secret-{number}",
            SessionToken=f"session-token-{number}",
            Expiration=end.isoformat(),
        )


def use_aws_at(url, monkeypatch, site, key_id=HOST_KEY, secret=HOST_SECRET):
    """Make the server at `url` the host's AWS, with these credentials, and offer all kinds."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    services.forget_configuration()
    site.configure(destinations=list(RESOURCES)).app()
