"""The tests that the portal and the API must pass under every framework, over real HTTP.

Each framework's own test module imports these suites with `add_suites`, and provides three
fixtures. `site` has a Celery app whose hub uses that framework's store, on an empty database.
`server` is the address of a server that has the portal at /webhooks/ and the API at /api/.
`limited` is the store's public `TenantWebhooks` class, on which a test sets limits.
"""

from tests.support.suites import explain_failures

explain_failures(__name__, __path__)
