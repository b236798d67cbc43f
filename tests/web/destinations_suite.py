"""Customers add a queue, a bucket or a bus in the portal and through the API."""

import json
import re
from html import unescape

import pytest

from tests.support.fake_aws import ACCOUNT, HOST_ACCOUNT, KEY, QUEUE, RESOURCES, ROLE, refusal

from .reading import fields_of, path_of, text_of

SECRET = KEY["secret_access_key"]


@pytest.fixture
def on_aws(portal, aws):
    portal.configure()
    return aws


def policy_in(page, element_id):
    return json.loads(unescape(re.search(rf'id="{element_id}">(.*?)</', page, re.S)[1]))[
        "Statement"
    ][0]


def submit_new(customer, kind, **typed):
    form = fields_of(customer.html("add", kind=kind)) | typed
    return customer.post(path_of("add"), params={"kind": kind}, data=form)


class TestDestinationsInThePortal:
    def test_only_what_the_setting_and_the_plan_allow_is_offered(self, portal, on_aws):
        def offered():
            return re.findall(r"kind=(\w+)", customer.html("home"))

        customer = portal.customer()
        assert offered() == ["sqs", "s3", "eventbridge"]
        portal.service(staff=True).set_plan(kinds=["push", "s3"])
        assert offered() == ["s3"]
        assert "only this kind of endpoint" in customer.read("add", kind="sqs")
        portal.configure(destinations=[])
        assert (offered(), "bucket" in customer.html("add", kind="s3")) == ([], False)

    @pytest.mark.parametrize(
        ("kind", "resource"),
        [
            ("sqs", f"arn:aws:sqs:eu-west-1:{ACCOUNT}:orders"),
            ("s3", "arn:aws:s3:::orders/*"),
            ("eventbridge", "arn:aws:events:eu-west-1:*:event-bus/orders"),
        ],
    )
    def test_a_customer_pastes_the_policies_and_adds_a_role(self, portal, on_aws, kind, resource):
        customer, typed = portal.customer(), RESOURCES[kind] | {"role_arn": ROLE}
        page = submit_new(customer, kind, show_policies=1, **RESOURCES[kind]).text
        trust = policy_in(page, "trust-policy")
        assert trust["Principal"] == {"AWS": f"arn:aws:iam::{HOST_ACCOUNT}:root"}
        assert (policy_in(page, "permissions")["Resource"], 'name="url"' in page) == (
            resource,
            False,
        )
        refused = submit_new(customer, kind, **typed)
        assert (refused.status_code, "the role cannot be assumed" in refused.text) == (422, True)
        on_aws.trust(trust["Condition"]["StringEquals"]["sts:ExternalId"])
        page = submit_new(customer, kind, **typed).text
        assert ("The endpoint was added." in page, "secret" in text_of(page)) == (True, False)
        assert policy_in(page, "trust-policy") == trust
        portal.publish(1)
        portal.deliver()
        assert on_aws.data == [1]

    def test_a_key_is_never_shown_and_serves_only_its_own_destination(self, portal, on_aws):
        customer = portal.customer()
        submit_new(customer, "sqs", queue_url=QUEUE, **KEY)
        [endpoint] = portal.service().endpoints()
        app_id = endpoint.app_id
        assert "Saved." in customer.fill_in("edit", app_id, description="Orders")
        assert "secret key again" in customer.fill_in("edit", app_id, queue_url=f"{QUEUE}-2")
        assert "Saved." in customer.fill_in("edit", app_id, queue_url=f"{QUEUE}-2", **KEY)
        assert "whole value" in customer.fill_in("edit", app_id, secret_access_key="***x")
        stored = portal.service().endpoint(app_id).destination
        assert stored == endpoint.destination | {"queue_url": f"{QUEUE}-2"}
        pages = [customer.html(page, app_id) for page in ("endpoint", "edit", "secret")]
        reader = portal.customer(read_only=True).html("endpoint", app_id)
        assert SECRET not in "".join([*pages, reader, customer.html("audit")])
        assert (f"{QUEUE}-2" in reader, KEY["access_key_id"] in reader) == (True, False)

    def test_each_error_is_at_its_field(self, portal, on_aws):
        page = submit_new(
            portal.customer(), "s3", bucket="<b>", region="eu-west-1", endpoint_url="x"
        )
        assert re.findall(r'<li><a href="#(\w+)"', page.text) == ["bucket", "role_arn"]
        assert ("<b>" in page.text, portal.service().endpoints()) == (False, [])

    def test_a_failure_is_in_the_customers_terms_and_language(self, portal, on_aws):
        app_id = portal.service().create(kind="sqs", destination=RESOURCES["sqs"] | KEY).app_id
        on_aws.fail(lambda call: refusal(call, "AccessDenied", 403))
        reason = "the access key does not allow sqs:SendMessage on this queue"
        assert f"The test failed: HTTP 403: {reason}." in portal.customer().press("test", app_id)
        portal.publish(1)
        portal.deliver(1)
        german = portal.customer(language="de").read("endpoint", app_id)
        assert (
            "der Zugriffsschlüssel erlaubt sqs:SendMessage für diese Warteschlange nicht" in german
        )

    def test_staff_see_it_in_the_console(self, portal, on_aws, sign_in):
        app_id = portal.service().create(kind="s3", destination=RESOURCES["s3"] | KEY).app_id
        for role in ("viewer", "operator"):
            page = sign_in(role).html("endpoint", app_id)
            assert ("s3://orders/" in page, SECRET in page) == (True, False)
            assert ("trust-policy" in page) == (role == "operator")


class TestDestinationsInTheApi:
    def test_a_role_is_added_with_the_trust_policy_that_the_api_gives(self, portal, on_aws, api):
        trust = api.get("tenant/aws-trust").json()
        assert (trust["kinds"], trust["external_id"] in str(trust["trust_policy"])) == (
            [*RESOURCES],
            True,
        )
        fields = {"kind": "sqs", "destination": {"queue_url": QUEUE, "role_arn": ROLE}}
        refused = api.post("endpoints", json=fields)
        assert (refused.status_code, "cannot be assumed" in refused.text) == (422, True)
        on_aws.trust(trust["external_id"])
        first, second = (
            api.post("endpoints", json=fields, headers={"Idempotency-Key": "1"}).json()
            for _ in range(2)
        )
        assert (first, first["url"], first["secret"]) == (second, None, None)
        assert first["destination"]["external_id"] == trust["external_id"]

    def test_what_was_read_can_be_sent_back(self, portal, on_aws, api):
        fields = {"kind": "s3", "destination": RESOURCES["s3"] | KEY}
        read = api.post("endpoints", json=fields).json()
        assert (read["kind"], read["destination"]["secret_access_key"]) == ("s3", "***")
        statuses = [
            api.patch(
                f"endpoints/{read['id']}", json={"url": None, "destination": sent}
            ).status_code
            for change in ({}, {"prefix": "other"}, {"prefix": "new"} | KEY)
            for sent in [read["destination"] | change]
        ]
        assert statuses == [200, 422, 200]
        [endpoint] = portal.service().endpoints()
        assert endpoint.destination == fields["destination"] | {"prefix": "new/"}

    def test_without_the_setting_nothing_is_offered(self, api):
        answer = api.post("endpoints", json={"kind": "s3", "destination": RESOURCES["s3"] | KEY})
        assert (answer.status_code, "are not offered" in answer.text) == (422, True)
        assert api.get("tenant/aws-trust").json()["kinds"] == []
