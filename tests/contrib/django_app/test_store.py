"""The hub's suites, run through Django."""

from tests.support.suites import add_suites

add_suites("tests.hub", globals())
