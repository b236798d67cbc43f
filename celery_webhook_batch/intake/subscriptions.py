"""Turns Django, blinker and Celery signals into events."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, overload

from ..errors import ConfigurationError, InvalidEvent
from .producer import buffer_event

ToEvent = Callable[..., tuple[Any, ...] | None]
#: Takes the call of `to_event`, and the signal's keywords if it is Django's.
Send = Callable[[Callable[[], Any], Mapping[str, Any]], None]

_connected: dict[tuple[int, ToEvent, object, Send], "Subscription"] = {}


class Subscription:
    """Stands for `to_event`, and can be called like it."""

    def __init__(self, signal: Any, to_event: ToEvent, sender: object, send: Send) -> None:
        functools.update_wrapper(self, to_event)
        self._signal, self._to_event, self._send = signal, to_event, send
        self._options = {} if sender is None else {"sender": sender}
        self._is_djangos = any(
            kind.__module__.startswith("django.") for kind in type(signal).__mro__
        )

        # A function of its own: Celery before 5.7 takes all of a class's bound methods for one.
        def receiver(*args: Any, **kwargs: Any) -> None:
            self._receive(*args, **kwargs)

        self._receiver = receiver
        signal.connect(receiver, weak=False, **self._options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._to_event(*args, **kwargs)

    def disconnect(self) -> None:
        self._signal.disconnect(self._receiver, **self._options)
        for key in [key for key, value in _connected.items() if value is self]:
            del _connected[key]

    def _receive(self, *args: Any, **kwargs: Any) -> None:
        if _is_our_own(kwargs.get("sender")) and not (self._is_djangos and self._options):
            return  # An event about the sending of events would cause another, without end.
        call = functools.partial(self._to_event, *args, **kwargs)
        self._send(call, kwargs if self._is_djangos else {})


def _buffer(to_event: Callable[[], Any], keywords: Mapping[str, Any]) -> None:
    if (result := to_event()) is None:
        return
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InvalidEvent(
            "The function given to connect must return (app_id, event) or None. "
            "For a tenant's endpoints, use the Django app's publish_on."
        )
    buffer_event(*result, using=keywords.get("using"))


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
    return subscribe(_buffer, signal, to_event, sender)


def subscribe(send: Send, signal: Any, to_event: ToEvent | None, sender: object) -> Any:
    if not callable(getattr(signal, "connect", None)):
        raise ConfigurationError("The first argument must be a Django, blinker or Celery signal.")
    if to_event is None:
        return functools.partial(subscribe, send, signal, sender=sender)
    if not callable(to_event) or inspect.iscoroutinefunction(to_event):
        raise ConfigurationError("to_event must be an ordinary function, not an async one.")
    key = (id(signal), to_event, sender if isinstance(sender, str) else id(sender), send)
    if key not in _connected:
        _connected[key] = Subscription(signal, to_event, sender, send)
    return _connected[key]
