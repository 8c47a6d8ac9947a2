"""Compares a run's attempts, and chooses another in the winner's place."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from treadle.attempts import Attempt, Attempts, AttemptState, ChosenBy, runs_attempts
from treadle.attempts.operations import adopt_attempt, standing_run
from treadle.attempts.removal import every_attempt
from treadle.core.content import Usage, Value
from treadle.core.errors import NotFound, SessionBusy, Settled, TreadleError, UsageError
from treadle.core.events import Noted
from treadle.core.text import dollars, duration, one_line
from treadle.runtime.runtime import Runtime
from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import SessionRow
from treadle.work import SIZE, ChangeSize
from treadle.work.attempts import outcome_line, read_attempts
from treadle.work.state import Work, describe_work
from treadle.workspace.git import Git, GitError
from treadle.worktrees.feature import worktree_for

HEADS = ("Attempt", "Model", "Result", "Cost", "Time", "Change", "Session")
EDITS_STAY = "They leave its files, and `treadle undo` brings them back."


class AttemptInfo(Value, frozen=True):
    number: int
    session: str
    model: str
    state: AttemptState
    # How it failed, or why it was stopped.
    reason: str
    # The last words of one that passed.
    answer: str
    # Its children's requests count too.
    usage: Usage
    seconds: float
    # None while it runs.
    size: ChangeSize | None
    # None once it has been removed.
    branch: str | None
    chosen: bool

    @property
    def cost(self) -> str:
        return dollars(self.usage.shown_cost)

    @property
    def took(self) -> str:
        seconds = self.seconds
        return duration(seconds) + (f" {int(seconds % 60)}s" if 60 <= seconds < 3600 else "")

    def cells(self) -> list[str]:
        marks = [self.state, "chosen" * self.chosen, "removed" * (not self.branch)]
        figures = [self.cost, self.took, str(self.size or "")]
        return [
            str(self.number),
            self.model,
            ", ".join(filter(None, marks)),
            *figures,
            self.session,
        ]


class AttemptList(Value, frozen=True):
    """The attempts of a session's latest run that had any."""

    session: str
    attempts: list[AttemptInfo]
    winner: int | None
    chosen_by: ChosenBy
    # The judge's reasons, or why no judge chose.
    why: str
    # Which won and how, as one line.
    text: str
    # Why no other can be chosen now. It is empty if one can.
    obstacle: str
    # The session's branch has changes that no attempt made.
    edited: bool
    # How the session's own work stands. Choosing takes its `version` as `expect`.
    work: Work

    def remarks(self) -> list[str]:
        """The lines that follow the table."""
        reasons = {each.number: each.reason.partition("\n")[0] for each in self.attempts}
        lines = [f"attempt {n}: {one_line(why, 300)}" for n, why in reasons.items() if why]
        return list(filter(None, [*lines, self.text, self.why, self.obstacle]))


class Edited(Settled):
    """Choosing would take changes that no attempt made out of the session's files."""


async def find_attempts(runtime: Runtime, work: Work) -> AttemptList | None:
    """Describes the attempts of the session whose work that is, if it has any."""

    def read(tx: Tx) -> tuple[Attempts, list[AttemptInfo], TreadleError | None] | None:
        if not (results := read_attempts(tx, work.session)):
            return None
        listed = [_info(tx, runtime.home, results, each) for each in results.attempts]
        return results, listed, _obstacle(tx, results, listed, work)

    if not (found := await runtime.db.read(read)):
        return None
    results, listed, obstacle = found
    return AttemptList(
        session=work.session,
        attempts=listed,
        winner=results.winner,
        chosen_by=results.chosen_by,
        why=results.why,
        text=outcome_line(results),
        obstacle=obstacle.message if obstacle else "",
        edited=not obstacle and await asyncio.to_thread(_is_edited, runtime.home, results, work),
        work=work,
    )


async def attempts_of(runtime: Runtime, session: str) -> AttemptList | None:
    """As `find_attempts`. It asks git about the work only if there are any."""
    if not await runtime.db.read(read_attempts, session):
        return None
    return await find_attempts(runtime, await describe_work(runtime, session))


async def describe_attempts(runtime: Runtime, session: str) -> AttemptList:
    """An attempt's own id stands for its session."""
    row = await _session_of(runtime, session)
    if found := await attempts_of(runtime, row.id):
        return found
    hint = "Start a run with --attempts N, and --until or --goal."
    if row.kind == sessions.TEAM:
        hint = f"Those of a step are its worker's: `treadle attempts {row.id}~worker.STEP`."
    elif runs_attempts(row.settings) and not row.finished:
        hint = "They begin once its worktree is set up, and the checks have been tried."
    elif await runtime.db.read(every_attempt, row.id):
        hint = f"They were undone. `treadle undo {row.id} --redo` restores them, until a new run."
    raise NotFound(f"session {row.id} has no attempts", hint)


async def choose_attempt(
    runtime: Runtime, session: str, number: int, *, yes: bool = False, expect: str | None = None
) -> AttemptList:
    """Makes that attempt the session's branch and conversation, unless it is so already."""
    row = await _session_of(runtime, session)
    found = await describe_attempts(runtime, row.id)
    if not 1 <= number <= len(found.attempts):
        hint = f"Its attempts are 1 to {len(found.attempts)}."
        raise UsageError(f"session {row.id} has no attempt {number}", hint)
    if found.winner == number and row.finished:
        return found
    found.work.require(expect)

    def refuse(tx: Tx) -> None:
        results = read_attempts(tx, row.id)
        if obstacle := results and _obstacle(tx, results, found.attempts, found.work):
            raise obstacle

    await runtime.db.read(refuse)
    if found.edited and not yes:
        raise Edited(
            f"the branch {found.work.branch} has changes that no attempt made",
            f"Nothing was done. Give --yes to choose all the same. {EDITS_STAY}",
        )
    result = await adopt_attempt(runtime, row.id, number, seen=row.seq)
    if result.status != "completed":
        said = result.text or "; ".join(each.text for each in result.questions)
        hint = f"`treadle resume {row.id}` carries it on."
        raise TreadleError(f"choosing attempt {number} did not complete: {said}", hint)
    return await describe_attempts(runtime, row.id)


def what_follows(chosen: AttemptList) -> str:
    """Says how the work stands after a choice."""
    stands = chosen.work.stands.removesuffix(".")
    said = f"Attempt {chosen.winner} is the work of {chosen.session}, which {stands}."
    if url := chosen.work.pull_request:
        said += f" The pull request {url} changes only with `treadle pr {chosen.session}`."
    return said


async def _session_of(runtime: Runtime, session: str) -> SessionRow:
    row = await runtime.db.read(sessions.find, session)
    if row.kind == sessions.ATTEMPT and row.parent:
        return await runtime.db.read(sessions.find, row.parent)
    return row


def _info(tx: Tx, home: Path, results: Attempts, attempt: Attempt) -> AttemptInfo:
    # An imported log has the record, and may lack the attempts themselves.
    row, worktree = sessions.get(tx, attempt.session), worktree_for(home, attempt.session)
    notes = (each.event for each in select_events(tx, attempt.session, (), [SIZE.name]))
    sizes = [SIZE.decode(note.value) for note in notes if isinstance(note, Noted)]
    sizes += [ChangeSize(*attempt.size)] if attempt.size else []
    # A fleet's worker has the branch, and no other machine can tell when that removes it.
    has_branch = worktree.ready or bool(row and sessions.find(tx, row.root).fleet)
    ended = attempt.ended or (row.updated if row and not row.held else time.time())
    return AttemptInfo(
        number=attempt.number,
        session=attempt.session,
        model=attempt.model,
        state=attempt.state,
        reason=attempt.reason,
        answer=row.text if row and attempt.state == "passed" else "",
        usage=spend.total_under(tx, attempt.session),
        seconds=round(max(0.0, ended - row.created), 1) if row else 0.0,
        size=sizes[-1] if sizes and attempt.state != "running" else None,
        branch=worktree.branch if has_branch else None,
        chosen=attempt.number == results.winner,
    )


def _obstacle(
    tx: Tx, results: Attempts, listed: list[AttemptInfo], work: Work
) -> TreadleError | None:
    row = sessions.find(tx, work.session)
    if row.parent or row.fleet:
        whose = "a team's step" if row.parent else "a session on the fleet"
        return UsageError(f"the choice is final for {whose}")
    if not row.finished:
        hint = f"Let it finish, or use `treadle resume {row.id}` or `treadle stop {row.id}`."
        return SessionBusy(f"the run has not ended ({row.status}), so none can be chosen yet", hint)
    if not any(each.branch for each in listed):
        return Settled("`treadle gc` has removed the attempts' branches, so the choice is final")
    if work.state == "merged":
        hint = "Nothing was done. To choose again, first reset that branch to before the merge."
        return Settled(f"the work is {work.text}, so the choice is final", hint)
    if standing_run(tx, row.id) != results.run:
        return Settled(
            "the session has gone on since, so another can be chosen only after an undo",
            f"Nothing was done. `treadle undo {row.id}` takes back its last run.",
        )
    return None


def _is_edited(home: Path, results: Attempts, work: Work) -> bool:
    commit = results.numbered(results.winner).commit if results.winner else results.base
    with suppress(GitError, OSError):
        if work.tree and (origin := worktree_for(home, work.session).origin):
            return Git(origin).tree_id(commit) != work.tree
    return False
