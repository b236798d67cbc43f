"""Works around the one fault in Celery that a failing endpoint would otherwise expose.

When a Redis broker goes away, Celery 5.7.0 closes its connection twice. If the worker holds a
message, such as the countdown of a retry, the second close raises `AttributeError` and ends the
worker. Delete this module once 5.7.0 is no longer supported.
"""

import traceback
from typing import Any

import celery

HAS_THE_FAULT = celery.__version__ == "5.7.0"


def survive_broker_restarts() -> None:
    if HAS_THE_FAULT:
        from celery.worker.consumer import consumer

        consumer.ignore_errors = _ignore_errors


def _ignore_errors(*args: Any, **kwargs: Any) -> Any:
    from kombu.common import ignore_errors

    try:
        return ignore_errors(*args, **kwargs)
    except AttributeError as error:
        frames = traceback.extract_tb(error.__traceback__)
        if not any(frame.name == "restore_unacked" for frame in frames):
            raise
        return None  # The messages are still in Redis, which redelivers them.
