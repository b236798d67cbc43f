"""Makes an endpoint's secret. Migration 0001 names this function, so it cannot move."""

import base64
import os


def generate_secret() -> str:
    """A new Standard Webhooks signing secret."""
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()
