"""The path of each page, below the address at which the console is mounted.

In Django, `reverse("webhook_console:<name>")` returns a page's full path.
"""

from ..portal.paths import PATHS as _PORTAL_PATHS

#: The pages that take their tenant from the query parameter `tenant`, and keep it in their links.
#: A tenant's name is not in the path, because it may hold a slash.
OF_A_TENANT = {
    "home": "tenant/",
    "add": "tenant/add-endpoint/",
    "usage": "tenant/usage/",
    "audit": "tenant/audit-log/",
    "catalogue": "tenant/event-types/",
    "verifying": "tenant/verifying/",
    "plan": "tenant/plan/",
    "suspension": "tenant/suspension/",
    "erase-tenant": "tenant/erase/",
}
_AS_IN_THE_PORTAL = (
    *("endpoint", "edit", "secret", "test", "recover", "skip", "delete", "act"),
    *("events", "event", "send-again", "dismiss"),
)
PATHS = {
    "overview": "",
    "stylesheet": "console.css",
    "tenants": "tenants/",
    "settings-endpoint": "settings-endpoint/",
    "requests": "requests/",
    "request": "requests/{webhook_id}/",
    "resend": "resend/",
    "erase": "erase/",
    "erase-text": "erase-text/",
    **OF_A_TENANT,
    **{name: _PORTAL_PATHS[name] for name in _AS_IN_THE_PORTAL},
}
