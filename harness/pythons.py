"""Prints interpreters for tox's matrix: from PATH or pyenv, else installed by micromamba or uv."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .processes import ROOT


def runs(python: object) -> bool:
    """A pyenv shim is on PATH even when its version is not active."""
    return subprocess.run([str(python), "-V"], capture_output=True).returncode == 0


def find(version: str) -> object:
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    own = ROOT / f".venv-python{version}"
    known = [*pyenv.glob(f"versions/{version}.*/bin/python"), *own.glob("bin/python")]
    for python in filter(None, [shutil.which(f"python{version}"), *known]):
        if runs(python):
            return python
    print(f"Python {version} is not installed. Installing it.", file=sys.stderr)
    if shutil.which("micromamba"):
        command = [
            "micromamba",
            "create",
            "-y",
            "-p",
            own,
            "-c",
            "conda-forge",
            f"python={version}",
        ]
    else:
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "uv"], check=True, stdout=sys.stderr
        )
        command = [sys.executable, "-m", "uv", "venv", "--python", version, own]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return own / "bin/python"


if __name__ == "__main__":
    print(*map(find, sys.argv[1:]))
