"""Wires the parts together for one Celery app. Kept empty, so that its light modules stay light."""
