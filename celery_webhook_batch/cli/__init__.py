"""The `celery webhooks` and `celery fast-delete` commands.

Celery imports these modules for every one of its commands, so they put off heavy imports until a
command runs.
"""
