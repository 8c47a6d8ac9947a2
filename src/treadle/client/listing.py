"""Finds sessions by their status, their project and a search, and marks them for a listing."""

from collections.abc import Collection, Sequence
from pathlib import Path

from treadle.client import queries
from treadle.core import events as ev
from treadle.runtime.offered_tools import GAVE_UP
from treadle.runtime.runtime import Runtime
from treadle.sessions.queries import search_sessions
from treadle.store import questions, sessions
from treadle.store.database import Tx
from treadle.store.events import select_latest
from treadle.store.sessions import SessionRow
from treadle.work.marks import RECENT_EVENTS

_ROOTS = f"WHERE parent IS NULL AND kind != '{sessions.CONSULT}'"


async def filtered(
    runtime: Runtime, statuses: Collection[str], project: str, search: str, limit: int, skip: int
) -> list[tuple[SessionRow, str]]:
    """Lists root sessions, each with the excerpt that matched. An empty filter lets all pass.

    Those whose id or project the search names come first, and then the most recently active.
    """
    if search.strip():
        said = [(hit.row, hit.excerpt) for hit in await search_sessions(runtime, search)]
        named = await runtime.db.read(_named, search)
        ids = {row.id for row in named}
        found = [(row, "") for row in named] + [each for each in said if each[0].id not in ids]
    elif statuses:
        found = [(row, "") for row in await runtime.db.read(_with_status, statuses)]
    else:
        rows = await queries.roots(runtime, limit, skip=skip, cwd=project or None)
        return [(row, "") for row in rows]
    return [
        (row, excerpt)
        for row, excerpt in found
        if (not statuses or row.status in statuses) and project in ("", row.settings.project)
    ][skip : skip + limit]


def _with_status(tx: Tx, statuses: Collection[str]) -> list[SessionRow]:
    # Whether a run is running, queued or interrupted also depends on who holds it.
    stored = [*statuses, "running", "queued"]
    among = ", ".join("?" * len(stored))
    return sessions.select(tx, f"{_ROOTS} AND status IN ({among}) ORDER BY updated DESC", *stored)


def _named(tx: Tx, search: str) -> list[SessionRow]:
    """Finds the sessions whose id begins so, and then those whose project's name holds that."""
    text = sessions.folded(search)
    by_id, by_project = [], []
    for id, project in tx.all(f"SELECT id, cwd FROM sessions {_ROOTS} ORDER BY updated DESC"):
        if id.casefold().startswith(text.removeprefix("treadle/")):
            by_id.append(id)
        elif text.strip("~/") in sessions.folded(project if "/" in text else Path(project).name):
            by_project.append(id)
    rows = {row.id: row for row in sessions.roots(tx)} if by_id or by_project else {}
    return [rows[id] for id in (*by_id, *by_project)]


async def projects(runtime: Runtime) -> list[str]:
    """Lists the projects that have sessions, the most recently active first."""
    query = f"SELECT cwd FROM sessions {_ROOTS} GROUP BY cwd ORDER BY max(updated) DESC"
    return [project for (project,) in await runtime.db.read(lambda tx: tx.all(query))]


async def answered(runtime: Runtime) -> list[SessionRow]:
    """Lists the parked runs that have all their answers, and nobody to carry them on."""

    def read(tx: Tx) -> list[SessionRow]:
        rows = _with_status(tx, ("waiting", "limit"))
        parked = (row for row in rows if row.status in ("waiting", "limit"))
        left = (row for row in parked if not (row.held or row.detached))
        return [row for row in left if not questions.open_under(tx, row.id)]

    return await runtime.db.read(read)


async def gave_up(runtime: Runtime, rows: Sequence[SessionRow]) -> set[str]:
    """Returns the ids of those whose latest run failed because the model gave up."""
    failed = [row.id for row in rows if row.status == "failed"]
    recent = await runtime.db.read(
        select_latest, failed, ("run_started",), (GAVE_UP.name,), RECENT_EVENTS
    )
    return {id for id, records in recent.items() if isinstance(records[-1].event, ev.Noted)}
