"""What `watch` adds to reading and saving a model. Run with python -m benchmarks.watching.

Each ORM has three equal models on PostgreSQL: one that is not watched, one with a hand-written
handler that publishes on every save, and one that is watched. They take turns, so that a change in
the machine's speed affects all three alike. The tenant has one endpoint, and no worker runs.
"""

import itertools
import time
from functools import partial
from statistics import median

from django.conf import settings

from harness.databases import as_url

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row

KINDS = ("plain", "handler", "watched")
ROWS, TURNS, BULK_ROWS = 1000, 300, 100_000
numbers = itertools.count(1)


def report(name, action, subjects):
    """Print the median time of `action` for each of the three subjects, and its ratio."""
    times = [[] for _ in subjects]
    for _ in range(TURNS):
        for subject, samples in zip(subjects, times, strict=True):
            start = time.perf_counter()
            action(subject)
            samples.append(time.perf_counter() - start)
    medians = [median(samples) for samples in times]
    row(name, *(f"{seconds * 1000:.2f} ms ({seconds / medians[0]:.2f}×)" for seconds in medians))


def report_bulk(name, plain, tracked):
    """Print the time of one bulk update without events, and of one inside `track`."""
    times = []
    for update in (plain, tracked):
        start = time.perf_counter()
        update()
        times.append(time.perf_counter() - start)
    row(name, f"{times[0]:.2f} s (1.00×)", "", f"{times[1]:.2f} s ({times[1] / times[0]:.2f}×)")


def measure_django():
    from django.db import connection, models, transaction
    from django.db.models.signals import post_save

    from celery_webhook_batch.contrib.django import publish, watch

    def make_model(kind):
        fields = {
            "account": models.TextField(default="acme"),
            "count": models.IntegerField(default=0),
            "note": models.TextField(default=""),
        }
        model = type(kind, (models.Model,), {"__module__": "benchmarks.handwritten", **fields})
        with connection.schema_editor() as editor:
            editor.create_model(model)
        model.objects.bulk_create((model() for _ in range(BULK_ROWS)), batch_size=5000)
        return model

    def handler(instance, **_):
        data = {"id": instance.pk, "count": instance.count}
        publish("handler.updated", data, tenant=instance.account, ordering_key=instance.pk)

    def save(field, order):
        setattr(order, field, next(numbers))
        with transaction.atomic():
            order.save()

    def update(model):
        model.objects.update(count=models.F("count") + 1)

    def tracked_update():
        with orders.track(watched.objects.all()):
            update(watched)

    plain, handled, watched = classes = [make_model(kind) for kind in KINDS]
    post_save.connect(handler, sender=handled)
    orders = watch(watched, "order", tenant="account", fields=["count"])
    instances = [model.objects.first() for model in classes]
    report(f"Django: read {ROWS:,} rows", lambda model: list(model.objects.all()[:ROWS]), classes)
    report("Django: save, no watched field changed", partial(save, "note"), instances)
    report("Django: save, a watched field changed", partial(save, "count"), instances)
    report_bulk(f"Django: update {BULK_ROWS:,} rows", partial(update, plain), tracked_update)


def measure_sqlalchemy(url):
    import sqlalchemy as sa
    from sqlalchemy import orm

    from celery_webhook_batch.contrib.sqlalchemy import publish, watch

    class Base(orm.DeclarativeBase):
        pass

    def make_model(kind):
        columns = {
            "id": sa.Column(sa.Integer, primary_key=True),
            "account": sa.Column(sa.Text, default="acme"),
            "count": sa.Column(sa.Integer, default=0),
            "note": sa.Column(sa.Text, default=""),
        }
        return type(kind, (Base,), {"__tablename__": kind, **columns})

    def read(model):
        with sessions() as session:
            session.scalars(sa.select(model).limit(ROWS)).all()

    def save(field, to_value, order):
        session = orm.object_session(order)
        setattr(order, field, to_value(next(numbers)))
        if isinstance(order, handled):
            data = {"id": order.id, "count": order.count}
            publish(session, "handler.updated", data, tenant=order.account, ordering_key=order.id)
        session.commit()

    def update(model, session):
        session.execute(sa.update(model).values(count=model.count + 1))

    def plain_update():
        with sessions.begin() as session:
            update(plain, session)

    def tracked_update():
        with sessions.begin() as session, orders.track(session, sa.true()):
            update(watched, session)

    plain, handled, watched = classes = [make_model(kind) for kind in KINDS]
    Base.metadata.create_all(engine := sa.create_engine(url))
    sessions = orm.sessionmaker(engine, expire_on_commit=False)
    with sessions.begin() as session:
        for model in classes:
            session.execute(sa.insert(model), [{"id": key} for key in range(BULK_ROWS)])
    orders = watch(watched, "order", tenant="account", fields=["count"])
    open_sessions = [sessions() for _ in classes]
    instances = [own.get(model, 1) for own, model in zip(open_sessions, classes, strict=True)]
    report(f"SQLAlchemy: read {ROWS:,} rows", read, classes)
    report("SQLAlchemy: save, no watched field changed", partial(save, "note", str), instances)
    report("SQLAlchemy: save, a watched field changed", partial(save, "count", int), instances)
    report_bulk(f"SQLAlchemy: update {BULK_ROWS:,} rows", plain_update, tracked_update)


def main():
    row("", "Not watched", "Hand-written handler", "`watch`")
    print("|---|---:|---:|---:|")
    with django_on_postgres():
        with hub_site() as site:
            add_endpoints(["acme"], f"{site.receiver.url}/0/a")
            measure_django()
        with hub_site() as site:
            add_endpoints(["acme"], f"{site.receiver.url}/0/a")
            site.conf["imports"].remove("benchmarks.handwritten.tasks")
            site.configure(database=as_url(settings.DATABASES["default"]))
            process = site.python(
                "from benchmarks.watching import measure_sqlalchemy\n"
                "measure_sqlalchemy(app.conf.webhook_batch_database)"
            )
            process.check(timeout=600)
            print(process.output(), end="")


if __name__ == "__main__":
    main()
