"""Parses times as Django's forms do, and turns invalid endpoints into `ValidationError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from django import forms
from django.conf import settings
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.utils import timezone

from ...hub.errors import InvalidEndpoint


@contextmanager
def as_validation_error() -> Iterator[None]:
    """Re-raise an `InvalidEndpoint` from the block as Django's `ValidationError`."""
    try:
        yield
    except InvalidEndpoint as error:
        if list(error.problems) == [""]:
            raise ValidationError(error.problems[""]) from None
        problems = {name or NON_FIELD_ERRORS: text for name, text in error.problems.items()}
        raise ValidationError(problems) from None


def refuse_far_years(moment: datetime) -> None:
    """Raise `ValidationError` unless the year is from 1000 to 9000.

    Near the years 1 and 9999, converting to another time zone overflows.
    """
    if not 1000 <= moment.year <= 9000:
        raise ValidationError("The year must be from 1000 to 9000.")


def clean_time(value: object) -> datetime:
    """Return a time, a date or their text as a datetime, or raise `ValidationError`.

    A date means the start of that day, and a naive time is in the current time zone.
    """
    moment: datetime = forms.DateTimeField(validators=[refuse_far_years]).clean(value)
    return moment if settings.USE_TZ or timezone.is_naive(moment) else timezone.make_naive(moment)


def clean_period(since: object, until: object) -> tuple[datetime, datetime]:
    """Return the start and end of a period as datetimes. If `until` is `None`, it ends now."""
    start, end = clean_time(since), timezone.now() if until is None else clean_time(until)
    if start > end:
        raise ValidationError("The start of the period must not be after its end.")
    return start, end
