"""Finds and removes queued tasks in Celery's Redis broker."""
