"""Internal models that concern the deployment as a whole."""

from django.db import models

from .base import BaseModel


class Adoption(BaseModel):
    """The one row that tells this database from its copies, as `hub/adoption.py` explains."""

    token = models.CharField(max_length=32)
    identity = models.TextField()

    class Meta:
        default_permissions = ()


class Console(Adoption):
    """Gives the staff console an address and an entry in Django's admin. No page reads its rows."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = "console"
