"""Typed events, from the call to the receiver."""

import pytest
from pydantic import BaseModel, Field

from celery_webhook_batch import InvalidEvent, WrongState

from .support import deliver


class Paid(BaseModel):
    order_id: int = Field(serialization_alias="orderId", examples=[42])


class Shipped(BaseModel):
    parcel: str


class TestTypedEvents:
    def test_filters_see_the_aliases_and_a_bad_item_stores_nothing(self, project):
        project.configure(event_types={"paid": Paid, "shipped": Shipped})
        project.add_endpoint(filter={"orderId": 2})
        with pytest.raises(InvalidEvent, match=r"events\[1\] does not fit Shipped"):
            project.publish_many([Paid(order_id=2), ("shipped", {})])
        with pytest.raises(InvalidEvent, match="takes a list"):
            project.publish_many(Paid(order_id=2))
        project.publish_many([Paid(order_id=1), ("paid", {"order_id": "2"})])
        deliver()
        assert (project.arrived(), project.count("webhookevent")) == ([{"orderId": 2}], 2)

    def test_a_test_event_matches_the_schema_or_is_not_sent(self, project):
        project.configure(event_types={"paid": Paid, "shipped": Shipped})
        project.customer().send_test(app_id := project.add_endpoint(), "paid")
        with pytest.raises(WrongState, match="has no example to send"):
            project.customer().send_test(app_id, "shipped")
        assert project.arrived() == [{"orderId": 42}]
