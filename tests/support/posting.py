import base64

from celery_webhook_batch import Endpoint
from celery_webhook_batch.buffer import Batch
from celery_webhook_batch.config.settings import Settings
from celery_webhook_batch.delivery.composer import Composer
from celery_webhook_batch.delivery.routes import Route

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, fixed").decode()
BODY = '{"text":"é😀"}'.encode()


def post(sender, url, secret=SECRET, *, body=BODY, timeout=20, app_id="acme", **options):
    endpoint = Endpoint(url, secret, timeout=timeout, **options)
    composer = Composer(app_id, Route(endpoint.applied_to(Settings()), endpoint), endpoint, sender)
    return sender.send(composer.sign(Batch(app_id, "", "msg_1", 0, "bare", 1, body, 1, False)))
