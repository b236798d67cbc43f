"""Wraps `save_base` of watched models, so that a save and its events share one transaction.

Django's `pre_save` and `post_save` signals cannot do this, because they are sent outside the
transaction of the save.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import wraps
from typing import Any, NamedTuple

from django.db import router


class Save(NamedTuple):
    """One call of `save_base`."""

    instance: Any
    alias: str
    update_fields: frozenset[str] | None
    force_insert: bool


#: Returns a context manager to run a save in. Its value says whether the save must be an insert.
Observer = Callable[[Save], AbstractContextManager[bool]]

_observers: dict[type, list[Observer]] = {}


def observe(model: type, observer: Observer) -> Callable[[], None]:
    """Run each save of the model and its subclasses in `observer`. Return a function to stop."""
    if model not in _observers:
        _observers[model] = []
        _wrap_save_base(model)
    _observers[model].append(observer)
    return lambda: _observers[model].remove(observer)


def _wrap_save_base(model: Any) -> None:
    own_method = vars(model).get("save_base")

    @wraps(model.save_base)
    def save_base(
        self: Any,
        raw: bool = False,
        force_insert: Any = False,
        force_update: bool = False,
        using: str | None = None,
        update_fields: Any = None,
        **options: Any,
    ) -> Any:
        method = own_method.__get__(self) if own_method else super(model, self).save_base
        using = using or router.db_for_write(type(self), instance=self)
        with ExitStack() as stack:
            if not raw:
                names = None if update_fields is None else frozenset(update_fields)
                save = Save(self, using, names, bool(force_insert))
                for observer in tuple(_observers[model]):
                    if stack.enter_context(observer(save)) and not (force_update or names):
                        force_insert = force_insert or True
            return method(
                raw=raw,
                force_insert=force_insert,
                force_update=force_update,
                using=using,
                update_fields=update_fields,
                **options,
            )

    model.save_base = save_base
