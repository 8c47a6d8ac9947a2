"""What front ends read of sessions in order to choose one and to draw it.

`SessionRow` and `Asked` are frozen values, which front ends take from here and not from the store.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.content import Usage
from treadle.core.errors import UsageError
from treadle.core.events import Message, Record, RunStarted
from treadle.core.mail import Say
from treadle.core.next_action import PAUSED
from treadle.core.state import State
from treadle.runtime.runtime import Runtime
from treadle.sessions.steer import KEY_PREFIX, outcome_now
from treadle.sessions.validation import working_directory
from treadle.store import jobs, log, mailbox, questions, sessions, spend
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.questions import Asked as Asked
from treadle.store.sessions import SessionRow as SessionRow
from treadle.store.sessions import within as within
from treadle.teams import MANAGER

MAX_LISTED = 1_000_000


class SessionStatus(NamedTuple):
    """How a session stands at one moment, with its descendants."""

    row: SessionRow
    questions: list[Asked]
    # The user's texts that the model has not had yet, by key.
    queued: dict[str, Say]
    # Only those that are open.
    jobs: list[jobs.JobRow]
    spent: Usage


async def find(runtime: Runtime, name: str) -> SessionRow:
    """Finds the session with this id or name, or else the only one whose id begins so."""
    return await runtime.db.read(sessions.find, name)


async def find_exact(runtime: Runtime, name: str) -> SessionRow | None:
    """Finds the session with this whole id or name, which may be still to come."""
    return await runtime.db.read(sessions.by_id_or_name, name)


async def get(runtime: Runtime, id: str) -> SessionRow | None:
    return await runtime.db.read(sessions.get, id)


async def roots(
    runtime: Runtime, limit: int = MAX_LISTED, *, skip: int = 0, cwd: str | None = None
) -> list[SessionRow]:
    """Lists the sessions that have no parent, the most recently active first."""
    return await runtime.db.read(sessions.roots, cwd, limit, skip)


async def latest(
    runtime: Runtime, directory: str, *, prefer_unfinished: bool = False, reviews: bool = True
) -> str:
    """Finds the session that the user last worked in here, whatever has run by itself since.

    For a resume, an unfinished run that nobody holds comes first, whoever began it.
    """
    cwd = working_directory(directory)

    def choose(tx: Tx) -> list[SessionRow]:
        rows = sessions.roots(tx, str(cwd))
        rows = [row for row in rows if reviews or row.kind != sessions.REVIEW]
        used = {row.id: _last_used(tx, row) for row in rows}
        rows.sort(key=lambda row: used[row.id], reverse=True)
        if not prefer_unfinished:
            return [row for row in rows if used[row.id]]
        return [row for row in rows if (not row.finished or row.resumable) and not row.held] or rows

    if rows := await runtime.db.read(choose):
        return rows[0].id
    raise UsageError(
        f"there is no session in {cwd} that you started",
        "`treadle sessions` lists those of every directory, and those of loops.",
    )


def choose_clone(runtime: Runtime, directory: str) -> None:
    """Has this runtime read and merge the fleet's work in the clone around that directory."""
    from treadle.work.fleet.repositories import ChosenDirectory

    runtime.shared(ChosenDirectory).path = working_directory(directory)


def _last_used(tx: Tx, row: SessionRow) -> float:
    """Gives the time when the user's latest run in the session last worked, or 0."""
    if (
        row.kind in (sessions.INIT_TRIAL, sessions.EVAL)
        or sessions.MANAGED.get(row.settings) is not None
    ):
        return 0
    if MANAGER.get(row.settings):
        # The ending of each of its tasks wakes it.
        messages = select_events(tx, row.id, ["message"], [])
        said = (r for r in messages if isinstance(r.event, Message) and r.event.source == "user")
        return max((record.at for record in said), default=0)
    if not spend.loop_of(row.settings.budget):
        return row.updated
    # A loop may fire in a conversation of the user's.
    end = row.seq
    for record in select_events(tx, row.id, ["run_started"], [])[::-1] if row.run > 1 else ():
        if isinstance(record.event, RunStarted) and not spend.loop_of(record.event.settings.budget):
            return log.time_of(tx, row.id, end)
        end = (record.seq or 1) - 1
    return 0


async def is_evaluation(runtime: Runtime, session: str) -> bool:
    return (await find(runtime, session)).kind == sessions.EVAL


async def merging(runtime: Runtime) -> set[str]:
    """Finds the sessions of which a merge is being tried, or was when it was cut off."""
    from treadle.work import trial_id

    trials = await runtime.db.read(sessions.select, "WHERE kind = ?", sessions.MERGE_TRIAL)
    ids = {row.id for row in trials if not row.finished}
    rows = await runtime.db.read(sessions.select, "") if ids else []
    return {row.id for row in rows if trial_id(row.id) in ids}


async def busy(runtime: Runtime) -> list[SessionRow]:
    """Lists the root sessions that have a run, a job, a merge or an idle kernel to stop."""
    from treadle.kernel.process import idle_kernel

    with_jobs = {sessions.root_of(job.session) for job in await runtime.db.read(jobs.all_open)}
    with_jobs |= await merging(runtime)
    return [
        row
        for row in await roots(runtime)
        if not row.finished or row.id in with_jobs or await idle_kernel(runtime, row)
    ]


async def family(runtime: Runtime, root: str) -> list[tuple[int, SessionRow]]:
    """Lists the forks that share an origin with `root`, and its own sub-agents, with depths."""
    from treadle.sessions.fork import lineage

    forks = lineage(await roots(runtime))
    at = next(n for n, (_, row) in enumerate(forks) if row.id == root)
    tops = [n for n, (depth, _) in enumerate(forks) if depth == 0]
    first = max(n for n in tops if n <= at)
    end = min((n for n in tops if n > at), default=len(forks))
    below = await runtime.db.read(sessions.tree, root)
    below.sort(key=lambda row: row.id.split(sessions.CHILD_MARK))
    own = [(forks[at][0] + row.depth, row) for row in below]
    return [*forks[first:at], *own, *forks[at + 1 : end]]


async def status(runtime: Runtime, name: str) -> SessionStatus:
    """Reads how the session stands, all in one transaction."""

    def read(tx: Tx) -> SessionStatus:
        row = sessions.find(tx, name)
        id = row.id
        queued = {
            item.key.removeprefix(KEY_PREFIX): item.body
            for item in mailbox.pending(tx, id)
            if isinstance(item.body, Say) and item.body.source == "user"
        }
        going = [job for job in jobs.under(tx, id) if job.outcome is None]
        if row.finished:
            going = [job for job in going if not outcome_now(runtime, job)]
        asked = questions.open_under(tx, id)
        return SessionStatus(row, asked, queued, going, spend.total_under(tx, id))

    return await runtime.db.read(read)


async def open_questions(runtime: Runtime, id: str) -> list[Asked]:
    """Lists the questions of a session and its descendants, oldest first."""
    return await runtime.db.read(questions.open_under, id)


async def all_jobs(runtime: Runtime, id: str) -> list[jobs.JobRow]:
    """Lists the jobs of a session and its descendants, with the keys that reach their keepers."""
    rows = await runtime.db.read(jobs.under, id)
    return [replace(row, outcome=outcome_now(runtime, row)) for row in rows]


async def records(runtime: Runtime, id: str, after: int, limit: int | None = None) -> list[Record]:
    """Reads one page of a session's own events."""
    return await runtime.db.read(log.read_to_show, id, after, limit)


async def records_until(runtime: Runtime, id: str, last: int) -> list[Record]:
    """Reads the page that ends at `last`, beginning where no result lacks its call."""
    return await runtime.db.read(log.page_ending_at, id, last)


async def state_at(runtime: Runtime, id: str, seq: int) -> State:
    """Reads how a session stood after one of its events."""
    return await runtime.db.read(log.load, id, seq)


async def selected(
    runtime: Runtime, id: str, types: Sequence[str], topics: Sequence[str]
) -> list[Record]:
    """Reads a session's events of these types and its notes of these topics."""
    return await runtime.db.read(select_events, id, types, topics)


async def costs(runtime: Runtime, rows: Iterable[SessionRow]) -> dict[str, float | None]:
    """Sums what each root has spent. None is an unknown price, and a free session is absent."""
    return await runtime.db.read(spend.costs, [row.id for row in rows])


async def marks(runtime: Runtime, rows: Sequence[SessionRow]) -> dict[str, str]:
    """Gives a listing words such as "verified", "merged" or "fork, undone", where any apply."""
    from treadle.work.marks import read_marks

    return await runtime.db.read(read_marks, rows)


async def paused(runtime: Runtime) -> set[str]:
    """Names the tasks whose status is `limit` only because the user has paused them."""
    asked = await runtime.db.read(questions.all_open)
    return {each.session for each in asked if each.question.limit == PAUSED}


async def root_titles(runtime: Runtime, ids: Iterable[str]) -> dict[str, str]:
    """Gives each session that still exists the title of its root."""
    return await runtime.db.read(
        lambda tx: {id: row.title for id in ids if (row := sessions.get(tx, sessions.root_of(id)))}
    )
