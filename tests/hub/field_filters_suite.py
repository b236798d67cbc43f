"""Filters that subscribe to the fields of a watched model, or that apply to one event type."""

from decimal import Decimal

import pytest

from celery_webhook_batch.hub.endpoints.recent_matches import count_recent_matches
from celery_webhook_batch.hub.errors import InvalidEndpoint
from tests.support.watched_types import BY_STATUS, EVENTS, watched

from .support import deliver_all


def for_type(pattern, wanted):
    return {"$for_type": {pattern: wanted}}


class TestFieldFilters:
    @pytest.fixture(autouse=True)
    def two_watches(self):
        with watched("parcel", "status", "weight"), watched("van", "status", "driver"):
            yield

    @pytest.mark.parametrize(
        ("wanted", "positions"),
        [
            ({"changed": "status"}, [1, 4]),
            (BY_STATUS, [0, 1, 3, 4, 5, 6]),
            (for_type("Van.Updated", {"changed": "status"}), [0, 1, 2, 4, 5, 6]),
            (for_type("*.updated", {"changed": "status"}), [0, 1, 4, 5, 6]),
            (BY_STATUS | {"object.shop": 7}, [0, 1, 3]),
            (for_type("parcel.*", {"object.shop": Decimal("9.0")}), [3, 4, 5, 6]),
            ({"$for_type": {}}, [0, 1, 2, 3, 4, 5, 6]),
            ({"$for_type": "parcel.updated"}, []),
        ],
    )
    def test_publishing_a_backfill_and_the_preview_agree(self, project, wanted, positions):
        project.add_endpoint(path="/live", filter=wanted)
        project.publish_many(EVENTS)
        app_id = project.add_endpoint(path="/late", filter=wanted)
        project.customer().backfill(app_id, project.days_ago(1))
        deliver_all()
        expected = [EVENTS[position][1] for position in positions]
        assert project.arrived("/live") == project.arrived("/late") == expected
        stored = project.endpoint(app_id).filter
        assert count_recent_matches(project.hub, "t", [], stored) == (len(positions), 7)

    @pytest.mark.parametrize(
        ("wanted", "cause"),
        [
            (for_type("parcel.updated", {"changed": "driver"}), "reports only status, weight"),
            (for_type("parcel.updated", ["status"]), "needs conditions such as"),
            (for_type("parcel.updated", {}), "needs conditions such as"),
            (for_type("parcel.updated", {"changed": []}), "would match no event"),
            (for_type("parcel updated", {"a": 1}), "has an event type that must be like"),
            (for_type("b", {"a": 1}), "has an event type that must be in the catalogue"),
            (for_type("a", BY_STATUS), "use a dotted path to go deeper"),
            (for_type("a", {"total__gt": 1}), "cannot follow"),
            (for_type("a", {"n": [*range(101)]}) | {"n": [*range(100)]}, "at most 200 values"),
            ({"$for_type": {"a*": {"n": 1}, "a**": {"n": 2}}}, "twice"),
            ({"parcel.updated": {"changed": "status"}}, "use a dotted path to go deeper"),
        ],
    )
    def test_a_bad_filter_is_refused_with_the_cause(self, project, wanted, cause):
        project.configure(event_types=["a"])
        with pytest.raises(InvalidEndpoint, match=cause):
            project.add_endpoint(filter=wanted)
