"""Sets up Django without installing the package's Django app. Run this folder on its own."""

import tempfile
from contextlib import ExitStack

import django
import pytest
from django.conf import settings
from django.core.management import call_command

from harness.databases import for_tests

stack = ExitStack()
folder = stack.enter_context(tempfile.TemporaryDirectory())
entries = {
    alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/{alias}"}
    for alias in ("default", "other")
}
entries["default"] = for_tests(stack) or entries["default"]
settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    DATABASES=entries,
    USE_TZ=True,
)
django.setup()


@pytest.fixture(scope="session", autouse=True)
def databases():
    for alias in settings.DATABASES:
        call_command("migrate", database=alias, verbosity=0)
    yield
    stack.close()
