"""Database servers of our own, on free loopback ports."""

import getpass
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .processes import Process, free_port
from .system import require


class Database(dict):
    """An entry for Django's DATABASES. For PostgreSQL and MariaDB it also has these functions:

    `output()` returns the server's log. `crash()` ends the server abruptly, and starts it again.
    `back_up()` does so too, and returns a function that puts the files back as they were then.
    """

    def controls(
        self, server: Process, ready: str, end: Callable[[], None], user: str | None = None
    ) -> "Database":
        """Add the functions for a server that prints `ready` once it serves, and return self."""

        def crash(meanwhile="true"):
            end()
            Process(["sh", "-c", meanwhile], server.log.with_name("copy.log"), user=user).check()
            server.start()
            server.wait_for_output(ready, timeout=180)

        def back_up():
            crash("cp -a data backup")
            return lambda: crash("rm -r data && mv backup data")

        server.wait_for_output(ready)
        self.crash, self.back_up, self.output = crash, back_up, server.output
        return self


@contextmanager
def postgres(*options: str) -> Iterator[Database]:
    programs, port = Path(require("postgresql")).resolve().parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="webhook-postgres-") as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)
        create = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        Process(create, folder / "initdb.log", {"LC_ALL": "C"}, user=user).check()
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with Process([*serve, *options], folder / "log", {"LC_ALL": "C"}, user=user) as server:

            def end():
                # Its children have process groups of their own, so it must end them itself.
                server.popen.send_signal(signal.SIGQUIT)
                server.popen.wait(60)

            try:
                database = _entry("postgresql", "postgres", "test", port)
                yield database.controls(server, "ready to accept connections", end, user)
            finally:
                end()


@contextmanager
def mariadb(*further_options: str) -> Iterator[Database]:
    """It has no time-zone tables. Django must be given PyMySQL as its MySQLdb."""
    program, port = require("mariadb"), free_port()
    with tempfile.TemporaryDirectory(prefix="webhook-mariadb-") as name:
        folder = Path(name)
        options = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
        # A server that starts deletes the temporary tables in its tmpdir, even another server's.
        options += [f"--tmpdir={folder}"]
        create = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        Process(create, folder / "install.log").check()
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder / 'socket'}"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0"]
        (folder / "init.sql").write_text("CREATE DATABASE IF NOT EXISTS shop CHARSET utf8mb4;\n")
        serve = [program, *options, f"--init-file={folder}/init.sql", *further_options]
        with Process(serve, folder / "log") as server:
            database = Database(
                _entry("mysql", "shop", "root", port), OPTIONS={"charset": "utf8mb4"}
            )
            yield database.controls(server, "ready for connections", server.kill)


@contextmanager
def mysql() -> Iterator[Database]:
    """MySQL 8, which few systems package. The variable MYSQLD names its program."""
    program, port = os.environ["MYSQLD"], free_port()
    with tempfile.TemporaryDirectory(prefix="webhook-mysql-") as name:
        folder = Path(name)
        options = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
        options += ["--innodb-use-native-aio=0", "--skip-log-bin", "--performance-schema=0"]
        Process([program, *options, "--initialize-insecure"], folder / "install.log").check(600)
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder / 'socket'}"]
        options += ["--mysqlx=0", "--innodb-flush-log-at-trx-commit=0", "--sql-mode=TRADITIONAL"]
        (folder / "init.sql").write_text("CREATE DATABASE shop CHARACTER SET utf8mb4;\n")
        with Process(
            [program, *options, f"--init-file={folder}/init.sql"], folder / "log"
        ) as server:
            server.wait_for_output("ready for connections", timeout=600)
            yield Database(_entry("mysql", "shop", "root", port), OPTIONS={"charset": "utf8mb4"})


def _entry(engine: str, name: str, user: str, port: int) -> Database:
    engine = f"django.db.backends.{engine}"
    return Database(ENGINE=engine, NAME=name, USER=user, HOST="127.0.0.1", PORT=port)


_SERVERS = {"postgres": postgres, "mariadb": mariadb, "mysql": mysql}


def for_tests(stack: ExitStack) -> Database | None:
    """The server that TEST_DATABASE names: postgres, mariadb or mysql."""
    name = os.environ.get("TEST_DATABASE")
    if name in ("mariadb", "mysql"):
        import pymysql

        pymysql.install_as_MySQLdb()
    return name and stack.enter_context(_SERVERS[name]())


def as_url(database: Database) -> str:
    """For SQLAlchemy."""
    driver = "postgresql+psycopg" if "postgres" in database["ENGINE"] else "mysql+pymysql"
    return "{0}://{USER}@{HOST}:{PORT}/{NAME}".format(driver, **database)
