"""The endpoint fields that `TenantWebhooks.create` and `update` accept, and who may set them.

The types are for editors and type checkers. At run time each value is validated, and may also be
given as people type it, such as a number in a string.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict


class CustomerFields(TypedDict, total=False):
    """The fields that a customer may set."""

    url: str
    description: str
    kind: str
    destination: Mapping[str, str] | None
    event_types: Sequence[str] | None
    filter: Mapping[str, Any] | None
    format: str | None
    envelope: bool | None
    rate_limit: str | float | None
    headers: Mapping[str, str] | None
    oauth2: Mapping[str, Any] | None
    client_cert: str | Sequence[str] | None
    ca_cert: str | None
    notify_email: str | None
    notify_language: str | None
    is_rest_hook: bool | None


class StaffOptions(TypedDict, total=False):
    """The delivery options that only staff may set."""

    max_events: int | None
    max_bytes: int | str | None
    concurrency: int | None
    set_aside_after: float | timedelta | None
    success_statuses: Sequence[int] | None


class EndpointFields(CustomerFields, StaffOptions, total=False):
    """All fields that staff may set."""

    metadata: Mapping[str, Any] | None
    all_tenants: bool
    staff_owned: bool
    secret: str
    enabled: bool
