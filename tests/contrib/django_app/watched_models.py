"""Models for the tests of `watch`. They belong to no installed app, so no migration knows them."""

import uuid
from contextlib import contextmanager

import django
from django.apps.registry import Apps
from django.db import connections, models

registry = Apps(["tests.contrib.django_app"])


class Base(models.Model):
    class Meta:
        abstract = True
        apps = registry
        app_label = "django_app"


class Shop(Base):
    account = models.CharField(max_length=20)


class Coupon(Base):
    pass


class Visible(models.Manager):
    def get_queryset(self):
        return super().get_queryset().exclude(status="hidden")


class Order(Base):
    account_id = models.CharField(max_length=20, null=True, default="acme")
    shop = models.ForeignKey(Shop, models.CASCADE, null=True)
    coupon = models.ForeignKey(Coupon, models.SET_NULL, null=True)
    status = models.CharField(max_length=20, default="new", choices=[("new", "New")])
    total = models.DecimalField(max_digits=10, decimal_places=2, default=1)
    count = models.IntegerField(default=0)
    details = models.JSONField(default=dict)
    note = models.TextField(default="")
    tags = models.ManyToManyField(Coupon, related_name="tagged")

    objects = Visible()


class OpenOrder(Order):
    class Meta(Base.Meta):
        proxy = True


class GiftOrder(Order):
    message = models.TextField(default="")

    class Meta(Base.Meta):
        pass


class Wrapped:
    def __init__(self, text):
        self.text = text

    def __iter__(self):
        return iter(self.text.split())


class WordsField(models.TextField):
    def from_db_value(self, value, *_):
        return value and Wrapped(value)

    def get_prep_value(self, value):
        return value.text if isinstance(value, Wrapped) else value


class Sample(Base):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    shop = models.ForeignKey(Shop, models.CASCADE, null=True)
    flag = models.BooleanField(null=True)
    ratio = models.FloatField(null=True)
    tiny = models.DecimalField(max_digits=12, decimal_places=10, null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    clock = models.TimeField(null=True)
    length = models.DurationField(null=True)
    file = models.FileField(null=True)
    blob = models.BinaryField(null=True)
    address = models.GenericIPAddressField(null=True)
    words = WordsField(null=True)


MODELS = [Shop, Coupon, Order, GiftOrder, Sample]

if django.VERSION >= (5, 2):

    class Stock(Base):
        pk = models.CompositePrimaryKey("store", "sku")
        store = models.IntegerField()
        sku = models.CharField(max_length=20)
        count = models.IntegerField(db_default=5)
        double = models.GeneratedField(
            expression=models.F("count") * 2, output_field=models.IntegerField(), db_persist=True
        )

    MODELS.append(Stock)


@contextmanager
def tables():
    for database in connections.all():
        with database.schema_editor() as editor:
            for model in MODELS:
                editor.create_model(model)
    yield
    for database in connections.all():
        with database.schema_editor() as editor:
            for model in reversed(MODELS):
                editor.delete_model(model)
