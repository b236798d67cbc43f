"""Sends one signed request to an endpoint, within one deadline."""

from .sender import OutgoingRequest, RequestStyle, Sender

__all__ = ["OutgoingRequest", "RequestStyle", "Sender"]
