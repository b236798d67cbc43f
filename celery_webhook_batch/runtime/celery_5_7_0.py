"""Works around the one fault in Celery that a failing endpoint would otherwise expose.

When a Redis broker goes away, Celery 5.7.0 discards its connection's settings, and may then use
that connection to give back or to acknowledge a message. That raises `AttributeError`, which ends
the worker. Delete this module once 5.7.0 is no longer supported.
"""

from typing import Any

import celery

HAS_THE_FAULT = celery.__version__ == "5.7.0"


def survive_broker_restarts() -> None:
    """It then fails as any lost connection does. Redis still has the message, and redelivers it."""
    if not HAS_THE_FAULT:
        return
    from kombu.transport.redis import Channel
    from redis import exceptions

    def parameters(channel: Any, *args: Any, **kwargs: Any) -> Any:
        if channel.connection is None or channel.connection.client is None:
            raise exceptions.ConnectionError("This connection to the broker was lost.")
        return original(channel, *args, **kwargs)

    original, Channel._connparams = Channel._connparams, parameters
