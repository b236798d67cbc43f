"""Destinations: the AWS services that a stored endpoint can get its events in, in place of a URL.

A destination says how to ask its service to take some events, and how to read the answer. It uses
no network and no credentials; `http/aws_sender.py` signs and sends. To add a kind, write a subclass
of `Destination` in a file of its own, and list it here.
"""

from .destination import Destination, InvalidDestination
from .eventbridge import EventBus
from .s3 import Bucket
from .sqs import Queue

#: Each kind of destination, by the `kind` of its endpoints. The database stores only a kind's first
#: four characters, so those must differ.
KINDS: dict[str, type[Destination]] = {kind.kind: kind for kind in (Queue, Bucket, EventBus)}

__all__ = ["KINDS", "Destination", "InvalidDestination"]
