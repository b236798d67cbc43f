"""The names of our tasks, and the options of a recovery message."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..config.settings import Settings

FLUSH_TASK = "celery_webhook_batch.flush_app"
RECOVER_TASK = "celery_webhook_batch.recover"


def sweep_options(settings: "Settings") -> dict[str, object]:
    # Long enough to outlast a deep queue, which is when recovery is needed.
    expires = int(max(600, 3 * settings.recovery_interval))
    return {"expires": expires, **({"queue": settings.queue} if settings.queue else {})}
