from importlib.metadata import version

import celery_webhook_batch


def test_the_package_has_the_version_that_was_installed():
    assert celery_webhook_batch.__version__ == version("celery-webhook-batch")
