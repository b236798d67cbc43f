"""Checks that `add_suites` leaves out no shared test, and lets none hide another of its name."""

import pytest

from tests.support.suites import add_suites

TEST, CLASS = "def test_it(): ...", "class TestIt: ..."
FIXTURE = "import pytest\n@pytest.fixture\ndef thing(): ..."


@pytest.fixture
def gather(tmp_path, monkeypatch):
    """Return a function that writes a package of suites, and returns the names gathered from it."""

    def write_and_gather(*sources, **own_names):
        (package := tmp_path / tmp_path.name).mkdir()
        for number, source in enumerate(sources):
            (package / f"number{number}_suite.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        namespace = {"__name__": "test_store", **own_names}
        add_suites(package.name, namespace)
        return namespace.keys() - {"__name__"}

    return write_and_gather


def test_every_module_gives_its_tests_and_fixtures(gather):
    shared = "from .number2_suite import thing\ndef helper(): ..."
    assert gather(TEST, CLASS, FIXTURE, shared) == {"test_it", "TestIt", "thing"}


@pytest.mark.parametrize("source", [TEST, CLASS, FIXTURE], ids=["test", "class", "fixture"])
def test_two_suites_cannot_use_one_name(gather, source):
    with pytest.raises(ValueError, match="number0_suite and .*number1_suite both define"):
        gather(source, source)


def test_a_suite_cannot_use_a_name_of_the_module_that_runs_it(gather):
    with pytest.raises(ValueError, match="test_store and .* both define test_it"):
        gather(TEST, test_it=lambda: None)


@pytest.mark.parametrize(
    "source",
    ["pytestmark = []", FIXTURE.replace("fixture", "fixture(autouse=True)")],
    ids=["mark", "autouse"],
)
def test_a_suite_cannot_change_the_others(gather, source):
    with pytest.raises(ValueError, match="would apply to every suite"):
        gather(source)
