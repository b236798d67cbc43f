"""Builds the notes that tell customers that an event may be replaced or expire while it waits."""

from ..base.language import number, tr, tr_count
from ..config.catalogue import EventType


def stale_notes(event_type: EventType) -> list[str]:
    """Return translated notes that explain why some events of this type may never be sent.

    There is one note if the type has `keep_latest`, and one if it has `expires_after`.
    """
    notes = []
    if event_type.keep_latest:
        notes.append(
            tr(
                "While an event of this type waits for your endpoint, a later one about the same "
                "object can replace it, so you may not get every event."
            )
        )
    if event_type.expires_after is not None:
        notes.append(
            tr(
                "An event of this type expires {duration} after it is published, and is no longer "
                "sent then.",
                duration=_duration(event_type.expires_after),
            )
        )
    return notes


def _duration(seconds: float) -> str:
    """Spell a duration exactly, in the largest unit that divides it."""
    if not seconds % 86_400:
        return tr_count("{count} day", "{count} days", int(seconds // 86_400))
    if not seconds % 3600:
        return tr_count("{count} hour", "{count} hours", int(seconds // 3600))
    if not seconds % 60:
        return tr_count("{count} minute", "{count} minutes", int(seconds // 60))
    if not seconds % 1:
        return tr_count("{count} second", "{count} seconds", int(seconds))
    return tr("{fraction} seconds", fraction=number(seconds))
