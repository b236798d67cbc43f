"""Turns Django, blinker and Celery signals into events."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, overload

from ..errors import ConfigurationError, InvalidEvent
from .producer import buffer_event

ToEvent = Callable[..., tuple[Any, ...] | None]
#: Calls the user's `to_event` and stores the event that it returns. The arguments are `to_event`,
#: with the signal's arguments already bound, and the signal's keywords if it is a Django signal.
Send = Callable[[Callable[[], Any], Mapping[str, Any]], None]

_connected: dict[tuple[int, ToEvent, object, Send], "Subscription"] = {}


class Subscription:
    """The connection of a `to_event` function to a signal, which `disconnect` ends.

    Calling the instance calls `to_event`, so a decorated function can still be called as before.
    """

    def __init__(self, signal: Any, to_event: ToEvent, sender: object, send: Send) -> None:
        functools.update_wrapper(self, to_event)
        self._signal, self._to_event, self._send = signal, to_event, send
        self._options = {} if sender is None else {"sender": sender}
        self._is_django_signal = any(
            kind.__module__.startswith("django.") for kind in type(signal).__mro__
        )

        # Connect a new function and not a bound method, because Celery before 5.7 treats the same
        # method of different instances as one receiver.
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
        if _is_internal_sender(kwargs.get("sender")) and not (
            self._is_django_signal and self._options
        ):
            return  # An event about the sending of events would cause another, without end.
        call = functools.partial(self._to_event, *args, **kwargs)
        self._send(call, kwargs if self._is_django_signal else {})


def _buffer_result(to_event: Callable[[], Any], keywords: Mapping[str, Any]) -> None:
    """Call `to_event`, and buffer the `(app_id, event)` that it returns, if any."""
    if (result := to_event()) is None:
        return
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InvalidEvent(
            "The function given to connect must return (app_id, event) or None. "
            "For a tenant's endpoints, use the Django app's publish_on."
        )
    buffer_event(*result, using=keywords.get("using"))


def _is_internal_sender(sender: object) -> bool:
    """Return whether a signal's sender is one of this package's Celery tasks or Django models.

    Signals from such senders are normally ignored, to prevent an endless loop of events. Return
    False for the model `WebhookEndpoint`, so that an application can send events about endpoints.
    """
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
    """Call `to_event` whenever `signal` is sent, and buffer the event that it returns.

    `to_event` takes the arguments of a receiver of that signal, and returns `(app_id, event)` or
    `None`. If `to_event` is left out, `connect` works as a decorator. The result has a
    `disconnect()` method. Connecting the same function twice changes nothing.
    """
    return subscribe(_buffer_result, signal, to_event, sender)


def subscribe(send: Send, signal: Any, to_event: ToEvent | None, sender: object) -> Any:
    """Connect `to_event` to a signal, with `send` as the function that stores its events.

    Return the `Subscription`, or a decorator if `to_event` is `None`.
    """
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
