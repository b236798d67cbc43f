"""Destinations against moto's server, which somebody else wrote from AWS's documentation."""

import json
import uuid

import pytest

from celery_webhook_batch.http import aws_sessions
from celery_webhook_batch.hub.errors import InvalidEndpoint
from harness.aws import ACCOUNT, REGION, Moto
from harness.processes import wait_until
from tests.hub.support import Project, deliver, deliver_all
from tests.support.docs import run_example
from tests.support.fake_aws import use_aws_at


def allowing(action):
    statement = {"Effect": "Allow", "Action": action, "Resource": "*"}
    return {"Version": "2012-10-17", "Statement": [statement]}


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def project(site, sql, moto, monkeypatch, name):
    host = moto.add_user(f"host-{name}", allowing("sts:*"))
    use_aws_at(moto.url, monkeypatch, site, *host.values())
    yield Project(site, sql)
    moto.check_signatures(False)


def add_role(moto, name, trust_policy, permissions):
    iam, trust = moto.client("iam"), json.dumps(trust_policy)
    arn = iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
    iam.put_role_policy(RoleName=name, PolicyName="own", PolicyDocument=json.dumps(permissions))
    return arn


def take_messages(moto, queue_url):
    client, bodies = moto.client("sqs"), []
    while found := client.receive_message(QueueUrl=queue_url, MaxNumberOfMessages=10).get(
        "Messages"
    ):
        for message in found:
            bodies.append(json.loads(message["Body"]))
            client.delete_message(QueueUrl=queue_url, ReceiptHandle=message["ReceiptHandle"])
    return bodies


def make_queue(moto, name):
    url = moto.add_queue(name)
    return {"queue_url": url}, lambda: take_messages(moto, url)


def make_bucket(moto, name):
    def read():
        keys = sorted(item["Key"] for item in client.list_objects_v2(Bucket=name)["Contents"])
        objects = (client.get_object(Bucket=name, Key=key)["Body"].read() for key in keys)
        return [json.loads(line) for content in objects for line in content.splitlines()]

    client = moto.client("s3")
    client.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": REGION})
    return {"bucket": name, "region": REGION, "prefix": "in"}, read


def make_bus(moto, name):
    """The bus has a rule that copies the events of our source and the type "a" to a queue."""
    client, url = moto.client("events"), moto.add_queue(name)
    client.create_event_bus(Name=name)
    pattern = json.dumps({"source": ["webhooks"], "detail-type": ["a"]})
    client.put_rule(Name=name, EventBusName=name, EventPattern=pattern)
    target = {"Id": "1", "Arn": f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"}
    client.put_targets(Rule=name, EventBusName=name, Targets=[target])
    resource = {"event_bus": name, "region": REGION}
    return resource, lambda: [entry["detail"] for entry in take_messages(moto, url)]


MAKERS = {"sqs": make_queue, "s3": make_bucket, "eventbridge": make_bus}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_worker_delivers_with_signatures_checked(site, project, moto, name, kind):
    resource, read = MAKERS[kind](moto, name)
    key = moto.add_user(name, allowing("*"))
    site.configure(max_events=8).app()
    moto.check_signatures(True)
    with pytest.raises(InvalidEndpoint, match="the credentials are not accepted"):
        project.customer().create(
            kind=kind, destination=resource | key | {"secret_access_key": "x"}
        )
    project.customer().create(kind=kind, destination=resource | key)
    site.worker()
    values = [*range(24), "é😀\uffff<&>"]
    project.publish(*values)
    wait_until(lambda: len(project.customer().events(state="delivered")) == len(values))
    moto.check_signatures(False)
    assert [event["data"] for event in read()] == values


@pytest.fixture
def strict_conditions(monkeypatch):
    """moto skips a condition whose key is absent, where AWS fails it. So give the key a value."""
    make_call = aws_sessions._sts_call
    absent = {"AssumeRole": {"ExternalId": "absent"}}
    monkeypatch.setattr(
        aws_sessions,
        "_sts_call",
        lambda action, **fields: make_call(action, **absent.get(action, {}) | fields),
    )


@pytest.mark.usefixtures("strict_conditions")
def test_the_example_with_a_role_and_the_portals_trust_policy(project, moto, name):
    def add(role_arn):
        return example["add_queue"]("t", resource["queue_url"], role_arn)

    example, (resource, read) = run_example("add_a_queue.py"), make_queue(moto, name)
    policy = example["trust_policy_for"]("t")
    # moto matches a principal only by its whole ARN, where AWS takes any user of the account.
    assert policy["Statement"][0]["Principal"] == {"AWS": f"arn:aws:iam::{ACCOUNT}:root"}
    policy["Statement"][0]["Principal"] = {"AWS": f"arn:aws:iam::{ACCOUNT}:user/host-{name}"}
    roles = {
        "right": add_role(moto, name, policy, allowing("sqs:SendMessage*")),
        "lacking": add_role(moto, f"lacking-{name}", policy, allowing("s3:PutObject")),
    }
    del policy["Statement"][0]["Condition"]
    open_role = add_role(moto, f"open-{name}", policy, allowing("*"))
    moto.check_signatures(True)
    with pytest.raises(InvalidEndpoint, match="can be assumed without your external id"):
        add(open_role)
    endpoints = {label: add(arn) for label, arn in roles.items()}
    project.publish(1)
    deliver()
    why = project.customer().health(endpoints["lacking"].app_id).why
    assert "the role does not allow sqs:SendMessage on this queue" in why
    moto.check_signatures(False)
    assert [event["data"] for event in read()] == [1]


def test_a_fifo_queue_keeps_order_and_takes_an_event_that_is_sent_again(project, moto, name):
    resource, read = make_queue(moto, f"{name}.fifo")
    destination = resource | moto.add_user(name, allowing("*"))
    app_id = project.customer().create(kind="sqs", destination=destination).app_id
    event_ids = project.publish(1, 2, 3, ordering_key="order 7")
    deliver_all()
    project.customer().send_again(event_ids[0], app_id)
    deliver_all()
    assert [event["data"] for event in read()] == [1, 2, 3, 1]


def test_what_is_missing_or_too_small_is_named(project, moto, name):
    def add(kind, **resource):
        return project.customer().create(kind=kind, destination=resource | key).app_id

    key, url = moto.add_user(name, allowing("*")), moto.add_queue(name, MaximumMessageSize="1024")
    with pytest.raises(InvalidEndpoint, match="the event bus does not exist"):
        add("eventbridge", event_bus="missing", region=REGION)
    missing = {
        "the queue does not exist": add("sqs", queue_url=f"{url}-missing"),
        "the bucket does not exist": add("s3", bucket="missing", region=REGION),
    }
    for reason, app_id in missing.items():
        assert reason in project.customer().send_test(app_id).error
    add("sqs", queue_url=url)
    project.publish(1, "x" * 2000, 3)
    deliver(6)
    assert {event["data"] for event in take_messages(moto, url)} == {1, 3}
    assert len(project.customer().events(state="set_aside")) == 1
