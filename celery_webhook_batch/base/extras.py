"""Imports optional dependencies, and says how to install one that is missing."""

from importlib import import_module
from typing import Any


def cryptography(module: str) -> Any:
    """Import and return a submodule of the optional `cryptography` package.

    If the package is missing, raise `ValueError`. The message starts with "needs an extra", so that
    the caller can put the name of a setting before it.
    """
    try:
        return import_module(f"cryptography.{module}")
    except ImportError:
        raise ValueError("needs an extra: pip install 'celery-webhook-batch[crypto]'") from None


def botocore(module: str) -> Any:
    """Import and return a submodule of the optional `botocore` package.

    If `module` is "", return the package itself. If the package is missing, raise `ValueError`. The
    message starts with "needs an extra", so that the caller can put the name of a setting before
    it.
    """
    try:
        return import_module(f"botocore.{module}".rstrip("."))
    except ImportError:
        raise ValueError("needs an extra: pip install 'celery-webhook-batch[aws]'") from None
