"""One run in the report: what it changed and cost, how its work stands, and what is next."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, cast, get_args

from msgspec.structs import replace

from treadle.attempts import Attempts
from treadle.attempts.members import described
from treadle.core.content import Value
from treadle.core.errors import TreadleError
from treadle.core.text import counted, dollars, one_line
from treadle.inbox.runs import Milestone, RunRecord
from treadle.runtime.runtime import Runtime
from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.work import ChangeSize, WorkState
from treadle.work.attempts import outcome_line
from treadle.work.marks import read_marks
from treadle.work.state import Work, branch_name, describe_work
from treadle.worktrees.feature import list_paths, worktree_of

# Git is asked about the work of this many sessions, the latest. Any other has its recorded state.
MAX_INSPECTED = 20
FRESH_SECONDS = 30.0
MAX_WAIT_SECONDS = 5.0
MAX_REASONS_CHARS = 300


class ReportEntry(Value, frozen=True):
    at: float
    # None for a firing that had no run.
    session: str | None
    title: str
    text: str = ""
    # What a completed run passed. With none, it is only the model's word.
    checks: tuple[str, ...] = ()
    # The model ended the run as failed, and `text` is its reason.
    gave_up: bool = False
    branch: str | None = None
    # None if it is not known, as when the snapshots are gone.
    size: ChangeSize | None = None
    # These three include the run's children. The cost is None if a model has no known price.
    cost_usd: float | None = 0.0
    retries: int = 0
    compactions: int = 0
    # These two are of the session as it is now, after any later run.
    state: WorkState | None = None
    next_command: str = ""
    # The session has had a later run, so its state says nothing of this one.
    superseded: bool = False
    undone: bool = False
    forked_from: str | None = None
    # What to know before a merge. They are empty unless git was asked about the work.
    conflicts: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()
    pull_request: str | None = None
    attempts: Attempts | None = None
    # It has scores in the place of checks and changes.
    is_evaluation: bool = False

    def __str__(self) -> str:
        if self.gave_up:
            return " · ".join(filter(None, [self.text, self.session, self.title]))
        passed = f"passed {'; '.join(self.checks)}" if self.checks else ""
        return " · ".join(filter(None, [self.session, self.title, passed, self.text]))

    @property
    def awaits_review(self) -> bool:
        """Whether it left work on a branch, which is still to be merged or discarded."""
        is_open = self.state in ("verified", "unchecked") and not (self.superseded or self.undone)
        return is_open and bool(self.branch)

    @property
    def marks(self) -> list[str]:
        fork = f"fork of {self.forked_from}" if self.forked_from else ""
        return list(filter(None, ["undone" * self.undone, fork]))

    @property
    def figures(self) -> list[str]:
        """Its branch, size and cost, and any retries and compactions."""
        retries = f"{self.retries:,} {'retry' if self.retries == 1 else 'retries'}"
        figures = [
            self.branch,
            self.size and str(self.size),
            dollars(self.cost_usd),
            self.retries and retries,
            self.compactions and counted(self.compactions, "compaction"),
        ]
        return [each for each in figures if isinstance(each, str)]

    @property
    def details(self) -> list[str]:
        """The lines that follow its own."""
        if self.session is None:
            return []
        since = "after a later run: " * self.superseded
        state = [since + self.state] if self.state and self.state != "empty" else []
        figures = " · ".join([*self.marks, *state, *self.figures])
        return [figures, *self.attempt_lines, *self.cautions, f"next: {self.next_command}"]

    @property
    def attempt_lines(self) -> list[str]:
        """Which attempt won or, if none did, how each one ended."""
        if not (results := self.attempts):
            return []
        if results.winner:
            won = f"{outcome_line(results)} ({results.numbered(results.winner).model})"
            return [". ".join(filter(None, [won, one_line(results.why, MAX_REASONS_CHARS)]))]
        ended = [described(each) for each in results.attempts if each.state != "running"]
        return (
            ended
            if self.text.startswith(outcome_line(results))
            else [outcome_line(results), *ended]
        )

    @property
    def cautions(self) -> list[str]:
        """The lines that say why the next command is not a merge."""
        lines = [
            self.conflicts and f"a merge would conflict in: {list_paths(self.conflicts)}",
            self.strays and f"new, and perhaps stray: {list_paths(self.strays)}",
            self.pull_request and f"pull request: {self.pull_request}",
        ]
        return [each for each in lines if isinstance(each, str)]


class Found(NamedTuple):
    """What an entry is made from."""

    row: SessionRow
    run: RunRecord | None
    at: float
    text: str
    milestone: Milestone | None = None


class Inspections:
    """Asks git about one session's work after another, and keeps the answers for a while."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: dict[tuple[str, float, int], tuple[float, Work | None]] = {}
        self._task: asyncio.Task[None] | None = None

    async def of(self, rows: Sequence[SessionRow]) -> dict[str, Work | None]:
        """Waits only for work that it has never seen, and not for long: a merge may hold a lock."""
        now, known = time.monotonic(), self._known
        keys = [(row.id, row.created, row.seq) for row in rows]
        due = [key for key in keys if key not in known or known[key][0] < now - FRESH_SECONDS]
        if due and (self._task is None or self._task.done()):
            due.sort(key=known.__contains__)
            self._task = self._runtime.spawn(self._inspect(due))
            if due[0] not in known:
                await asyncio.wait([self._task], timeout=MAX_WAIT_SECONDS)
        return {key[0]: known[key][1] for key in keys if key in known}

    async def _needs_no_remote(self, session: str) -> bool:
        """A report fetches nothing. Until a review does, the worker's record of the work stands."""
        row = await self._runtime.db.read(sessions.find, session)
        if not row.fleet:
            return True
        from treadle.work.fleet.fetching import read_versions
        from treadle.work.fleet.repositories import has_commit

        latest = (await self._runtime.db.read(read_versions, row)).latest
        return await has_commit(self._runtime, row, latest.commit or latest.snapshot)

    async def _inspect(self, keys: list[tuple[str, float, int]]) -> None:
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        for key in keys:
            work = None
            with suppress(TreadleError, OSError):
                if await self._needs_no_remote(key[0]):
                    work = await describe_work(self._runtime, key[0])
            for outdated in [each for each in self._known if each[0] == key[0]]:
                del self._known[outdated]
            self._known[key] = time.monotonic(), work
            if time.monotonic() > deadline:
                break


async def make_entries(runtime: Runtime, found: Sequence[Found]) -> list[ReportEntry]:
    rows = list({each.row.id: each.row for each in found}.values())

    def read(tx: Tx) -> tuple[dict[str, str], dict[str, float | None]]:
        return read_marks(tx, rows), spend.run_costs(tx, [it.run.budget for it in found if it.run])

    marks, costs = await runtime.db.read(read)
    branches = {row.id: await _branch(runtime, row) for row in rows}
    # Without a branch or a verdict, git has nothing to add.
    unsure = [row for row in rows if not row.held and (branches[row.id] or row.id in marks)]
    latest = sorted(unsure, key=lambda row: -row.updated)[:MAX_INSPECTED]
    inspected = await runtime.shared(Inspections).of(latest)
    changed = {it.row.id for it in found if _has_changed(it)}
    entries = []
    for row, run, at, text, milestone in found:
        work = inspected.get(row.id)
        state = work.state if work else _recorded_state(row, marks, row.id in changed)
        is_open = state not in ("merged", "discarded")
        entry = ReportEntry(
            at=at,
            session=row.id,
            title=row.title,
            text=text,
            checks=milestone.checks if milestone else (),
            gave_up=bool(milestone and milestone.gave_up),
            branch=branches[row.id],
            size=run.size if run else None,
            cost_usd=costs.get(run.budget, 0.0) if run else 0.0,
            retries=run.retries if run else 0,
            compactions=run.compactions if run else 0,
            state=state,
            next_command=next_command(row, state, branches[row.id], work),
            superseded=bool(run and run.superseded),
            undone=bool(milestone and milestone.undone),
            forked_from=row.origin,
            conflicts=tuple(work.conflicts) if work and is_open else (),
            strays=tuple(work.strays) if work and is_open else (),
            pull_request=work.pull_request if work else None,
            attempts=run.attempts if run else None,
            is_evaluation=row.kind == sessions.EVAL,
        )
        if _has_only_attempts(entry):
            entry = replace(entry, next_command=f"treadle attempts {row.id}")
        entries.append(entry)
    return entries


def _has_only_attempts(entry: ReportEntry) -> bool:
    """Whether none was chosen, so that all there is to look at is in the attempts."""
    is_over = entry.next_command == f"treadle show {entry.session}" and not entry.superseded
    return bool(is_over and entry.attempts and not entry.attempts.winner)


async def _branch(runtime: Runtime, row: SessionRow) -> str | None:
    if row.fleet:
        return await runtime.db.read(branch_name, runtime.home, row)
    worktree = row.kind != sessions.REVIEW and worktree_of(runtime.home, row)
    return worktree.branch if worktree else None


def _has_changed(found: Found) -> bool:
    stands = not (found.milestone and found.milestone.undone)
    return stands and found.run is not None and found.run.size != ChangeSize()


def _recorded_state(row: SessionRow, marks: dict[str, str], has_changed: bool) -> WorkState:
    if (mark := marks.get(row.id, "").rpartition(" ")[2]) in get_args(WorkState):
        return cast(WorkState, mark)
    if not has_changed:
        return "empty"
    return "failed" if row.status == "failed" else "unchecked"


def next_command(row: SessionRow, state: WorkState, branch: str | None, work: Work | None) -> str:
    """Returns the command that a user most likely wants for the session."""
    if not row.finished and (row.held or row.status == "queued"):
        return f"treadle show {row.id} --follow"
    if row.kind == sessions.REVIEW:
        return f"treadle review {row.id}"
    if row.kind == sessions.EVAL and row.status == "completed":
        return f"treadle eval {row.id}"
    if state in ("merged", "discarded"):
        return f"treadle show {row.id}"
    if row.status == "interrupted" and row.detached and not row.fleet:
        # That carries on all of the daemon's runs, and its loops.
        return "treadle service start"
    if not row.finished or row.resumable:
        return f"treadle resume {row.id}"
    if state in ("empty", "failed") or row.status != "completed":
        return f"treadle show {row.id}"
    is_in_the_way = work and (work.conflicts or work.strays or work.pull_request)
    return f"treadle {'merge' if branch and not is_in_the_way else 'diff'} {row.id}"
