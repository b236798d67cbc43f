"""Works around a bug in Celery 5.7.0 that ends a worker when its Redis broker goes away.

Celery 5.7.0 then discards its connection's settings, but may still use that connection to requeue
or acknowledge a message. That raises `AttributeError`, which ends the worker. A failing endpoint
would otherwise expose this bug. Delete this module once 5.7.0 is no longer supported.
"""

from typing import Any

import celery

HAS_THE_FAULT = celery.__version__ == "5.7.0"


def survive_broker_restarts() -> None:
    """On Celery 5.7.0, make a discarded broker connection raise an ordinary `ConnectionError`.

    The worker then handles it like any lost connection. Redis still has the message, and redelivers
    it.
    """
    if not HAS_THE_FAULT:
        return
    from kombu.transport.redis import Channel
    from redis import exceptions

    def parameters(channel: Any, *args: Any, **kwargs: Any) -> Any:
        if channel.connection is None or channel.connection.client is None:
            raise exceptions.ConnectionError("This connection to the broker was lost.")
        return original(channel, *args, **kwargs)

    original, Channel._connparams = Channel._connparams, parameters
