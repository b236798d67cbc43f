from celery_webhook_batch import flush_app, operations


def deliver(rounds=1):
    for _ in range(rounds):
        for status in operations.statuses():
            flush_app(status.app_id)


def data(site, path=None):
    return [event["data"] for event in site.receiver.events(path)]


def filled_in(form, **changes):
    """What a browser would post for a form."""
    values = {field.name: field.value() for field in form}
    return {**{name: value for name, value in values.items() if value is not None}, **changes}
