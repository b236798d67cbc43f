"""Imports the libraries that only some projects install."""

from importlib import import_module
from typing import Any


def cryptography(module: str) -> Any:
    """Raises `ValueError`, with the end of a sentence, if it is missing."""
    try:
        return import_module(f"cryptography.{module}")
    except ImportError:
        raise ValueError("needs an extra: pip install 'celery-webhook-batch[crypto]'") from None
