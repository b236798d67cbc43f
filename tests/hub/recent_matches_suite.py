"""Counting the recent events that an endpoint's event types and filter would match."""

import pytest

from celery_webhook_batch.hub.endpoints import recent_matches
from celery_webhook_batch.hub.endpoints.recent_matches import count_recent_matches

EVENTS = [
    ("order.paid", {"shop": {"id": 7}}),
    ("Order.Placed", {"shop": [{"id": "7"}, {"id": 9}]}),
    ("order.paid", {"shop": {"id": 70}}),
    ("user.added", {"shop": {"id": 7.0}}),
    ("user.added", 7),
]


class TestRecentMatches:
    @pytest.mark.parametrize(
        ("event_types", "wanted", "matched"),
        [
            ([], None, 5),
            (["order.*"], None, 3),
            (["order"], None, 0),
            ([], {"shop.id": 7}, 3),
            (["order.*"], {"$.data.shop.id": [9, 70]}, 2),
            (["user.added"], {"tenant": "t"}, 2),
            ([], {"shop_id": 7}, 0),
        ],
    )
    def test_the_count_is_what_publishing_delivers(self, project, event_types, wanted, matched):
        app_id = project.add_endpoint(event_types=event_types, filter=wanted)
        project.add_endpoint("T")
        project.publish_many(EVENTS)
        project.publish_many(EVENTS, tenant="T")
        assert count_recent_matches(project.hub, "t", event_types, wanted) == (matched, 5)
        assert len(project.events(endpoint=app_id)) == matched

    def test_each_tenant_has_its_own_events(self, project):
        project.add_endpoint()
        project.publish(1, 2)
        assert count_recent_matches(project.hub, "u", [], {"a": 1}) == (0, 0)
        assert count_recent_matches(project.hub, None, [], {"tenant": "t"}) == (2, 2)

    def test_only_the_newest_events_are_examined(self, project, monkeypatch):
        monkeypatch.setattr(recent_matches, "MOST_EVENTS", 2)
        project.add_endpoint()
        project.publish_many(EVENTS)
        assert count_recent_matches(project.hub, "t", ["user.*"], None) == (2, 2)

    @pytest.mark.parametrize(("most_bytes", "counts"), [(2500, (2, 3)), (10, (1, 2))])
    def test_large_events_end_the_count_early(self, project, monkeypatch, most_bytes, counts):
        monkeypatch.setattr(recent_matches, "MOST_BYTES", most_bytes)
        project.add_endpoint()
        project.publish_many([(name, {"n": 1, "text": "x" * 1000}) for name in "aaaab"])
        assert count_recent_matches(project.hub, "t", ["a"], {"n": 1}) == counts
        assert count_recent_matches(project.hub, "t", ["a"], None) == (4, 5)
