"""MariaDB on loopback, with the worst defaults that servers really have; and a plain client.

HEADWATER_TEST_MYSQLD names a `mysqld` of MySQL's, with its clients beside it, to run the same
tests on that.
"""

import os
import re
import subprocess
from pathlib import Path

import pymysql

from app.demo.local.child import Child
from app.demo.local.ports import LOOPBACK, free_port
from models.config.mysql_url import parse_mysql_url
from tests.edge.certificates import self_signed
from tests.support.needs import needs

LARGEST_PACKET = 2**20
_AWKWARD = [
    "--sql-mode=NO_BACKSLASH_ESCAPES",
    "--character-set-server=latin1",
    "--default-time-zone=+05:30",
    "--default-storage-engine=MyISAM",
    "--wait-timeout=1",
    f"--max-allowed-packet={LARGEST_PACKET}",
]
_RESERVED = re.compile(r"\b(out|key)\b")


class Mysql:
    def __init__(self, folder):
        self.folder, self.port, self.child = folder, free_port(), None
        self.tls = self_signed(folder)
        self._options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=32M"]
        self._options += ["--user=root"] * (os.geteuid() == 0)
        if program := os.environ.get("HEADWATER_TEST_MYSQLD"):
            self._options[2:3] = ["--mysqlx=OFF", "--sql-require-primary-key=OFF"]
            install = [program, *self._options, "--initialize-insecure"]
        else:
            install = [needs("mariadb-install-db"), *self._options, "--skip-test-db"]
            install += ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
        self._program = program or needs("mariadbd")
        subprocess.run(install, check=True, capture_output=True)

    def url(self, database="mysql"):
        return f"mysql://root@{LOOPBACK}:{self.port}/{database}?ssl-mode=disabled"

    def tool(self, name):
        """The server's own `mysql` or `mysqldump`."""
        return needs(name) if "mariadb" in self._program else Path(self._program).with_name(name)

    def start(self, sync=False, awkward=True):
        command = [self._program, *self._options, *_AWKWARD * awkward, "--socket=s"]
        command += [f"--bind-address={LOOPBACK}", f"--port={self.port}"]
        command += [f"--ssl-cert={self.tls['cert']}", f"--ssl-key={self.tls['key']}"]
        command += [f"--innodb-flush-log-at-trx-commit={int(sync)}"]
        self.child = Child("MariaDB", command, self.folder / "log")
        self.child.wait_until(lambda: f"port: {self.port}" in self.child.output())
        return self

    def stop(self):
        if self.child:
            self.child.kill()


class MysqlClient:
    """Used like psycopg's connection. It quotes the reserved words `out` and `key`."""

    def __init__(self, url, autocommit=True):
        at = parse_mysql_url(url)
        self._connection = pymysql.connect(
            host=at.host,
            port=at.port,
            user=at.user,
            database=at.database,
            autocommit=autocommit,
            ssl_disabled=True,
            sql_mode="ANSI_QUOTES",
            init_command="SET wait_timeout = 3600, default_storage_engine = InnoDB",
        )
        self.commit, self.close = self._connection.commit, self._connection.close

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._connection.open:
            self.close()

    def execute(self, statement):
        cursor = self._connection.cursor()
        cursor.execute(_RESERVED.sub(r"`\1`", statement))
        return cursor

    def rows(self, statement):
        return list(self.execute(statement).fetchall())
