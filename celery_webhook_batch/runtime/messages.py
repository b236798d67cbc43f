"""The names of this package's Celery tasks, and the message options of the recovery sweep."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..config.settings import Settings

FLUSH_TASK = "celery_webhook_batch.flush_app"
RECOVER_TASK = "celery_webhook_batch.recover"


def sweep_options(settings: "Settings") -> dict[str, object]:
    """Return the Celery options (expiry and queue) for a message that runs the `recover` task."""
    # Long enough to outlast a deep queue, which is when the sweep is needed.
    expires = int(max(600, 3 * settings.recovery_interval))
    return {"expires": expires, **({"queue": settings.queue} if settings.queue else {})}
