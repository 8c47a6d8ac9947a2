"""Emptying the WAL, as a deletion does, beside a daemon that is at work."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from treadle.store.migrate import shrink

# Whoever runs a checkpoint locks this byte of the WAL's index. It is let go when input ends.
CHECKPOINTER = """
import fcntl, sys
with open(sys.argv[1], "r+b") as index:
    fcntl.lockf(index, fcntl.LOCK_EX, 1, 121)
    print("locked", flush=True)
    sys.stdin.read()
"""


def test_shrinking_waits_for_another_processs_checkpoint(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1")
        argv, pipe = [sys.executable, "-c", CHECKPOINTER, tmp_path / "db-shm"], subprocess.PIPE
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe) as other:
            other.stdout.readline()
            monkeypatch.setattr(time, "sleep", lambda seconds: other.communicate())
            assert shrink(connection)
        assert (tmp_path / "db-wal").stat().st_size == 0
