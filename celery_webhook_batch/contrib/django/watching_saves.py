"""Wraps the saves of watched models, so that a save and its events share one transaction.

Django's `pre_save` and `post_save` signals cannot do this, because they are sent outside the
transaction of the save. Two methods of the application's model are wrapped instead:

- `save_base` is the whole save, including both signals.
- `_save_table` writes one table. Its first call follows all the receivers of `pre_save`, which may
  change the primary key or take locks of their own. Django has no public hook for that moment.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from django.db import router


class Save(NamedTuple):
    """The arguments with which an instance is being saved."""

    instance: Any
    alias: str
    update_fields: frozenset[str] | None
    force_insert: bool
    force_update: bool


#: Is called just before a save writes its first table. Returns whether that must be an insert.
BeforeWrite = Callable[[], bool]
#: Returns a context manager to run a save in.
Observer = Callable[[Save], AbstractContextManager[BeforeWrite]]

_observers: dict[type, list[Observer]] = {}


def observe(model: type, observer: Observer) -> Callable[[], None]:
    """Run each save of the model and its subclasses in `observer`. Return a function to stop."""
    if model not in _observers:
        _observers[model] = []
        _wrap_methods(model)
    _observers[model].append(observer)
    return lambda: _observers[model].remove(observer)


def _wrap_methods(model: Any) -> None:
    own_methods = dict(vars(model))
    #: The instance of the innermost running save, and the functions that it has yet to call.
    running = ContextVar[tuple[object, list[BeforeWrite]]]("running_save")

    def unwrapped(instance: Any, name: str) -> Any:
        if name in own_methods:
            return own_methods[name].__get__(instance)
        return getattr(super(model, instance), name)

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
        using = using or router.db_for_write(type(self), instance=self)
        names = None if update_fields is None else frozenset(update_fields)
        save = Save(self, using, names, bool(force_insert), force_update)
        with ExitStack() as stack:
            observers = () if raw else tuple(_observers[model])
            uncalled = [stack.enter_context(observer(save)) for observer in observers]
            stack.callback(running.reset, running.set((self, uncalled)))
            return unwrapped(self, "save_base")(
                raw=raw,
                force_insert=force_insert,
                force_update=force_update,
                using=using,
                update_fields=update_fields,
                **options,
            )

    @wraps(model._save_table)
    def save_table(
        self: Any,
        raw: bool = False,
        cls: Any = None,
        force_insert: Any = False,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        instance, uncalled = running.get((None, []))
        while uncalled and instance is self:
            force_insert = uncalled.pop(0)() or force_insert
        return unwrapped(self, "_save_table")(raw, cls, force_insert, *arguments, **options)

    model.save_base, model._save_table = save_base, save_table
