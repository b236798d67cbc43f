"""A queue, a bucket or a bus is stored, and gets its events, like any other endpoint."""

import pytest
from cryptography.fernet import Fernet

from celery_webhook_batch import Access, Format, operations
from celery_webhook_batch.hub.erasure import tenant_erasure, text_erasure
from celery_webhook_batch.hub.errors import InvalidEndpoint
from celery_webhook_batch.hub.tenants.service import TenantWebhooks
from tests.support.fake_aws import KEY, RESOURCES, ROLE, refusal

from .support import LONG_AGO, deliver, deliver_all, in_redis

every_kind = pytest.mark.parametrize("kind", RESOURCES)


def add_destination(project, kind="sqs", tenant="t", credentials=KEY, resource=None, **fields):
    destination = RESOURCES[kind] | credentials | (resource or {})
    return project.staff(tenant).create(kind=kind, destination=destination, **fields).app_id


def add_with_role(project, aws, kind="sqs", **options):
    aws.trust(project.customer().aws_trust().external_id)
    return add_destination(project, kind, credentials={"role_arn": ROLE}, **options)


class TestADestination:
    @every_kind
    def test_it_gets_its_filtered_events_in_order_with_a_history(self, project, aws, kind):
        app_id = add_with_role(project, aws, kind, filter={"is_big": False})
        project.publish(*({"n": n, "is_big": n == 3} for n in range(26)))
        deliver_all()
        assert [data["n"] for data in aws.data] == [n for n in range(26) if n != 3]
        assert [len(call.events) for call in aws.accepted] == (
            [25] if kind == "s3" else [10, 10, 5]
        )
        customer = project.customer()
        assert len(customer.events(state="delivered")) == 25
        assert (customer.usage(LONG_AGO)[0].delivered, customer.health(app_id).state) == (
            25,
            "healthy",
        )

    @every_kind
    def test_a_format_renders_each_event(self, project, aws, kind):
        def render(event, endpoint):
            return {"data": [event["data"], endpoint.tenant], "text": '],"\n'}

        project.configure(formats={"own": Format(render)})
        app_id = add_destination(project, kind, format="own")
        project.publish(1, 2)
        deliver_all()
        assert (aws.data, len(aws.accepted)) == ([[1, "t"], [2, "t"]], 1)
        assert project.customer().send_test(app_id).delivered
        assert aws.accepted[-1].events[0]["test"] is True

    def test_backfill_and_erasure_apply(self, project, aws):
        project.add_endpoint(paused_by="staff")
        project.publish("earlier")
        app_id = add_destination(project)
        aws.fail(lambda call: refusal(call, "InternalError", 500))
        project.publish("nika@example.com", "later")
        deliver()
        text_erasure.erase_text(project.hub, "nika@example.com", None, (), False)
        aws.respond = lambda call: None
        project.staff().backfill(app_id, LONG_AGO)
        project.staff().retry(app_id)
        deliver(3)
        assert sorted(aws.data) == ["earlier", "later"]

    def test_its_key_is_encrypted_and_kept_from_readers_and_logs(self, project, aws, sql):
        project.configure(encryption_keys=[Fernet.generate_key()])
        app_id = add_destination(project)
        project.staff().update(
            app_id, destination=RESOURCES["sqs"] | KEY | {"access_key_id": "NEW"}
        )
        project.publish(1)
        deliver_all()
        assert aws.accepted[0].key_id == "NEW"
        reader = TenantWebhooks(Access("t", read_only=True), hub=project.hub).endpoint(app_id)
        assert reader.destination == RESOURCES["sqs"] | {"region": "eu-west-1"}
        entries = project.staff().audit()
        stored = sql("SELECT destination FROM webhook_batch_webhookendpoint")
        assert "hunter2" not in repr([entries, stored, in_redis(project.site)])
        assert [entry.changes["destination"][1] for entry in entries] == ["changed", reader.origin]
        project.configure(encryption_keys=None)
        project.publish(2)
        deliver()
        assert "encryption_keys lacks" in operations.status(app_id).sender_error

    def test_the_setting_and_the_plan_say_which_kinds_can_be_added(self, project, aws):
        def add(kind):
            project.customer().create(kind=kind, destination=RESOURCES[kind] | KEY)

        project.configure(destinations=" SQS, s3")
        project.staff().set_plan(kinds=["push", "s3", "eventbridge"])
        for kind, error in {
            "eventbridge": "are not offered",
            "sqs": "plan does not include",
        }.items():
            with pytest.raises(InvalidEndpoint, match=error):
                add(kind)
        assert aws.calls == []
        add("s3")
        project.configure(destinations=[])
        project.publish(1)
        deliver()
        [status] = operations.statuses()
        assert (aws.data, "does not list 's3'" in status.sender_error) == ([], True)

    def test_the_external_id_is_the_tenants_own_until_it_is_erased(self, project, aws):
        def external_id(tenant="t"):
            return project.customer(tenant).aws_trust().external_id

        first = external_id()
        project.staff().set_plan(most_endpoints=3)
        project.staff().set_plan()
        assert first == external_id() != external_id("T")
        tenant_erasure.erase_tenant(project.hub, "t")
        assert external_id() != first

    @pytest.mark.parametrize(
        ("fields", "wrong"),
        [
            ({"kind": "sqs"}, "destination"),
            ({"destination": RESOURCES["sqs"] | KEY}, "destination"),
            (
                {"kind": "s3", "destination": RESOURCES["s3"] | KEY, "url": "https://a.example"},
                "url",
            ),
            (
                {"kind": "s3", "destination": RESOURCES["s3"] | KEY, "headers": {"A": "b"}},
                "headers",
            ),
        ],
    )
    def test_it_cannot_be_mixed_with_a_url(self, project, aws, fields, wrong):
        with pytest.raises(InvalidEndpoint) as caught:
            project.staff().create(**fields)
        assert list(caught.value.problems) == [wrong]

    def test_saving_makes_no_request_for_a_suspended_tenant(self, project, aws):
        project.staff().suspend("Unpaid")
        add_destination(project, "eventbridge")
        assert aws.calls == []

    def test_a_repeat_of_its_creation_is_not_tested_again(self, project, aws):
        first = add_destination(project, "eventbridge", idempotency_key="1")
        aws.fail(lambda call: refusal(call, "InternalException", 500), ["DescribeEventBus"])
        assert add_destination(project, "eventbridge", idempotency_key="1") == first

    def test_a_format_that_makes_no_json_is_refused(self, project, aws):
        project.configure(formats={"xml": Format(lambda *_: b"<a/>", content_type="text/xml")})
        with pytest.raises(InvalidEndpoint, match="makes JSON"):
            add_destination(project, format="xml")

    def test_its_kind_cannot_change(self, project, aws):
        with pytest.raises(InvalidEndpoint, match="kind cannot change"):
            project.staff().update(add_destination(project), kind="s3")

    def test_only_a_server_that_the_customer_chose_needs_approval(self, project, aws):
        project.configure(verify_urls=True)
        customer, destination = project.customer(), RESOURCES["sqs"] | KEY
        app_id = customer.create(kind="sqs", destination=destination).app_id
        assert customer.health(app_id).state == "healthy"
        customer.update(app_id, destination=destination | {"endpoint_url": aws.url})
        project.publish(1)
        deliver()
        assert (aws.data, "staff approve" in customer.health(app_id).why) == ([], True)
        project.staff().waive_verification(app_id)
        deliver_all()
        assert aws.data == [1]
