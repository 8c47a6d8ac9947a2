"""A runner's standing connection: it shows that the runner lives, and carries news of commits.

Every time here is the server's, so the machines' clocks need not agree.
"""

import threading
import time
from contextlib import suppress

import psycopg

from treadle.store.database import WATCH_SECONDS
from treadle.store.holders import Holders
from treadle.store.postgres_schema import Connection, PostgresServer

BEAT_SECONDS = 1
# How long after its last beat a runner counts as alive, without its connection and with it.
KILLED_SECONDS = 3
FROZEN_SECONDS = 10
# How long runners have to come back, from when the first one reaches a restarted server.
RETURN_SECONDS = 10
RETRY_SECONDS = 0.25
# A process may die between a commit and its notice, so everyone looks this often regardless.
POLL_SECONDS = 5

# A restart changes the start time, and recovery from a crash empties `boots`.
ALIVE = f"""
SELECT 1 FROM runners WHERE id = ? AND (
    seen > now() - interval '{KILLED_SECONDS} s'
    OR seen > now() - interval '{FROZEN_SECONDS} s' AND pid IN (SELECT pid FROM pg_stat_activity)
    OR NOT EXISTS (
        SELECT 1 FROM boots WHERE started = pg_postmaster_start_time()
        AND (reached < seen OR reached < now() - interval '{RETURN_SECONDS} s')))
"""
_ARRIVE = """
INSERT INTO boots VALUES (pg_postmaster_start_time(), now()) ON CONFLICT DO NOTHING;
LISTEN treadle
"""
_BEAT = """
INSERT INTO runners VALUES (%s, pg_backend_pid(), now())
ON CONFLICT (id) DO UPDATE SET pid = excluded.pid, seen = excluded.seen
"""
_FORGET = """
DELETE FROM runners WHERE seen < now() - interval '30 days';
DELETE FROM receipts WHERE at < now() - interval '30 days'
"""


class Presence:
    def __init__(self, server: PostgresServer, connection: Connection, holders: Holders) -> None:
        self.id = holders.mine
        # Set when this process has committed, and when another may have.
        self.committed = threading.Event()
        self.heard = threading.Event()
        self._server = server
        self._connection = connection
        self._leaving = threading.Event()
        connection.execute(_FORGET)
        # A death on this machine is certain, so nobody has to wait for its beats to stop.
        connection.execute("DELETE FROM runners WHERE id = ANY(%s)", [holders.cleared])
        self._register()
        self._thread = threading.Thread(
            target=self._keep_connected, name="treadle-presence", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._leaving.set()
        self._thread.join()
        # If the server is away, the runner lapses as a killed one does.
        with suppress(psycopg.Error), self._connection as connection:
            connection.execute("DELETE FROM runners WHERE id = %s", [self.id])
            connection.execute("DELETE FROM receipts WHERE runner = %s", [self.id])
            self._notify_others()

    def _register(self) -> None:
        self._connection.execute(_ARRIVE)
        self._connection.execute(_BEAT, [self.id])

    def _keep_connected(self) -> None:
        while not self._leaving.is_set():
            try:
                if self._connection.closed:
                    self._connection = self._server.connect()
                    self._register()
                    self.heard.set()
                self._listen_and_beat()
            except psycopg.Error:
                self._connection.close()
                self._leaving.wait(RETRY_SECONDS)

    def _listen_and_beat(self) -> None:
        beaten = looked = time.monotonic()
        while not self._leaving.is_set():
            senders = {
                notice.payload for notice in self._connection.notifies(timeout=WATCH_SECONDS)
            }
            now = time.monotonic()
            if senders - {self.id} or now > looked + POLL_SECONDS:
                looked = now
                self.heard.set()
            if now > beaten + BEAT_SECONDS:
                beaten = now
                self._connection.execute(_BEAT, [self.id])
            self._notify_others()

    def _notify_others(self) -> None:
        """Sends one notice for all commits since the last.

        It is no part of them, because transactions that notify commit one at a time.
        """
        if self.committed.is_set():
            self.committed.clear()
            self._connection.execute("SELECT pg_notify('treadle', %s)", [self.id])
