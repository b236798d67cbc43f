"""The HTTP client, which sends one signed request to an endpoint within one overall deadline."""

from .aws_sender import DestinationRequest
from .sender import OutgoingRequest, Request, RequestStyle, Sender

__all__ = ["DestinationRequest", "OutgoingRequest", "Request", "RequestStyle", "Sender"]
