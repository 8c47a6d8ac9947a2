"""The store as a whole: backing it up, repairing a session in it, and moving it to PostgreSQL."""

from collections.abc import Mapping
from pathlib import Path

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.runtime.runtime import Runtime
from treadle.sessions.lease import repair_tree
from treadle.settings.home import home_path
from treadle.store import backup, sessions
from treadle.store.database import URL_VARIABLE, needing_postgres
from treadle.store.sqlite import FILE_NAME, Sqlite


class Backup(Value, frozen=True):
    file: str
    sessions: int
    bytes: int


class RepairedFault(Value, frozen=True):
    session: str
    fault: str


class Repair(Value, frozen=True):
    session: str
    repaired: list[RepairedFault]


class Copy(Value, frozen=True):
    rows: int
    tables: int


def database_url(env: Mapping[str, str]) -> str:
    """Gives the address of the store in PostgreSQL, which is empty for the home's own."""
    return env.get(URL_VARIABLE, "").strip()


def back_up(env: Mapping[str, str], file: Path, *, overwrite: bool) -> Backup:
    """Writes the whole store to one SQLite file, while runs go on."""
    count = backup.back_up(home_path(env), database_url(env), file, overwrite=overwrite)
    return Backup(str(file.absolute()), count, file.stat().st_size)


async def repair_session(runtime: Runtime, session: str) -> Repair:
    """Makes a damaged session and its children usable again."""
    id = (await runtime.db.read(sessions.find, session)).id
    faults = await runtime.db.write(repair_tree, id)
    return Repair(id, [RepairedFault(each, fault) for each in faults for fault in faults[each]])


def copy_to_postgres(env: Mapping[str, str]) -> Copy:
    """Copies the home's store into the empty database that the environment names."""
    if not (url := database_url(env)):
        raise UsageError(f"{URL_VARIABLE} is not set", "Set it to the database to copy into.")
    with needing_postgres():
        from treadle.store.postgres_copy import copy_store
    counts = copy_store(home_path(env), url)
    return Copy(sum(counts.values()), len(counts))


async def local_sessions(env: Mapping[str, str]) -> list[sessions.SessionRow]:
    """Lists the root sessions with no runtime. It neither makes a home nor waits for a server."""
    home = home_path(env)
    if database_url(env) or not (home / FILE_NAME).exists():
        return []
    store = Sqlite(home)
    try:
        return await store.read(sessions.roots)
    finally:
        await store.close()
