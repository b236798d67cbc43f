"""Makes an endpoint's secret. Migration 0001 names this function, so it cannot move."""

import base64
import os


def generate_secret(*, ed25519: bool = False) -> str:
    """A new Standard Webhooks secret: a shared one, or a private key that only the sender has."""
    return ("whsk_" if ed25519 else "whsec_") + base64.b64encode(os.urandom(32)).decode()
