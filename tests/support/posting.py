import base64

from celery_webhook_batch import Endpoint
from celery_webhook_batch.config.settings import Settings

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, fixed").decode()
BODY = '{"text":"é😀"}'.encode()


def post(sender, url, secret=SECRET, *, body=BODY, timeout=20, app_id="acme", **options):
    endpoint = Endpoint(url, secret, timeout=timeout, **options)
    return sender.send(
        sender.prepare(app_id, endpoint, "msg_1", body, Settings().overridden_by(endpoint))
    )
