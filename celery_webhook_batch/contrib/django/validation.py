"""Takes times as Django's forms do, and gives the hub's refusals as Django's own."""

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
    try:
        yield
    except InvalidEndpoint as error:
        if list(error.problems) == [""]:
            raise ValidationError(error.problems[""]) from None
        problems = {name or NON_FIELD_ERRORS: text for name, text in error.problems.items()}
        raise ValidationError(problems) from None


def refuse_far_years(moment: datetime) -> None:
    """Near the years 1 and 9999, a change of time zone overflows."""
    if not 1000 <= moment.year <= 9000:
        raise ValidationError("The year must be from 1000 to 9000.")


def clean_period(since: object, until: object) -> tuple[datetime, datetime]:
    """A date means its start, and a time with no zone is in the current one."""

    def clean(value: object) -> datetime:
        moment: datetime = forms.DateTimeField(validators=[refuse_far_years]).clean(value)
        return (
            moment if settings.USE_TZ or timezone.is_naive(moment) else timezone.make_naive(moment)
        )

    start, end = clean(since), timezone.now() if until is None else clean(until)
    if start > end:
        raise ValidationError("The start of the period must not be after its end.")
    return start, end
