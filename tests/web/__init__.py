"""The tests that the portal, the API and the console must pass in each framework, over real HTTP.

Each framework's own test module imports these suites with `add_suites`, and provides three
fixtures. `site` has a Celery app whose hub uses that framework's store, on an empty database.
`server` is the address of a server that has the portal at /webhooks/, the API at /api/ and the
console at /ops/webhooks/. `limited` is the store's public `TenantWebhooks` class, on
which a test sets limits.
"""

from tests.support.suites import explain_failures

explain_failures(__name__, __path__)
