"""While a test captures events, nothing reaches Redis or the workers, from any thread."""

from celery_webhook_batch.testing import capture_events

from .support import deliver


def test_a_tenants_changes_in_another_thread_do_not_escape_a_capture(site, project, beside):
    def change():
        customer.update(app_id, url=f"{site.receiver.url}/new")
        customer.pause(app_id)
        customer.resume(app_id)
        customer.send_again(event_id, app_id)
        customer.delete(doomed)

    app_id, doomed = project.add_endpoint(), project.add_endpoint()
    [event_id], customer = project.publish(1), project.customer()
    deliver()
    site.redis.client.flushall()
    with capture_events():
        beside(change).result()
    assert site.redis.client.keys() == []
    customer.update(app_id, url=site.receiver.url)
    assert len(site.queued()) == 1
