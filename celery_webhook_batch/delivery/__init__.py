"""Sends what waits in the buffer. It knows nothing of Celery."""
