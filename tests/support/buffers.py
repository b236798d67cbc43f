"""A `BatchBuffer` that also offers the parts under it."""

from celery_webhook_batch import BatchBuffer
from celery_webhook_batch.buffer import Claims, Inspection, Schedule, ScriptRunner
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.connection import url_link


class OpenBuffer(BatchBuffer):
    def __init__(self, url, **settings):
        self.store = ScriptRunner(url_link(url), load_settings(settings))
        super().__init__(self.store)
        self.claims, self.schedule = Claims(self.store), Schedule(self.store)
        self.inspection = Inspection(self.store)
