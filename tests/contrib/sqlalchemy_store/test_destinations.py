"""How destinations fail, and whose credentials go where. Neither depends on the store."""

import logging
import threading
import time
from types import SimpleNamespace

import pytest

from celery_webhook_batch import buffer_events, flush_app, operations, recover
from celery_webhook_batch.destinations.calls import Answer
from celery_webhook_batch.http import renewing
from celery_webhook_batch.hub.errors import InvalidEndpoint
from celery_webhook_batch.hub.history import past_requests
from harness.processes import wait_until
from tests.hub.destinations_suite import add_destination, add_with_role
from tests.hub.support import Project, deliver, deliver_all, overwrite
from tests.support.fake_aws import (
    ACCOUNT,
    HOST_ACCOUNT,
    HOST_KEY,
    HOST_SECRET,
    KEY,
    QUEUE,
    RESOURCES,
    ROLE,
    WRITES,
    FakeAws,
    entry_results,
    refusal,
)

FIFO = {"queue_url": f"{QUEUE}.fifo"}
with_entries = pytest.mark.parametrize("kind", ["sqs", "eventbridge"])
every_kind = pytest.mark.parametrize("kind", RESOURCES)


@pytest.fixture
def project(site, sql):
    return Project(site, sql)


def try_again(app_id):
    operations.retry(app_id)
    flush_app(app_id)


def entries_of(call, *names):
    return [tuple(entry[name] for name in names) for entry in call.fields["Entries"]]


class TestDeliveredMeansDelivered:
    @with_entries
    def test_a_failure_inside_a_200_repeats_the_whole_call(self, project, aws, kind):
        app_id = add_destination(project, kind)
        aws.fail(lambda call: entry_results(call, {1: "InternalFailure"}), times=1)
        project.publish(1, 2, 3)
        deliver()
        [attempt] = operations.log(app_id)
        assert (attempt.status, attempt.delivered) == (200, False)
        assert "refused an event with InternalFailure" in project.customer().health(app_id).why
        assert project.customer().events(state="delivered") == []
        project.staff().update(
            app_id, max_events=1
        )  # This would rebuild a batch that is not in doubt.
        deliver_all()
        first, second = aws.named(*WRITES)
        assert (first.body, aws.data) == (second.body, [1, 2, 3])

    @every_kind
    @pytest.mark.parametrize(
        "body",
        [
            b"",
            b"OK",
            b"{}",
            b'{"Successful":[{"Id":"0"}],"Entries":[{"EventId":"1"}]}',
            b'{"Failed":7,"Entries":[7,7]}',
        ],
    )
    def test_a_200_that_does_not_confirm_each_event_is_no_delivery(self, project, aws, kind, body):
        app_id = add_destination(project, kind, success_statuses=[302])
        aws.fail(lambda call: Answer(200, {}, body))
        project.publish(1, 2)
        deliver()
        status = operations.status(app_id)
        assert (status.events, "does not confirm" in status.last_error) == (2, True)

    def test_a_missing_bus_is_refused_when_saved_and_noticed_later(self, project, aws, monkeypatch):
        def remove_the_bus():
            aws.fail(lambda call: refusal(call, "ResourceNotFoundException"), ["DescribeEventBus"])

        monkeypatch.setattr(renewing, "time", clock := SimpleNamespace(monotonic=lambda: 100))
        app_id = add_destination(project, "eventbridge")
        clock.monotonic = lambda: 104
        project.publish(1)
        deliver()
        assert len(aws.named("DescribeEventBus")) == 1
        remove_the_bus()
        with pytest.raises(InvalidEndpoint, match="the event bus does not exist"):
            add_destination(project, "eventbridge", resource={"event_bus": "typo"})
        clock.monotonic = lambda: 105
        project.publish(2)
        deliver()
        assert (aws.data, operations.status(app_id).events) == ([1], 1)
        aws.respond = lambda call: None
        try_again(app_id)
        assert aws.data == [1, 2]

    @with_entries
    def test_an_event_that_is_too_large_is_set_aside_with_that_reason(self, project, aws, kind):
        app_id = add_destination(project, kind)
        _, too_large, *_ = project.publish(1, "x" * 2**20, "x" * 1_040_000, 4)
        deliver(4)
        assert [str(data)[:2] for data in aws.data] == ["1", "xx", "4"]
        [event] = project.customer().events(state="set_aside")
        errors = [attempt.error for attempt in operations.log(app_id) if attempt.error]
        assert (event.event_id, errors) == (
            too_large,
            ["an event is too large for the destination"],
        )
        project.customer().replay(app_id)
        deliver(2)
        assert project.customer().health(app_id)[3:5] == (0, 1)

    def test_a_queues_own_lower_limit_sets_aside_only_what_exceeds_it(self, project, aws):
        def respond(call):
            codes = {
                n: "InvalidParameterValue" for n, e in enumerate(call.events) if e["data"] == "big"
            }
            return codes and entry_results(call, codes, "Message must be shorter than 1024 bytes.")

        add_destination(project)
        aws.fail(respond)
        project.publish(1, "big", 3, 4)
        deliver(6)
        set_aside = project.customer().events(state="set_aside")
        assert (aws.data, [event.data for event in set_aside]) == ([1, 3, 4], ["big"])

    @pytest.mark.parametrize("bad", [2**63, -(2**63) - 1, 10**400])
    def test_an_integer_that_a_bus_cannot_take_is_set_aside_like_a_refusal(self, project, aws, bad):
        project.configure(retry_base=0.05, retry_max=0.05)
        add_destination(project, "eventbridge", set_aside_after=0)
        good = [2**63 - 1, str(2**70)]
        project.publish(good[0], bad, good[1])
        wait_until(lambda: deliver() or project.customer().events(state="set_aside"))
        assert aws.data == good

    def test_a_proxys_413_sets_aside_only_the_event_that_is_too_large(self, project, aws):
        add_destination(project)
        aws.fail(lambda call: b"big" in call.body and Answer(413, {}, b"<html>"))
        project.publish(1, "big", 3)
        deliver(5)
        assert (aws.data, len(project.customer().events(state="set_aside"))) == ([1, 3], 1)

    def test_characters_that_a_queue_refuses_arrive_as_escapes(self, project, aws):
        add_destination(project)
        project.publish(text := "\ufffe\\\uffff\x00é😀")
        deliver()
        [(body,)] = entries_of(aws.accepted[0], "MessageBody")
        assert (aws.data, body.isprintable()) == ([text], True)

    @pytest.mark.parametrize(
        ("kind", "code", "status", "why"),
        [
            ("sqs", "AccessDenied", 403, "the role does not allow sqs:SendMessage on this queue"),
            ("sqs", "QueueDoesNotExist", 400, "the queue does not exist"),
            ("sqs", "RequestThrottled", 400, "the service asks for fewer requests"),
            ("sqs", "KmsAccessDenied", 400, "its KMS key cannot be used"),
            ("s3", "AccessDenied", 403, "the role does not allow s3:PutObject on this bucket"),
            ("s3", "NoSuchBucket", 404, "the bucket does not exist"),
            ("s3", "PermanentRedirect", 301, "the destination is in another region"),
            ("s3", "SlowDown", 503, "the service asks for fewer requests"),
            ("s3", "Gone", 410, "the service refused the call with Gone"),
            (
                "eventbridge",
                "AccessDeniedException",
                400,
                "the role does not allow events:PutEvents",
            ),
            ("eventbridge", "<b>", 500, "HTTP 500."),
        ],
    )
    def test_other_errors_are_explained_and_blame_no_event(
        self, project, aws, kind, code, status, why
    ):
        app_id = add_with_role(project, aws, kind, set_aside_after=0)
        aws.fail(lambda call: refusal(call, code, status))
        project.publish(1, 2)
        deliver()
        try_again(app_id)
        health = project.customer().health(app_id)
        assert (health.state, why in health.why) == ("failing", True)
        assert len({call.body for call in aws.named(*WRITES)}) == 1


class TestOrderAndRepeats:
    def test_a_call_to_a_fifo_queue_has_one_message_for_each_group(self, project, aws):
        app_id = add_destination(project, resource=FIFO, concurrency=8)
        for number, key in enumerate(["a", "b", None, "a", "c", None, None, "b"]):
            project.publish(number, ordering_key=key)
        deliver_all()
        calls = [[event["data"] for event in call.events] for call in aws.accepted]
        assert calls == [[0, 1, 2], [3, 4, 5], [6, 7]]
        groups = [group for call in aws.accepted for (group,) in entries_of(call, "MessageGroupId")]
        assert (groups[0], groups[2], len(set(groups))) == (groups[3], app_id, 4)

    @pytest.mark.parametrize("is_published", [True, False])
    def test_the_deduplication_id_is_new_only_for_sending_again(self, project, aws, is_published):
        def ids():
            return [entries_of(call, "MessageDeduplicationId")[0][0] for call in aws.named(*WRITES)]

        def send_with_one_failure(start):
            aws.fail(lambda call: refusal(call, "InternalError", 500), times=1)
            start()
            flush_app(app_id)
            try_again(app_id)

        app_id = add_destination(project, resource=FIFO)
        send_with_one_failure(
            lambda: project.publish(1) if is_published else buffer_events(app_id, [{"data": 1}])
        )
        webhook_id = operations.log(app_id)[0].webhook_id
        for _ in range(2):
            send_with_one_failure(lambda: past_requests.resend(project.hub, webhook_id))
        if is_published:
            event_id = project.customer().events()[0].event_id
            send_with_one_failure(lambda: project.customer().send_again(event_id, app_id))
        assert (ids()[::2], len(set(ids()))) == (ids()[1::2], 3 + is_published)
        assert all(len(value) <= 128 for value in ids())

    def test_the_deduplication_id_outlasts_a_loss_of_redis(self, project, aws):
        add_destination(project, resource=FIFO)
        aws.fail(lambda call: refusal(call, "InternalError", 500), times=1)
        project.publish(1)
        deliver()
        project.site.redis.client.flushall()
        recover()
        deliver()
        first, second = aws.named(*WRITES)
        assert first.body == second.body

    def test_keys_sort_in_order_and_a_repeat_overwrites_its_own_object(self, project, aws):
        app_id = add_destination(
            project, "s3", resource={"prefix": "/in put"}, max_events=2, concurrency=8
        )
        aws.respond = lambda call: time.sleep(0.002)  # No network is quicker.
        project.publish(*range(20))
        deliver_all()
        paths = [call.path for call in aws.accepted]
        assert (paths, aws.data, len(paths)) == (sorted(set(paths)), list(range(20)), 10)
        assert paths[0].startswith(f"/orders/in%20put/{time.strftime('%Y', time.gmtime())}/")
        past_requests.resend(project.hub, operations.log(app_id)[0].webhook_id)
        flush_app(app_id)
        assert aws.accepted[-1][2::2] == aws.accepted[-2][2::2]  # The path and the body.

    def test_an_entry_has_the_events_type_whatever_the_format(self, project, aws):
        app_id = add_destination(project, "eventbridge", format="cloudevents")
        project.publish(1, event_type="order.paid")
        deliver()
        project.staff().update(app_id, format="standard")
        buffer_events(app_id, [{"type": "own", "data": 2}, {"data": 3}])
        deliver()
        entries = [
            pair for call in aws.accepted for pair in entries_of(call, "Source", "DetailType")
        ]
        assert entries == [("webhooks", name) for name in ("order.paid", "own", "event")]


class TestCredentials:
    @every_kind
    def test_the_hosts_own_only_assume_roles_and_a_session_is_reused(self, project, aws, kind):
        add_with_role(project, aws, kind)
        for number in range(3):
            project.publish(number)
            deliver()
        by_host = [call.action for call in aws.calls if call.key_id == HOST_KEY]
        assert by_host == ["GetCallerIdentity", *["AssumeRole"] * 3]
        assert len({call.headers["X-Amz-Security-Token"] for call in aws.accepted}) == 1

    @pytest.mark.parametrize("takes", [lambda given: True, bool], ids=["none", "any"])
    def test_a_role_that_does_not_need_the_external_id_is_refused(self, project, aws, takes):
        app_id = add_with_role(project, aws)
        aws.roles[ROLE] = takes
        with pytest.raises(InvalidEndpoint, match="can be assumed without your external id"):
            add_destination(project, tenant="u", credentials={"role_arn": ROLE})
        project.configure()  # A worker with no session yet tests the role too.
        project.publish(1)
        deliver()
        assert (aws.data, "without your" in project.customer().health(app_id).why) == ([], True)

    def test_another_tenants_role_cannot_be_used(self, project, aws):
        theirs = project.endpoint(add_with_role(project, aws)).destination
        intruder = project.customer("u")
        with pytest.raises(InvalidEndpoint, match="cannot be chosen"):
            intruder.create(kind="sqs", destination=theirs)
        with pytest.raises(InvalidEndpoint, match="the role cannot be assumed") as caught:
            intruder.create(kind="sqs", destination=theirs | {"external_id": None})
        assert HOST_ACCOUNT not in str(caught.value)
        # An endpoint that was never tested must not get the session that is in the cache.
        project.add_endpoint("u", url="", kind="sqs", destination=theirs | {"external_id": None})
        for tenant in "tu":
            project.publish(tenant, tenant=tenant)
            deliver()
        assert aws.data == ["t"]

    @pytest.mark.parametrize("credentials", [KEY, {"role_arn": ROLE}], ids=["key", "role"])
    def test_only_the_credentials_own_account_is_written_to(self, project, aws, credentials):
        aws.trust(project.customer().aws_trust().external_id)
        others = {
            "sqs": {"queue_url": QUEUE.replace(ACCOUNT, HOST_ACCOUNT)},
            "eventbridge": {"event_bus": f"arn:aws:events:eu-west-1:{HOST_ACCOUNT}:event-bus/a"},
        }
        for kind, resource in others.items():
            with pytest.raises(InvalidEndpoint, match="AWS account"):
                add_destination(project, kind, credentials=credentials, resource=resource)
        add_destination(project, "s3", credentials=credentials)
        project.publish(1)
        deliver()
        assert aws.accepted[0].headers["x-amz-expected-bucket-owner"] == ACCOUNT

    def test_a_server_that_the_customer_chose_gets_only_the_customers_key(self, project, aws):
        with FakeAws() as theirs:
            own_server = {"endpoint_url": theirs.url, "queue_url": f"{theirs.url}/q", "region": "x"}
            with pytest.raises(InvalidEndpoint, match="A role works only with AWS itself"):
                add_with_role(project, aws, resource=own_server)
            with pytest.raises(InvalidEndpoint, match="not the URL of an SQS queue"):
                add_with_role(project, aws, resource={"queue_url": f"{theirs.url}/{ACCOUNT}/q"})
            unchecked = project.endpoint(add_with_role(project, aws))
            overwrite(
                project.store, unchecked.app_id, destination=unchecked.destination | own_server
            )
            add_destination(project, resource=own_server)
            project.publish(1)
            deliver()
        assert [call.key_id for call in theirs.calls] == [KEY["access_key_id"]]
        assert (theirs.data, aws.data) == ([1], [])

    def test_such_a_server_passes_the_address_guard(self, project, aws):
        app_id = add_destination(project, resource={"endpoint_url": aws.url})
        project.configure(allowed_networks=[])
        with pytest.raises(InvalidEndpoint, match="must be a public address"):
            add_destination(project, resource={"endpoint_url": aws.url})
        project.publish(1)
        deliver()
        assert (aws.calls, "not a public one" in project.customer().health(app_id).why) == (
            [],
            True,
        )

    def test_a_session_is_renewed_early_and_outlasts_a_failure_of_sts(
        self, project, aws, monkeypatch
    ):
        def key_after(seconds):
            monkeypatch.setattr(clock, "monotonic", lambda: time.monotonic() + seconds)
            project.publish(1)
            deliver()
            return aws.accepted[-1].key_id

        monkeypatch.setattr(
            "celery_webhook_batch.http.renewing.time", clock := type("Clock", (), {})
        )
        clock.monotonic = time.monotonic
        app_id = add_with_role(project, aws)
        first = key_after(0)
        assert key_after(2800) == first != (second := key_after(3000))
        aws.fail(lambda call: refusal(call, "InternalFailure", 500), ["AssumeRole"])
        assert (key_after(3000 + 3400), len(aws.accepted)) == (second, 4)
        key_after(3000 + 3600)
        assert (len(aws.accepted), "STS failed" in operations.status(app_id).sender_error) == (
            4,
            True,
        )

    def test_a_token_that_is_refused_is_replaced(self, project, aws):
        app_id = add_with_role(project, aws)
        aws.fail(lambda call: refusal(call, "ExpiredToken"), times=1)
        project.publish(1)
        deliver()
        try_again(app_id)
        assert (len({call.key_id for call in aws.named(*WRITES)}), aws.data) == (2, [1])

    @pytest.mark.parametrize("fault", ["no credentials", "InvalidClientTokenId", "Throttling"])
    def test_the_hosts_trouble_is_ours_and_not_the_customers(
        self, project, aws, monkeypatch, fault
    ):
        app_id = add_with_role(project, aws)
        project.configure()
        if fault == "no credentials":
            monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        aws.fail(lambda call: refusal(call, fault, 403), ["AssumeRole", "GetCallerIdentity"])
        project.publish(1)
        deliver()
        status = operations.status(app_id)
        assert (status.attempts, status.events, "AWS" in status.sender_error) == (0, 1, True)
        assert "a problem on the sender's side" in project.customer().health(app_id).why
        assert project.customer().aws_trust().policy is None

    @pytest.mark.parametrize("has_role", [True, False])
    def test_no_secret_is_logged_or_kept_from_an_answer(self, project, aws, caplog, has_role):
        def echo(call):
            secrets = "session-secret-2" if has_role else KEY["secret_access_key"]
            token = call.headers["X-Amz-Security-Token"]
            return refusal(call, "SignatureDoesNotMatch", 403, f"Signed {token} by {secrets}")

        caplog.set_level(logging.DEBUG)
        caplog.set_level(logging.DEBUG, "botocore")
        app_id = add_with_role(project, aws, "s3") if has_role else add_destination(project, "s3")
        aws.fail(echo)
        project.publish(1)
        deliver()
        [attempt] = operations.log(app_id)
        assert ("by ***" in attempt.response, "botocore" in caplog.text) == (True, True)
        for secret in (HOST_SECRET, "hunter2", "session-secret", "session-token", "Signature="):
            assert secret not in caplog.text + attempt.response


def test_one_that_hangs_holds_up_nobody_else(site, project, aws):
    released = threading.Event()
    site.configure(timeout=50).app()
    for number in range(8):
        add_destination(project, tenant=f"hanging {number}")
    project.add_endpoint()
    aws.fail(lambda call: released.wait(60) and None)
    site.worker("-c", "1")
    try:
        for number in range(8):
            project.publish(number, tenant=f"hanging {number}")
        wait_until(lambda: len(aws.named(*WRITES)) == 8)
        project.publish("quick")
        assert [event["data"] for event in site.receiver.wait_for(1)] == ["quick"]
        assert aws.data == []
    finally:
        released.set()
    wait_until(lambda: sorted(aws.data) == list(range(8)))


def test_a_hang_of_sts_ends_at_the_timeout(project, aws):
    released, app_id = threading.Event(), add_with_role(project, aws)
    project.configure(timeout=0.2)
    aws.fail(lambda call: released.wait(60) and None, ["AssumeRole"])
    project.publish(1)
    deliver()
    released.set()
    assert "STS did not answer: timed out after 0.2 s" in operations.status(app_id).sender_error


def test_an_error_of_sts_does_not_count_against_a_key(project, aws):
    app_id = add_destination(project)
    project.configure()
    aws.fail(lambda call: refusal(call, "ServiceUnavailable", 503), ["GetCallerIdentity"])
    project.publish(1)
    deliver()
    assert "STS failed" in operations.status(app_id).sender_error
