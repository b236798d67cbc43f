"""Remembers that an endpoint failed its last test event, so that its health can say so.

A failed test counts until a later test succeeds, a worker makes an attempt, or somebody changes the
URL or another field that affects the endpoint's requests.
"""

import json
from collections.abc import Sequence
from contextlib import suppress

from ...base.outcome import Outcome
from ...buffer import failed_tests
from ...buffer.failed_tests import FailedTest
from ...buffer.inspection import Attempt
from ...errors import WebhookBatchError
from ..context import HubContext
from ..endpoints.record import REQUEST_FIELDS, EndpointFacts
from ..records import digest


def note_result(hub: HubContext, endpoint: EndpointFacts, attempt: Attempt) -> None:
    """Remember the result of a test event. While Redis is unavailable, nothing is remembered."""
    with suppress(WebhookBatchError):
        if attempt.delivered:
            failed_tests.forget(hub.runtime.scripts, endpoint.app_id)
        else:
            result = Outcome(attempt.status, attempt.error).summary
            test = FailedTest(attempt.time.timestamp(), result, _request_digest(endpoint))
            failed_tests.save(hub.runtime.scripts, endpoint.app_id, test)


def failures(hub: HubContext, endpoints: Sequence[EndpointFacts]) -> dict[str, FailedTest]:
    """Return the failure of each endpoint whose last test event failed, by app id.

    A failure is left out if the URL, or another field that affects the endpoint's requests, has
    changed since the test.
    """
    tests = failed_tests.read(hub.runtime.scripts, [endpoint.app_id for endpoint in endpoints])
    # The rows are read again, because a customer's copy can lack the credentials and the metadata.
    return {
        endpoint.app_id: tests[endpoint.app_id]
        for endpoint in (hub.store.endpoints(list(tests)) if tests else ())
        if tests[endpoint.app_id].request_digest == _request_digest(endpoint)
    }


def _request_digest(endpoint: EndpointFacts) -> str:
    """Return a digest of the fields that affect the endpoint's requests.

    `EndpointFacts.request_fields` cannot be stored, since it differs from process to process.
    """
    values = {name: getattr(endpoint, name) for name in REQUEST_FIELDS}
    return digest(json.dumps(values, sort_keys=True))
