"""A destination is taken as people type it, and its calls agree with botocore's own models."""

import json
import re

import botocore.session
import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.serialize import create_serializer

from celery_webhook_batch.config.urls import parse_url
from celery_webhook_batch.destinations import KINDS, InvalidDestination, eventbridge, services, sqs
from celery_webhook_batch.destinations.calls import Message, Parcel
from celery_webhook_batch.http.aws_signing import Credentials, signed_headers
from celery_webhook_batch.hub.endpoints.record import kind_from_column, kind_to_column
from celery_webhook_batch.hub.endpoints.validation import KINDS as ALL_KINDS
from tests.support.fake_aws import ACCOUNT, KEY, QUEUE, RESOURCES, ROLE

MESSAGE = Message('{"a":"é"}'.encode(), b'{"type":"a.b"}', "group", "id")
PARCEL = Parcel("msg_1", 1_800_000_000_007, [MESSAGE])
BUS = f"arn:aws:events:eu-west-1:{ACCOUNT}:event-bus/orders"


def parse(kind, **values):
    return KINDS[kind].parse(RESOURCES[kind] | KEY | values)


def model_of(service):
    return botocore.session.get_session().get_service_model(service)


@pytest.mark.parametrize(
    ("kind", "typed", "address"),
    [
        ("sqs", {"queue_url": f" {QUEUE}/ ", "region": " EU-West-1"}, QUEUE),
        ("sqs", {"queue_url": f"arn:aws:sqs:eu-west-1:{ACCOUNT}:orders"}, QUEUE),
        ("s3", {"bucket": "S3://Orders/in", "prefix": "/new//"}, "s3://orders/in/new/"),
        ("s3", {"bucket": "arn:aws:s3:::orders", "prefix": None}, "s3://orders/"),
        ("eventbridge", {"event_bus": BUS, "region": ""}, BUS),
    ],
)
def test_it_is_taken_as_people_type_it_and_then_stays_the_same(kind, typed, address):
    destination = parse(kind, **typed)
    assert (destination.address, destination["region"]) == (address, "eu-west-1")
    assert KINDS[kind].parse(destination.values).values == destination.values


@pytest.mark.parametrize(
    ("kind", "typed", "wrong"),
    [
        ("sqs", {"queue_url": f"https://queue.amazonaws.com/{ACCOUNT}/orders"}, "region"),
        ("sqs", {"region": "us-east-1"}, "region"),
        ("sqs", {"queue_url": f"{QUEUE}?token=hunter2"}, "queue_url"),
        ("sqs", {"queue_url": ["hunter2"]}, "queue_url"),
        ("sqs", {"role_arn": ROLE}, "role_arn"),
        ("sqs", {"secret_access_key": "hunter2\nX: 1"}, "secret_access_key"),
        ("sqs", {"access_key_id": "a, Signature=1"}, "access_key_id"),
        ("sqs", {"hunter2": 1}, "destination"),
        ("s3", {"bucket": "a.example#"}, "bucket"),
        ("s3", {"prefix": "a/../b"}, "prefix"),
        ("s3", {"region": "a.example/"}, "region"),
        ("s3", {"region": "s3-us-west-1"}, "region"),
        ("s3", {"region": f"eu-{'a' * 70}-1"}, "region"),
        ("s3", {"endpoint_url": "https://s3.eu-west-1\u3002amazonaws.com"}, "endpoint_url"),
        ("s3", {"endpoint_url": "https://S3.eu-west-1.amazonaws.com"}, "endpoint_url"),
        ("s3", {"endpoint_url": "https://me:hunter2@a.example"}, "endpoint_url"),
        ("eventbridge", {"event_bus": "a b"}, "event_bus"),
        ("eventbridge", {"region": None}, "region"),
    ],
)
def test_a_bad_value_is_named_and_not_quoted(kind, typed, wrong):
    with pytest.raises(InvalidDestination) as caught:
        parse(kind, **typed)
    assert (list(caught.value.problems), "hunter2" in str(caught.value)) == ([wrong], False)


def test_calls_go_to_the_hosts_that_botocore_knows(monkeypatch, request):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # No request is made.
    services.forget_configuration()
    request.addfinalizer(services.forget_configuration)
    destinations = [
        *map(parse, RESOURCES),
        parse("s3", bucket="a.b"),
        parse("s3", region="cn-north-1"),
        parse("sqs", queue_url=QUEUE.replace(".com/", ".example/")),
    ]
    assert [destination.url for destination in destinations] == [
        "https://sqs.eu-west-1.amazonaws.com",
        "https://orders.s3.eu-west-1.amazonaws.com",
        "https://events.eu-west-1.amazonaws.com",
        "https://s3.eu-west-1.amazonaws.com/a.b",
        "https://orders.s3.cn-north-1.amazonaws.com.cn",
        "https://sqs.eu-west-1.amazonaws.com",
    ]


def test_json_calls_are_what_botocore_would_send():
    bus = parse("eventbridge")
    calls = [("sqs", parse("sqs", queue_url=f"{QUEUE}.fifo").call(PARCEL))]
    for service, call in [*calls, ("events", bus.call(PARCEL)), ("events", bus.check())]:
        operation = model_of(service).operation_model(call.headers["X-Amz-Target"].split(".")[1])
        expected = create_serializer("json").serialize_to_request(json.loads(call.body), operation)
        assert json.loads(expected["body"]) == json.loads(call.body)
        assert call.headers.items() <= expected["headers"].items()


def test_an_objects_key_and_headers_are_in_botocores_model():
    call = parse("s3", prefix="é").call(PARCEL)
    members = model_of("s3").shape_for("PutObjectRequest").members.values()
    names = {member.serialization.get("name") for member in members}
    assert {*call.headers, call.owner_header} <= names
    assert call.path == "%C3%A9/2027/01/15/080000007-msg_1.jsonl"


def test_the_limits_are_those_that_botocore_documents():
    text = model_of("sqs").operation_model("SendMessageBatch").documentation
    assert f"up to {sqs._MOST_MESSAGES} messages" in text
    assert f"{sqs._MOST_BYTES:,} bytes" in text
    events = model_of("events")
    assert (
        events.shape_for("PutEventsRequestEntryList").metadata["max"] == eventbridge._MOST_ENTRIES
    )
    assert "less than 1MB" in events.operation_model("PutEvents").documentation
    detail_type = events.shape_for("PutEventsRequestEntry").members["DetailType"]
    assert f"maximum of {eventbridge._LONGEST_TYPE} characters" in detail_type.documentation


@pytest.mark.parametrize(("service", "signer_class"), [("sqs", SigV4Auth), ("s3", S3SigV4Auth)])
def test_the_signature_is_botocores_own(service, signer_class, monkeypatch):
    credentials, url = Credentials("id", "secret", "token"), "https://a.example:8443/a%20b/c"
    ours = signed_headers(credentials, service, "x", "PUT", parse_url(url), {"A": "b"}, b"body")
    unsigned = {name: value for name, value in ours.items() if name != "Authorization"}
    request, signer = (
        AWSRequest("PUT", url, unsigned, b"body"),
        signer_class(credentials, service, "x"),
    )
    monkeypatch.setattr("botocore.auth.SIGV4_TIMESTAMP", ours["X-Amz-Date"])  # Stop its clock.
    signer.add_auth(request)
    assert dict(request.headers) == ours
    assert re.search(r"SignedHeaders=a;host;.*x-amz-security-token,", ours["Authorization"])


def test_every_kind_is_read_back_from_its_column():
    assert [kind_from_column(kind_to_column(kind)) for kind in ALL_KINDS] == list(ALL_KINDS)
