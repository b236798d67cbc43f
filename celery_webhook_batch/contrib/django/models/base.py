"""The base class and manager that all the webhook models share."""

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from django.db import models, router

if TYPE_CHECKING:
    from typing_extensions import Self

M = TypeVar("M", bound=models.Model)


class PrimaryQuerySet(models.QuerySet[M]):
    """A queryset that reads from the database that it writes to, unless `using` names another.

    A replica may lack a new endpoint, a corrected URL, or the changes of the open transaction.
    """

    _db: str | None
    _hints: dict[str, Any]

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model, **self._hints)


class PrimaryManager(models.Manager[M]):
    """A manager whose querysets read from the primary database, not from a replica."""

    _hints: dict[str, Any]
    queryset_class: type[PrimaryQuerySet[Any]] = PrimaryQuerySet

    def get_queryset(self) -> models.QuerySet[M]:
        return self.queryset_class(self.model, using=self._db, hints=self._hints)


class BaseModel(models.Model):
    objects: ClassVar[PrimaryManager["Self"]] = PrimaryManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
