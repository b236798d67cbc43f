"""Links that let someone into one tenant's portal for a while."""

import base64
import hashlib
import json

from ...config.settings import Settings
from ...errors import ConfigurationError
from ...hub.links import SALT, Grant


def address_of(settings: Settings, grant: Grant) -> str:
    """The token has the form that Django signs, so that one portal reads both."""
    from itsdangerous import Signer  # Only links need it.

    if not (settings.secret_key and settings.portal_url):
        raise ConfigurationError(
            "A link needs webhook_batch_secret_key, and webhook_batch_portal_url for its address."
        )
    payload = base64.urlsafe_b64encode(json.dumps(grant).encode()).rstrip(b"=")
    signer = Signer(settings.secret_key, SALT, ":", "django-concat", hashlib.sha256)
    return f"{settings.portal_url}enter/?token={signer.sign(payload + b':0').decode()}"
