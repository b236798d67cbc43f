"""Decides whether an event is for an endpoint, by its event types, its plan and its filter."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...config import catalogue
from .filters import FilterMatcher
from .record import EndpointRecord


class WantedEvents:
    """The events that an endpoint subscribes to, as far as its tenant's plan includes them.

    An empty `event_types` subscribes to every type. `plan_types` is `None` if the plan includes
    every type, and empty if it includes none.
    """

    def __init__(
        self,
        event_types: Sequence[str],
        filter: Mapping[str, Any] | None,
        plan_types: Sequence[str] | None,
    ) -> None:
        self.event_types, self.filter, self.plan_types = list(event_types), filter, plan_types
        self._by_type: dict[str, bool] = {}

    @classmethod
    def of(cls, endpoint: EndpointRecord) -> "WantedEvents":
        return cls(endpoint.event_types, endpoint.filter, endpoint.standing.plan.event_types)

    @property
    def is_everything(self) -> bool:
        """Whether neither the event types, the filter nor the plan can leave an event out."""
        return not (self.event_types or self.filter) and self.plan_types is None

    def has_type(self, event_type: str) -> bool:
        """Return whether events of this type are wanted, provided that they pass the filter."""
        if event_type not in self._by_type:
            is_subscribed = catalogue.matches(self.event_types, event_type)
            is_wanted = is_subscribed and catalogue.allows(self.plan_types, event_type)
            self._by_type[event_type] = is_wanted
        return self._by_type[event_type]

    def has(self, event_type: str, event: FilterMatcher) -> bool:
        """Return whether the event is wanted. Its JSON is decoded only if a filter needs it."""
        return self.has_type(event_type) and (not self.filter or event.passes(self.filter))

    def is_withheld(self, event_type: str) -> bool:
        """Return whether the endpoint subscribes to the type, but the plan does not include it."""
        return not self.has_type(event_type) and catalogue.matches(self.event_types, event_type)
