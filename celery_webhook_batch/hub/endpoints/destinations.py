"""Validates and tests an endpoint's `destination`: a queue, a bucket or an event bus.

This module also creates each tenant's external id, which the tenant's AWS IAM roles must require.
"""

import logging
import time
import uuid
from dataclasses import replace
from typing import Any, NamedTuple

from ...base.concealing import conceals_variables
from ...base.language import tr
from ...config.settings import Settings
from ...destinations import KINDS, Destination, InvalidDestination
from ...destinations.destination import EXTERNAL_ID
from ...http.aws_sessions import NoSession
from ...http.streams import TimeLimit
from ..context import HubContext
from ..errors import InvalidEndpoint
from ..history.attempt_errors import for_customers
from .record import EndpointRecord
from .validation import clean_url, problem_with

logger = logging.getLogger(__name__)

#: How long a person waits for AWS while a form is shown or saved.
_SECONDS_TO_WAIT = 10


class AwsTrust(NamedTuple):
    """The values that a customer must put in the trust policy of their AWS IAM role."""

    #: Made for the tenant by us. It is no secret, but nobody can choose it.
    external_id: str
    #: The ARN of the host's AWS account, or `None` if that cannot be learned just now.
    principal: str | None

    @property
    def policy(self) -> dict[str, Any] | None:
        """The role's complete trust policy, or `None` if `principal` is not set."""
        statement = {
            "Effect": "Allow",
            "Principal": {"AWS": self.principal},
            "Action": "sts:AssumeRole",
            "Condition": {"StringEquals": {"sts:ExternalId": self.external_id}},
        }
        return {"Version": "2012-10-17", "Statement": [statement]} if self.principal else None


def trust_of(hub: HubContext, tenant: str) -> AwsTrust:
    principal = None
    try:
        limit = TimeLimit(time.monotonic(), _SECONDS_TO_WAIT)
        sessions = hub.runtime.sender.aws.sessions
        principal = None if hub.is_captured else sessions.host_principal(limit)
    except (NoSession, TimeoutError) as error:
        logger.warning("Customers cannot be told what a role must trust: %s.", error)
    return AwsTrust(external_id_of(hub, tenant), principal)


def external_id_of(hub: HubContext, tenant: str) -> str:
    """Return the external id that the tenant's AWS roles must require. Create it on first use.

    The id is random. So a later tenant with the same name gets a different id, and so does a tenant
    with that name in another deployment.
    """
    return hub.store.external_id(tenant) or hub.store.add_external_id(tenant, uuid.uuid4().hex)


def parse(settings: Settings, kind: str, given: object) -> Destination:
    """Return a valid destination of this kind, or raise `InvalidDestination`."""
    destination = KINDS[kind].parse(given)
    if url := destination["endpoint_url"]:
        try:
            clean_url(settings, url)
        except ValueError as error:
            raise InvalidDestination({"endpoint_url": problem_with("url", error)}) from None
    return destination


@conceals_variables
def with_clean_destination(hub: HubContext, endpoint: EndpointRecord) -> EndpointRecord:
    """Return the endpoint with its destination normalised, and with the tenant's external id.

    Raises `InvalidEndpoint`.
    """
    if endpoint.kind not in KINDS:
        if endpoint.destination:
            problem = f"Only an endpoint of the kind {', '.join(KINDS)} has a destination."
            raise InvalidEndpoint({"destination": problem})
        return replace(endpoint, destination=None)
    if endpoint.kind not in hub.settings.destinations:
        text = tr("Endpoints of the kind {kind} are not offered.", kind=endpoint.kind)
        raise InvalidEndpoint({"kind": text})
    try:
        destination = parse(hub.settings, endpoint.kind, endpoint.destination)
    except InvalidDestination as error:
        raise InvalidEndpoint({"destination": str(error)}) from None
    values = {name: value for name, value in destination.values.items() if value}
    if (given_id := values.pop(EXTERNAL_ID, None)) or destination["role_arn"]:
        external_id = external_id_of(hub, endpoint.tenant)
        if given_id not in (None, external_id):
            raise InvalidEndpoint(
                {"destination": "The external id cannot be chosen. Leave it out."}
            )
        values |= {EXTERNAL_ID: external_id} if destination["role_arn"] else {}
    endpoint = replace(endpoint, destination=values)
    return replace(endpoint, host=endpoint.as_endpoint().location.authority)


@conceals_variables
def require_working(hub: HubContext, endpoint: EndpointRecord, *, staff: bool) -> None:
    """Check the endpoint's AWS destination now, and raise `InvalidEndpoint` if the check fails.

    The check covers the credentials and, for an event bus, the bus itself. Nothing is written to
    the destination. Workers make the same check before they send.
    """
    if not (destination := endpoint.as_destination()) or hub.is_captured:
        return
    if failure := hub.runtime.sender.aws.check(destination, _SECONDS_TO_WAIT):
        if failure.our_fault:
            logger.error("A destination could not be tested: %s.", failure.summary)
        reason = failure.summary if staff else for_customers(failure.summary)
        text = tr("The destination does not work: {reason}.", reason=reason.rstrip("."))
        raise InvalidEndpoint({"destination": text})
