"""Finds a system program, or installs it with the system's package manager."""

import glob
import os
import shutil
import subprocess
import sys

#: The commands that will do, and the package that has one.
PROGRAMS = {
    "chromium": (["chromium", "chromium-browser"], {"": "chromium"}),
    "curl": (["curl"], {"": "curl"}),
    "mariadb": (["mariadbd", "/usr/sbin/mariadbd"], {"brew": "mariadb", "": "mariadb-server"}),
    "npm": (["npm"], {"brew": "node", "": "nodejs npm"}),
    "pgbouncer": (["pgbouncer", "/usr/sbin/pgbouncer"], {"": "pgbouncer"}),
    "postgresql": (["/usr/lib/postgresql/*/bin/initdb", "initdb"], {"": "postgresql"}),
    "promtool": (["promtool"], {"": "prometheus"}),
    "redis": (["redis-server", "valkey-server"], {"apt-get": "redis-server", "": "redis"}),
    # Debian's wrapper on PATH would run it as the system's rabbitmq user.
    "rabbitmq": (
        ["/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server"],
        {"": "rabbitmq-server"},
    ),
}
_INSTALLERS = {
    "apt-get": ["install", "--yes", "--no-install-recommends"],
    "dnf": ["install", "--assumeyes"],
    "apk": ["add"],
    "pacman": ["--sync", "--noconfirm"],
    "brew": ["install"],
}


def _look_for(commands: list[str]) -> str | None:
    for command in commands:
        if found := shutil.which(command) or max(glob.glob(command), default=None):
            return found
    return None


def _install(packages: dict[str, str]) -> None:
    manager = next(filter(shutil.which, _INSTALLERS), None)
    if manager is None:
        sys.exit(f"Please install {packages['']}: no known package manager is here to do it.")
    sudo = [] if manager == "brew" or os.geteuid() == 0 else ["sudo"]
    command = [*sudo, manager, *_INSTALLERS[manager], *packages.get(manager, packages[""]).split()]
    print(f"{packages['']} is not installed. Running: {' '.join(command)}", flush=True)
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    if manager == "apt-get":
        subprocess.run([*sudo, manager, "update", "-qq"], check=False, env=environment)
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)


def require(name: str) -> str:
    commands, packages = PROGRAMS[name]
    if not _look_for(commands):
        _install(packages)
    return _look_for(commands) or sys.exit(f"Could not find {' or '.join(commands)}.")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        require(name)
