"""Sends one signed request to an endpoint, within one deadline."""

from .sender import Request, Sender, Style

__all__ = ["Request", "Sender", "Style"]
