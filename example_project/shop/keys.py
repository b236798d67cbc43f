"""The made-up API keys of all three shops, and the page that the portal links to for a key.

The shops have no login, so the page shows every key to anybody. A real application issues random
keys, and shows a key only to its signed-in owner.
"""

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
