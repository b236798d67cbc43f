"""The path of each page, below the address at which the portal is mounted.

In Django, `reverse("webhook_portal:<name>")` returns a page's full path.
"""

PATHS = {
    "home": "",
    "enter": "enter/",
    "leave": "leave/",
    "left": "left/",
    "stylesheet": "portal.css",
    "catalogue": "event-types/",
    "verifying": "verifying/",
    # Not "api/", which is where the API itself may be if the portal is at the site's root.
    "api": "api-reference/",
    "openapi": "api-reference/openapi.json",
    "usage": "usage/",
    "audit": "audit-log/",
    "add": "endpoints/new/",
    "endpoint": "endpoints/{app_id}/",
    "edit": "endpoints/{app_id}/edit/",
    "secret": "endpoints/{app_id}/secret/",
    "test": "endpoints/{app_id}/test/",
    "recover": "endpoints/{app_id}/recover/",
    "skip": "endpoints/{app_id}/skip/",
    "delete": "endpoints/{app_id}/delete/",
    "act": "endpoints/{app_id}/do/{name}/",
    "events": "events/",
    "event": "events/{event_id}/",
    "send-again": "events/{event_id}/send/{app_id}/",
    "dismiss": "events/{event_id}/dismiss/{app_id}/",
}
