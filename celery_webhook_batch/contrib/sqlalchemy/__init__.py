"""Events that are part of a SQLAlchemy session's transaction."""

from .buffering import abuffer_event, abuffer_events, buffer_event, buffer_events

__all__ = ["abuffer_event", "abuffer_events", "buffer_event", "buffer_events"]
