"""Destinations: AWS services, such as SQS, that get an endpoint's events in place of a URL.

A `Destination` builds the request that passes events to its service, and interprets the response.
It does not use the network or the credentials: `http/aws_sender.py` signs and sends the request. To
add a kind of destination, write a subclass of `Destination` in a new file, and list it here.
"""

from .destination import Destination, InvalidDestination
from .eventbridge import EventBus
from .s3 import Bucket
from .sqs import Queue

#: Each kind of destination, by the `kind` of its endpoints. The database stores only a kind's first
#: four characters, so those must differ.
KINDS: dict[str, type[Destination]] = {kind.kind: kind for kind in (Queue, Bucket, EventBus)}

__all__ = ["KINDS", "Destination", "InvalidDestination"]
