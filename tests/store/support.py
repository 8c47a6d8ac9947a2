import random
import sqlite3
from contextlib import closing

from PIL import Image

from treadle.store import sessions


def sql(agent, statement, *parameters):
    with closing(sqlite3.connect(agent.home / "store.db")) as store, store:
        return store.execute(statement, parameters).fetchall()


def flip(agent, table, condition, after=b""):
    """Flips one bit of the first such row's body, in the byte that follows `after`."""
    (rowid, body), *_ = sql(agent, f"SELECT rowid, body FROM {table} WHERE {condition}")
    damaged = bytearray(body)
    damaged[body.index(after) + len(after) if after else len(body) // 2] ^= 1
    sql(agent, f"UPDATE {table} SET body = ? WHERE rowid = ?", bytes(damaged), rowid)


def of_type(name, session="s"):
    return f"session = '{session}' AND CAST(body AS TEXT) LIKE '{{\"type\":\"{name}\"%'"


def store_check(agent):
    (check,) = [each for each in agent.cli("doctor", "--json").json if each["check"] == "store"]
    return check["detail"]


def noise(path, side=100, seed=0):
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side)).save(path)
    return path.read_bytes()


def copies(tx, count):
    """Sessions like "s", each older than the one before."""
    for number in range(1, count):
        sessions.create(tx, id := f"old{number}x", "chat", "")
        tx.run(
            "UPDATE sessions SET updated = ?, (settings, cwd, status) = "
            "(SELECT settings, cwd, status FROM sessions WHERE id = 's') WHERE id = ?",
            count - number,
            id,
        )
