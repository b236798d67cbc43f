"""Builds the HTTP request for a batch, in the batch's format. It needs no Redis or network."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from ..base import entries, published
from ..base.concealing import conceals_variables
from ..base.encoding import ANY_DEPTH, SEPARATOR, encode_event
from ..base.text import name_and_line
from ..buffer import Batch
from ..config import secrets
from ..config.catalogue import PING
from ..config.endpoint import Endpoint, clean_headers
from ..config.settings import Settings
from ..errors import ConfigurationError, InvalidEvent
from ..formats import Format, Recipient, RequestToSign, chat, cloudevents
from ..http import DestinationRequest, Request, RequestStyle, Sender
from .parcels import parcel_of
from .routes import Route

#: A published event's data always begins within this many bytes of the start of its entry.
_LONGEST_HEAD = 4096


class Unrenderable(ConfigurationError):
    """A format could not turn a batch into a request. This is never the endpoint's fault."""

    #: How many events at the start of the batch were rendered before the failure.
    rendered_count = 0


class Composer:
    """Renders and signs the requests for one endpoint."""

    def __init__(self, app_id: str, route: Route, endpoint: Endpoint, sender: Sender) -> None:
        self._app_id, self._route, self.endpoint, self._sender = app_id, route, endpoint, sender

    @cached_property
    def recipient(self) -> Recipient:
        """The description of the endpoint that a format's `render` and `sign` are given."""
        endpoint, stored = self.endpoint, self._route.stored
        stored_fields = (stored.tenant, stored.description) if stored else ()
        return Recipient(self._app_id, endpoint.url, endpoint.metadata, *stored_fields)

    def format_of(self, batch: Batch) -> Format:
        """Return the batch's format. Raises `Unrenderable` if the settings no longer define it."""
        try:
            return self._route.settings.format_named(batch.format)
        except ConfigurationError as error:
            raise Unrenderable(str(error)) from None

    def must_render(self, batch: Batch) -> bool:
        """Return whether the format's `render` has yet to be run to make the batch's body.

        A batch that was built before its format got a `render` is never rendered. It may have been
        sent already, and a repeat must have the same bytes.
        """
        return batch.renders and batch.rendered is None and bool(self.format_of(batch).render)

    def build_batch(self, events: Sequence[bytes]) -> Batch:
        """Build a batch of these events in the endpoint's current format, without using Redis."""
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
        """Render the batch's events lazily, one at a time. The format must have a `render`.

        With `is_test`, each result is marked as a test event. Raises `Unrenderable`.
        """
        for count, entry in enumerate(batch.joined.split(SEPARATOR)):
            try:
                yield self._render_entry(batch, entry, is_test)
            except Unrenderable as error:
                error.rendered_count = count
                raise

    def compose(self, batch: Batch, *, is_test: bool = False) -> Request:
        """Render the batch if its format requires that, and return the signed request.

        All of the work runs in the caller's thread. Raises `ConfigurationError`.
        """
        if self.must_render(batch):
            events = list(self.rendered_events(batch, is_test=is_test))
            batch = batch._replace(rendered=join_rendered(batch, events))
        return self.sign(batch)

    @conceals_variables
    def sign(self, batch: Batch, traceparent: str | None = None) -> Request:
        """Return the signed request for a batch that needs no further rendering.

        Raises `ConfigurationError` if the endpoint's `signer` fails, and its subclass
        `Unrenderable` if the format fails.
        """
        if destination := self.endpoint.destination:
            return DestinationRequest(destination, parcel_of(batch), self._route.settings.timeout)
        batch_format, endpoint, body = self.format_of(batch), self.endpoint, batch.body
        sign = None
        if callable(signer := endpoint.signer):
            sign = partial(
                _call_signer, "the signer", lambda at: signer(batch.webhook_id, at, body)
            )
        elif batch_format.sign and not signer:
            subject = f"the sign of the format {batch.format!r}"
            sign = partial(
                _call_signer, subject, partial(self._sign_with_format, batch_format.sign, batch)
            )
        style = RequestStyle(
            batch_format.method, batch_format.media_type(is_batch=batch.form != "bare"), sign
        )
        if rules := chat.service_rules(batch_format, endpoint.location.target):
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
        except Exception as error:
            # If this escaped, operators would only see a worker that is lost again and again.
            raise Unrenderable(f"making the request raised {name_and_line(error)}") from None

    def _sign_with_format(
        self, sign: Callable[[RequestToSign], Any], batch: Batch, timestamp: int
    ) -> Any:
        """Call a format's `sign` function for the batch, and return the headers that it makes."""
        event = batch.events[0] if batch.form == "bare" else None
        id_and_type = (event.get("id"), event.get("type")) if isinstance(event, dict) else ()
        secret_values = secrets.as_given(self.endpoint.secret)
        return sign(
            RequestToSign(
                batch.webhook_id, timestamp, batch.body, secret_values, self.recipient, *id_and_type
            )
        )

    def _render_entry(self, batch: Batch, entry: bytes, is_test: bool) -> bytes:
        """Render one entry, which is an event's JSON after any heading of metadata."""
        settings, is_alone = self._route.settings, batch.form == "bare"
        render = partial(
            render_event, settings, batch.format, recipient=self.recipient, may_be_text=is_alone
        )
        start, rest = entry[:_LONGEST_HEAD], entry[_LONGEST_HEAD:]
        event = entries.without_headings(start) + rest
        # Only an event from the event log is certain to have no other key after its data.
        may_skip_data = cloudevents.only_wraps_data(self.format_of(batch)) and entries.event_ids(
            start
        )
        head = may_skip_data and published.HEAD.match(event[:_LONGEST_HEAD].decode(errors="ignore"))
        if head:
            before_data = head[0].encode()
            body = render(before_data + b"0}").removesuffix(b"0}") + event[len(before_data) :]
        else:
            body = render(event)
        return (
            _mark_as_test(body, event, f"the render of the format {batch.format!r}")
            if is_test
            else body
        )


def render_event(
    settings: Settings, name: str, event: bytes | str, recipient: Recipient, *, may_be_text: bool
) -> bytes:
    """Return an event's JSON as the format called `name` renders it. Raises `Unrenderable`.

    If `may_be_text` is true, the format may return bytes of UTF-8 text in place of a JSON value.
    """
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


def _mark_as_test(body: bytes, event: bytes, subject: str) -> bytes:
    """Return the rendered body with `"test": true` added, to tell it apart from a real event.

    A body that is not a JSON object cannot be marked. Such a body is returned unchanged if the
    event is a ping. For any other event, `Unrenderable` is raised.
    """
    with suppress(ValueError, TypeError):
        return encode_event(
            json.loads(body) | {"test": True}, 6 * len(body) + 20, max_depth=ANY_DEPTH
        )
    if json.loads(event).get("type") != PING:
        raise Unrenderable(f"{subject} gives no JSON object to mark as a test; send {PING}")
    return body


def join_rendered(batch: Batch, rendered_events: Sequence[bytes]) -> bytes:
    """Return the request's body: a JSON array of the rendered events.

    If the batch's form is "bare", the body is the batch's only event, with no array around it.
    """
    return rendered_events[0] if batch.form == "bare" else b"[%s]" % b",".join(rendered_events)


def _as_text(body: bytes) -> bytes:
    """Return the body if it is non-empty UTF-8 with no NUL, and raise otherwise.

    The history keeps bodies in a text column, which can hold nothing else.
    """
    if not body or "\0" in body.decode():
        raise InvalidEvent
    return body


def _call_signer(subject: str, sign: Callable[[int], object], timestamp: int) -> Mapping[str, str]:
    """Call a signing function, and return its validated headers. Raises `ConfigurationError`.

    `subject` names the function in error messages.
    """
    try:
        headers = sign(timestamp)
    except Exception as error:
        raise ConfigurationError(f"{subject} raised {name_and_line(error)}") from None
    try:
        return clean_headers(headers, ())
    except ValueError as error:
        raise ConfigurationError(f"the result of {subject} {error}.") from None
