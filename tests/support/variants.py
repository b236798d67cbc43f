import pytest


def first_and_variants(first, *others):
    """For `parametrize`. `make test` runs the first, and the version matrix all."""
    each = (one if isinstance(one, tuple) else (one,) for one in others)
    return [first, *(pytest.param(*one, marks=pytest.mark.thorough) for one in each)]
