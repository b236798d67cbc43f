"""Turns Django, blinker and Celery signals into events."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

from ..base.encoding import AppId
from ..errors import ConfigurationError, InvalidEvent
from .producer import buffer_event

ToEvent = Callable[..., tuple[AppId, object] | None]

_connected: dict[tuple[int, ToEvent, object], "Subscription"] = {}


class Subscription:
    """Stands for `to_event`, and can be called like it."""

    def __init__(self, signal: Any, to_event: ToEvent, sender: object) -> None:
        functools.update_wrapper(self, to_event)
        self._signal, self._to_event = signal, to_event
        self._options = {} if sender is None else {"sender": sender}
        self._is_djangos = any(
            kind.__module__.startswith("django.") for kind in type(signal).__mro__
        )

        # A function of its own: Celery before 5.7 takes all of a class's bound methods for one.
        def receiver(*args: Any, **kwargs: Any) -> None:
            self._receive(*args, **kwargs)

        self._receiver = receiver
        signal.connect(receiver, weak=False, **self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[AppId, object] | None:
        return self._to_event(*args, **kwargs)

    def disconnect(self) -> None:
        self._signal.disconnect(self._receiver, **self._options)
        for key in [key for key, value in _connected.items() if value is self]:
            del _connected[key]

    def _receive(self, *args: Any, **kwargs: Any) -> None:
        if _is_our_own(kwargs.get("sender")) and not (self._is_djangos and self._options):
            return  # An event about the sending of events would cause another, without end.
        result = self._to_event(*args, **kwargs)
        if result is None:
            return
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InvalidEvent(f"{self._to_event!r} must return (app_id, event) or None.")
        buffer_event(*result, using=kwargs.get("using") if self._is_djangos else None)


def _is_our_own(sender: object) -> bool:
    """One of our tasks, or one of the Django app's working tables."""
    if model := getattr(sender, "_meta", None):
        label = getattr(model, "label", "")
        return label.startswith("webhook_batch.") and label != "webhook_batch.WebhookEndpoint"
    name = getattr(sender, "name", sender)
    return isinstance(name, str) and name.startswith("celery_webhook_batch.")


@overload
def connect(signal: Any, to_event: ToEvent, *, sender: object = None) -> Subscription: ...
@overload
def connect(signal: Any, *, sender: object = None) -> Callable[[ToEvent], Subscription]: ...
def connect(signal: Any, to_event: ToEvent | None = None, *, sender: object = None) -> Any:
    """Buffer what `to_event` returns, `(app_id, event)` or `None`, whenever `signal` is sent.

    `to_event` takes what a receiver of that signal takes. Without it, this is a decorator.
    The result has `disconnect()`. Connecting the same function twice changes nothing.
    """
    if not callable(getattr(signal, "connect", None)):
        raise ConfigurationError("connect takes a Django, blinker or Celery signal first.")
    if to_event is None:
        return functools.partial(connect, signal, sender=sender)
    if not callable(to_event) or inspect.iscoroutinefunction(to_event):
        raise ConfigurationError("to_event must be an ordinary function, not an async one.")
    key = (id(signal), to_event, sender if isinstance(sender, str) else id(sender))
    if key not in _connected:
        _connected[key] = Subscription(signal, to_event, sender)
    return _connected[key]
