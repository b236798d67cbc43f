"""Sends one signed request to an endpoint, within one deadline."""

from .sender import Request, Sender

__all__ = ["Request", "Sender"]
