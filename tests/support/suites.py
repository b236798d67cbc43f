"""Gathers a package of shared suites into the test module that runs them."""

import pkgutil
from importlib import import_module

import pytest
from _pytest.fixtures import getfixturemarker


def add_suites(package, namespace):
    """Add the tests and fixtures of every module in `package` to a test module's `globals()`.

    Call this last in the module. It raises if a name is taken, since pytest would see only one of
    the two definitions.
    """
    owners = dict.fromkeys(namespace, namespace["__name__"])
    for module in _modules_of(package):
        for name, value in _tests_and_fixtures(module):
            if namespace.setdefault(name, value) is not value:
                raise ValueError(
                    f"{owners[name]} and {module.__name__} both define {name}. Rename one of them."
                )
            owners.setdefault(name, module.__name__)


def _modules_of(package):
    found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    return [import_module(module.name) for module in found]


def explain_failures(package, path):
    """Have pytest rewrite the suites' assertions. A package calls this before any is imported."""
    found = pkgutil.iter_modules(path, f"{package}.")
    pytest.register_assert_rewrite(*(module.name for module in found))


def _tests_and_fixtures(module):
    for name, value in vars(module).items():
        fixture = getfixturemarker(value)
        if name == "pytestmark" or (fixture and fixture.autouse):
            raise ValueError(
                f"{module.__name__}.{name} would apply to every suite. Move it into a class."
            )
        if fixture or name.startswith(("test", "Test")):
            yield name, value
