from django.db import models


class Endpoint(models.Model):
    tenant = models.CharField(max_length=255, db_index=True)
    url = models.TextField()


class Event(models.Model):
    tenant = models.CharField(max_length=255, db_index=True)
    data = models.JSONField()


class Delivery(models.Model):
    event = models.ForeignKey(Event, models.CASCADE)
    endpoint = models.ForeignKey(Endpoint, models.CASCADE)
    delivered = models.BooleanField(default=False)


class Attempt(models.Model):
    delivery = models.ForeignKey(Delivery, models.CASCADE)
    status = models.IntegerField()
