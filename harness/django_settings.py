"""The least that loads the Django app, for mypy and for `django-admin makemigrations`."""

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "celery_webhook_batch.contrib.django",
]
