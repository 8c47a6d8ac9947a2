"""The state of a session's work, which every front end shows in the same words."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.clones import has_own_workspace, pushed_branch
from treadle.core.content import Value
from treadle.core.errors import Settled, UsageError
from treadle.core.events import Status
from treadle.core.text import path_text
from treadle.goals.terms import but_altered
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.undo import operations
from treadle.util.files import digest
from treadle.work import CheckResult, Disposal, WorkState
from treadle.work.attempts import is_removed
from treadle.work.history import History, read_history
from treadle.work.marks import read_marks
from treadle.work.strays import find_strays
from treadle.work.trees import Comparison, branch_of, find_branch, inspect_branch
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_for


class Work(Value, frozen=True):
    session: str
    state: WorkState
    # The state as one line, with its reason, such as "merged into main".
    text: str
    tree: str
    # Both are None for a session that works in the user's checkout.
    branch: str | None
    # The branch that it was merged into, or else the one that a merge would go into.
    target: str | None
    # How the latest run that stands has ended, or how it is doing.
    run_status: Status
    undone: bool
    # The latest checks' commands, which a merge runs.
    checks: list[str]
    # What they last said. That was of this tree only if the state is `verified` or `failed`.
    results: list[CheckResult]
    # New files that look like no part of the work.
    strays: list[str]
    # The files at which a merge would stop.
    conflicts: list[str]
    pull_request: str | None
    # It changes whenever the work or its target does. An action takes it as `expect`.
    version: str

    def __str__(self) -> str:
        return f"the work {self.stands}"

    @property
    def stands(self) -> str:
        """The state as it follows a subject, such as "is unchecked" or "has failed: …"."""
        return f"{'has' if self.state == 'failed' else 'is'} {self.text}"

    def sections(self) -> dict[str, Sequence[object]]:
        """Gives what to know before a merge, as lists under their headings."""
        if self.state in ("merged", "discarded"):
            return {}
        return {
            "new, and perhaps stray:": self.strays,
            "a merge would conflict in:": self.conflicts,
        }

    def require(self, expect: str | None) -> None:
        """Raises `Settled` unless this is the work that the user was shown."""
        if expect is not None and expect != self.version:
            raise Settled(
                f"the work of session {self.session} has changed since you looked",
                f"Nothing was done. Now it {self.stands}.",
            )


class WorkFacts(NamedTuple):
    """What git says of the work. The defaults are for work that it cannot find."""

    tree: str = ""
    target: str | None = None
    is_empty: bool = False
    disposal: Disposal | None = None
    strays: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    changes: Comparison | None = None
    # The last commit that the branch shares with its target. A merge brings all that came after.
    base: str = ""


def state_of(history: History, facts: WorkFacts) -> tuple[WorkState, str]:
    """Returns the state, and the line that gives it with its reason."""
    if disposal := facts.disposal:
        return disposal.state, f"merged into {disposal.into}" if disposal.into else disposal.state
    if facts.is_empty:
        return "empty", "empty, since it was undone" if history.undone else "empty"
    if verdict := history.verdict_on(facts.tree):
        if verdict.passed:
            tree = (verdict.merged_tree or facts.tree)[:12]
            return "verified", f"verified, on tree {tree}{but_altered(history.altered)}"
        return "failed", f"failed: {verdict.reason}"
    if history.run_status == "failed":
        return "failed", "failed: its run ended in a failure"
    if history.run_status == "stopped":
        return "unchecked", "unchecked, and its run was stopped"
    if history.has_passed:
        return "unchecked", "unchecked: it is not the tree that passed"
    return "unchecked", "unchecked"


def inspect_work(
    home: Path, row: SessionRow, history: History, worktree: Worktree | None
) -> WorkFacts:
    """Asks git about a session's branch or, without one, about the files where it works."""
    if is_removed(home, row):
        return WorkFacts(disposal=Disposal("discarded", ""))
    if row.kind == sessions.EVAL_RUN and row.status == "completed" and history.verdicts:
        # Its copy goes as it ends, so nothing has changed since its last verdict.
        return WorkFacts(history.verdicts[-1].tree)
    # The repository may have been moved or deleted, and what the log says still holds.
    with suppress(UsageError, OSError):
        if not worktree:
            return WorkFacts(operations.present_tree(home, row) if history.verdicts else "")
        branch = inspect_branch(row, worktree, history.disposals)
        if not (changes := branch.changes):
            return WorkFacts("", branch.target, True, branch.disposal)
        strays = tuple(find_strays(changes.git, changes.old, changes.new))
        is_empty = changes.old == changes.new
        base = changes.git.text("merge-base", "HEAD", worktree.ref, ok=(0, 1, 128))
        return WorkFacts(
            branch.tree,
            branch.target,
            is_empty,
            branch.disposal,
            strays,
            changes.conflicts,
            changes,
            base,
        )
    return WorkFacts(disposal=history.disposals[-1] if history.disposals else None)


def branch_name(tx: Tx, home: Path, row: SessionRow) -> str | None:
    """Names the session's branch, here or on the fleet's remote, without asking git."""
    if not has_own_workspace(row):
        return worktree.branch if (worktree := branch_of(home, row)) else None
    if row.kind == sessions.EVAL:
        return None
    return pushed_branch(tx, row.id) or worktree_for(home, row.id).branch


async def _as_recorded(runtime: Runtime, row: SessionRow, history: History) -> WorkFacts:
    mark = (await runtime.db.read(read_marks, [row])).get(row.id)
    if mark in ("merged", "discarded") and history.disposals:
        return WorkFacts(disposal=history.disposals[-1])
    has_verdict = mark in ("verified", "failed") and history.verdicts
    return WorkFacts(history.verdicts[-1].tree if has_verdict else "")


async def describe_work(runtime: Runtime, session: str) -> Work:
    row = await runtime.db.read(sessions.find, session)
    history = await runtime.db.read(read_history, row.id)
    try:
        worktree = await find_branch(runtime, row)
    except GitError:
        # The remote is out of reach, or no longer has the work. What the log says still holds.
        worktree, facts = None, await _as_recorded(runtime, row, history)
    else:
        facts = await asyncio.to_thread(inspect_work, runtime.home, row, history, worktree)
    if not (worktree or facts.disposal or has_own_workspace(row)):
        runs = await operations.undoable_runs(runtime, row)
        spans = (each.interval for run in runs for each in run.intervals)
        facts = facts._replace(is_empty=all(it.before.files == it.after.files for it in spans))
    history = history if row.finished else replace(history, run_status=row.status)
    state, text = state_of(history, facts)
    verdict = history.verdict_on(facts.tree) or next(reversed(history.verdicts), None)
    is_open = facts.disposal is None
    return Work(
        session=row.id,
        state=state,
        text=text,
        tree=facts.tree,
        branch=await runtime.db.read(branch_name, runtime.home, row),
        target=(facts.disposal and facts.disposal.into) or facts.target,
        run_status=history.run_status or row.status,
        undone=history.undone,
        checks=list(history.terms.until) if history.terms else [],
        results=list(verdict.results) if verdict else [],
        strays=list(facts.strays),
        conflicts=[path_text(path) for path in facts.conflicts],
        pull_request=history.pull_request.url if history.pull_request else None,
        version=digest(f"{facts.tree} {facts.target} {facts.base} {row.run} {is_open}", 16),
    )
