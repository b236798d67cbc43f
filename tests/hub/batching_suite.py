"""CloudEvents forbids a batch unless the receiver has asked for one."""

import pytest

from .support import deliver

SINGLE, BATCH = ["application/cloudevents+json"] * 2, ["application/cloudevents-batch+json"]


def media_types(project):
    project.publish(1, 2)
    deliver(3)
    return [request.headers["content-type"] for request in project.receiver.requests]


class TestCloudEventsBatches:
    @pytest.mark.parametrize(
        ("fields", "expected"),
        [({}, SINGLE), ({"envelope": None}, SINGLE), ({"envelope": True}, BATCH)],
    )
    def test_a_new_endpoint_gets_batches_only_if_it_asks(self, project, fields, expected):
        project.configure(default_format="cloudevents")
        project.add_endpoint(**fields)
        assert media_types(project) == expected

    @pytest.mark.parametrize("stored", [True, None])
    def test_an_existing_endpoint_keeps_its_batches(self, project, stored):
        app_id = project.add_endpoint()
        project.overwrite(app_id, format="cloudevents", envelope=stored)
        project.customer().update(app_id, description="Changed", format="CloudEvents")
        assert media_types(project) == BATCH

    @pytest.mark.parametrize("stored", [True, None])
    @pytest.mark.parametrize(("fields", "expected"), [({}, SINGLE), ({"envelope": True}, BATCH)])
    def test_one_that_changes_to_the_format_must_ask_too(self, project, stored, fields, expected):
        app_id = project.add_endpoint()
        project.overwrite(app_id, envelope=stored)
        project.customer().update(app_id, format="cloudevents", **fields)
        assert media_types(project) == expected

    def test_another_change_of_format_leaves_the_choice_alone(self, project):
        batched, single = project.add_endpoint(format="slack"), project.add_endpoint(envelope=False)
        assert project.change(batched, format="standard").envelope is True
        assert project.change(single, format="slack").envelope is False
