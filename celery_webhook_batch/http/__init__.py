"""The HTTP client, which sends one signed request to an endpoint within one overall deadline."""

from .sender import OutgoingRequest, RequestStyle, Sender

__all__ = ["OutgoingRequest", "RequestStyle", "Sender"]
