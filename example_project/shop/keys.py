"""The made-up API keys of all three shops, the page that shows them, and a made-up staff login.

The shops have no login, so the page shows every key to anybody. A real application issues random
keys, and shows a key only to its signed-in owner.
"""

from celery_webhook_batch import Staff

_KEYS = {partner: f"{partner}-key" for partner in ("acme", "globex", "initech")}
#: The partner for each value of the header `Authorization`.
API_KEYS = {f"Bearer {key}": partner for partner, key in _KEYS.items()}

KEYS_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>API keys · The Shop</title>
<h1>API keys</h1>
<p><strong>These keys are made up, and for development only.</strong> This example shop has no
login, so anybody can see them. A real shop would show you only your own key, once you sign in.</p>
<ul>{"".join(f"<li>{partner}: <code>{key}</code></li>" for partner, key in _KEYS.items())}</ul>
<p>Send a key in the header <code>Authorization: Bearer …</code>.</p>
</html>
"""

#: The cookie that `/staff-login` sets. A real application asks its own login who is staff.
STAFF_COOKIE = ("staff", "made-up-staff-key")


def console_staff(request):
    name, key = STAFF_COOKIE
    is_staff = request.cookies.get(name) == key
    return Staff("staff", can_change=True, can_erase=True) if is_staff else None
