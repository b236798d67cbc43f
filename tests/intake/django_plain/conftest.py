"""Django with only settings, and without the installed app. These need a process of their own."""

import tempfile

import django
import pytest
from django.conf import settings
from django.core.management import call_command

folder = tempfile.TemporaryDirectory()
settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    DATABASES={
        alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder.name}/{alias}"}
        for alias in ("default", "other")
    },
    USE_TZ=True,
)
django.setup()


@pytest.fixture(scope="session", autouse=True)
def databases():
    for alias in settings.DATABASES:
        call_command("migrate", database=alias, verbosity=0)
    yield
    folder.cleanup()
