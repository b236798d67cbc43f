"""Runs flushes: claims the events that wait in Redis, sends them, and handles each response.

Nothing in this package uses Celery. `runtime/` connects it to a Celery app.
"""
