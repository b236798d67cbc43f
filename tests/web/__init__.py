"""The tests that every mount must pass, unchanged, over a real HTTP server.

A mount's own test module takes all that is here with `add_suites`, and has these fixtures:

    site      with a Celery app whose hub uses its store, on an empty database
    server    the address of a server that has the portal at /webhooks/, and the API at /api/
    limited   its store's public `TenantWebhooks`
"""

from tests.support.suites import explain_failures

explain_failures(__name__, __path__)
