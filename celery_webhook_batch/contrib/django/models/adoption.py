"""Internal models that concern the deployment as a whole."""

from django.db import models

from .base import BaseModel


class Adoption(BaseModel):
    """A single row with which workers detect that a database is a copy, such as one in staging.

    `hub/adoption.py` explains how.
    """

    token = models.CharField(max_length=32)
    identity = models.TextField()

    class Meta:
        default_permissions = ()


class Console(Adoption):
    """A proxy model that exists only to give the staff console a URL and an entry in the admin."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = "console"
