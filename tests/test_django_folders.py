"""Makes a plain `pytest` run the `django_*` folders too.

Django can be set up only once in a process, so pytest does not collect those folders, and each gets
a child pytest here. `make test` and tox run the folders themselves, and so ignore this file.
"""

import sys
from pathlib import Path

import pytest

from harness.processes import ROOT, Process

FOLDERS = sorted(
    str(conftest.parent.relative_to(ROOT))
    for conftest in Path(__file__).parent.glob("**/django_*/conftest.py")
)


@pytest.mark.timeout(0)  # Each of the child's tests has a timeout of its own.
@pytest.mark.parametrize("folder", FOLDERS)
def test_the_folder_passes_in_a_process_of_its_own(folder, pytestconfig, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-m", pytestconfig.option.markexpr, folder]
    with Process(command, tmp_path / "log", cwd=ROOT) as child:
        status = child.popen.wait()
    if status:
        pytest.fail(f"pytest {folder} failed:\n{child.output()}", pytrace=False)
