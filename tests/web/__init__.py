"""The tests that every mount must pass, unchanged, over a real HTTP server.

A mount's own test module imports all names from each suite here, and has these fixtures:

    site      with a Celery app whose hub uses its store, on an empty database
    server    the address of a server that has the portal at /webhooks/, and the API at /api/
    limited   its store's public `TenantWebhooks`
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"tests.web.{name}_suite"
        for name in ("access", "api", "language", "mail", "openapi", "pages")
    )
)
