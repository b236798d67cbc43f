"""Makes the request for a batch, in the batch's format. It needs no Redis, and sends nothing."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from ..base import entries
from ..base.concealing import conceals_variables
from ..base.encoding import ANY_DEPTH, SEPARATOR, encode_event
from ..base.text import name_and_line
from ..buffer import Batch
from ..config import secrets
from ..config.catalogue import PING
from ..config.endpoint import Endpoint, clean_headers
from ..config.settings import Settings
from ..errors import ConfigurationError, InvalidEvent
from ..formats import Format, Recipient, RequestToSign, chat
from ..http import OutgoingRequest, RequestStyle, Sender
from .routes import Route


class Unrenderable(ConfigurationError):
    """A format could make no request of a batch. That is never the endpoint's fault."""

    #: How many events at the batch's start it did render.
    rendered = 0


class Composer:
    def __init__(self, app_id: str, route: Route, endpoint: Endpoint, sender: Sender) -> None:
        self._app_id, self._route, self.endpoint, self._sender = app_id, route, endpoint, sender

    @cached_property
    def recipient(self) -> Recipient:
        endpoint, stored = self.endpoint, self._route.stored
        own = (stored.tenant, stored.description) if stored else ()
        return Recipient(self._app_id, endpoint.url, endpoint.metadata, *own)

    def format_of(self, batch: Batch) -> Format:
        try:
            return self._route.settings.format_named(batch.format)
        except ConfigurationError as error:
            raise Unrenderable(str(error)) from None

    def must_render(self, batch: Batch) -> bool:
        """One that was cut before its format got a `render` may have been sent without."""
        return batch.renders and batch.rendered is None and bool(self.format_of(batch).render)

    def batch_of(self, events: Sequence[bytes]) -> Batch:
        """One that Redis does not have, as the endpoint would get it now."""
        limits, now_ms = self._route.limits, int(time.time() * 1000)
        return Batch(
            *(self._app_id, "", f"msg_{os.urandom(16).hex()}", now_ms),
            form="envelope" if limits.envelope else "bare",
            size=len(events),
            joined=SEPARATOR.join(events),
            attempt=1,
            maybe_accepted=False,
            format=limits.format,
            renders=limits.renders,
        )

    def rendered_events(self, batch: Batch, *, is_test: bool = False) -> Iterator[bytes]:
        """For a format that has `render`. Each is made when it is asked for."""
        for count, event in enumerate(entries.without_headings(batch.joined).split(SEPARATOR)):
            try:
                yield self._rendered(batch, event, is_test)
            except Unrenderable as error:
                error.rendered = count
                raise

    def compose(self, batch: Batch, *, is_test: bool = False) -> OutgoingRequest:
        """All at once, in the caller's thread. Raises `ConfigurationError`."""
        if self.must_render(batch):
            events = list(self.rendered_events(batch, is_test=is_test))
            batch = batch._replace(rendered=join(batch, events))
        return self.sign(batch)

    @conceals_variables
    def sign(self, batch: Batch, traceparent: str | None = None) -> OutgoingRequest:
        """For a batch that has its body. A `signer` that fails raises `ConfigurationError`."""
        its, endpoint, body = self.format_of(batch), self.endpoint, batch.body
        sign = None
        if callable(signer := endpoint.signer):
            sign = partial(_signed, "the signer", lambda at: signer(batch.webhook_id, at, body))
        elif its.sign and not signer:
            subject = f"the sign of the format {batch.format!r}"
            sign = partial(_signed, subject, partial(self._by_format, its.sign, batch))
        style = RequestStyle(its.method, its.media_type(is_batch=batch.form != "bare"), sign)
        if rules := chat.rules_of(its, endpoint.location.target):
            style = style._replace(rules=rules)
        try:
            return self._sender.prepare(
                self._app_id,
                endpoint,
                batch.webhook_id,
                body,
                self._route.settings,
                traceparent,
                style,
            )
        except ConfigurationError as error:
            raise (ConfigurationError if signer else Unrenderable)(str(error)) from None
        except Exception as error:  # A crash would only show as a worker that keeps being lost.
            raise Unrenderable(f"making the request raised {name_and_line(error)}") from None

    def _by_format(self, sign: Callable[[RequestToSign], Any], batch: Batch, timestamp: int) -> Any:
        event = batch.events[0] if batch.form == "bare" else None
        names = (event.get("id"), event.get("type")) if isinstance(event, dict) else ()
        given = secrets.as_given(self.endpoint.secret)
        return sign(
            RequestToSign(batch.webhook_id, timestamp, batch.body, given, self.recipient, *names)
        )

    def _rendered(self, batch: Batch, event: bytes, is_test: bool) -> bytes:
        settings, is_alone = self._route.settings, batch.form == "bare"
        body = rendered(settings, batch.format, event, self.recipient, may_be_text=is_alone)
        return (
            _marked(body, event, f"the render of the format {batch.format!r}") if is_test else body
        )


def rendered(
    settings: Settings, name: str, event: bytes | str, recipient: Recipient, *, may_be_text: bool
) -> bytes:
    """Render an event's JSON in the format of that name. Raises `Unrenderable`."""
    render: Any = settings.format_named(name).render
    subject = f"the render of the format {name!r}"
    try:
        value = render(json.loads(event), recipient)
        if value is None:
            raise InvalidEvent
        if isinstance(value, bytes) and may_be_text:
            return _as_text(value)
        return encode_event(value, 2 * settings.max_event_bytes, max_depth=ANY_DEPTH)
    except InvalidEvent:  # Its message may quote the event.
        problem = "returned None, or a value that is too large or is not JSON"
        raise Unrenderable(f"{subject} {problem}") from None
    except Exception as error:
        raise Unrenderable(f"{subject} raised {name_and_line(error)}") from error


def _marked(body: bytes, event: bytes, subject: str) -> bytes:
    """A receiver must be able to tell a test event from a real one."""
    with suppress(ValueError, TypeError):
        return encode_event(
            json.loads(body) | {"test": True}, 6 * len(body) + 20, max_depth=ANY_DEPTH
        )
    if json.loads(event).get("type") != PING:
        raise Unrenderable(f"{subject} gives no JSON object to mark as a test; send {PING}")
    return body


def join(batch: Batch, rendered_events: Sequence[bytes]) -> bytes:
    return rendered_events[0] if batch.form == "bare" else b"[%s]" % b",".join(rendered_events)


def _as_text(body: bytes) -> bytes:
    """The history keeps it in a text column."""
    if not body or "\0" in body.decode():
        raise InvalidEvent
    return body


def _signed(subject: str, sign: Callable[[int], object], timestamp: int) -> Mapping[str, str]:
    try:
        headers = sign(timestamp)
    except Exception as error:
        raise ConfigurationError(f"{subject} raised {name_and_line(error)}") from None
    try:
        return clean_headers(headers, ())
    except ValueError as error:
        raise ConfigurationError(f"the result of {subject} {error}.") from None
