"""Wraps the saves of watched models, so that a save and its events share one transaction.

Django's `pre_save` and `post_save` signals cannot do this, because they are sent outside the
transaction of the save. So the model's `save_base`, which includes both signals, is wrapped.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from django.db import IntegrityError, router
from django.db.models.signals import post_save, pre_save


class Save(NamedTuple):
    """The arguments with which an instance is being saved."""

    instance: Any
    alias: str
    update_fields: frozenset[str] | None
    force_insert: bool
    force_update: bool


#: Is called just before a save writes. Returns whether that write must turn out to be an insert.
BeforeWrite = Callable[[], bool]
#: Returns a context manager to run a save in.
Observer = Callable[[Save], AbstractContextManager[BeforeWrite]]

_observers: dict[type, list[Observer]] = {}


def observe(model: type, observer: Observer) -> Callable[[], None]:
    """Wrap each save of the model and its subclasses in the context manager from `observer`.

    Return a function that removes the observer.
    """
    if model not in _observers:
        _observers[model] = []
        _wrap_save_base(model)
    _observers[model].append(observer)
    return lambda: _observers[model].remove(observer)


def _wrap_save_base(model: Any) -> None:
    own_method = vars(model).get("save_base")
    running = ContextVar[Save | None]("running_save", default=None)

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
        names = None if update_fields is None else frozenset(update_fields)
        save = Save(self, using, names, bool(force_insert), force_update)
        with ExitStack() as stack:
            if observers := () if raw else tuple(_observers[model]):
                functions = [stack.enter_context(observer(save)) for observer in observers]
                stack.enter_context(_calling_before_write(save, functions, running))
            return method(
                raw=raw,
                force_insert=force_insert,
                force_update=force_update,
                using=using,
                update_fields=update_fields,
                **options,
            )

    model.save_base = save_base


@contextmanager
def _calling_before_write(
    save: Save, functions: Sequence[BeforeWrite], running: ContextVar[Save | None]
) -> Iterator[None]:
    """Call `functions` just before the save in the `with` block writes to the database.

    They must run after the application's `pre_save` receivers, which may change the primary key or
    take locks. So they are called from a `pre_save` receiver that is connected for this one save,
    and therefore comes last. `running` holds the model's innermost save in progress, since a
    receiver can start another save.
    """
    sender, must_insert = type(save.instance), list[bool]()

    def before_write(instance: object, **_: object) -> None:
        if running.get() is save and instance is save.instance:
            must_insert.extend(function() for function in functions)

    def after_write(instance: object, created: bool, **_: object) -> None:
        is_this_save = running.get() is save and instance is save.instance
        if is_this_save and any(must_insert) and not created:
            raise IntegrityError(
                f"Another transaction has just inserted a {sender.__name__} with this primary key."
            )

    with ExitStack() as stack:
        stack.callback(running.reset, running.set(save))
        for signal, receiver in ((pre_save, before_write), (post_save, after_write)):
            signal.connect(receiver, sender=sender, weak=False)
            stack.callback(signal.disconnect, receiver, sender=sender)
        yield
