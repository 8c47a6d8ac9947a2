"""The state of a session's work, which every front end shows in the same words."""

import asyncio
from typing import Literal

from treadle.core.content import Value
from treadle.core.errors import Settled
from treadle.core.events import Status
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.util.files import digest
from treadle.work import CheckResult
from treadle.work.history import History, read_history
from treadle.work.trees import branch_of, work_tree
from treadle.workspace.git import Git

WorkState = Literal["empty", "unchecked", "failed", "verified", "merged", "discarded"]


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
    pull_request: str | None
    # It changes whenever the work, its state or its target does. An action takes it as `expect`.
    version: str

    def require(self, expect: str | None) -> None:
        """Raises `Settled` unless this is the work that the user was shown."""
        if expect is not None and expect != self.version:
            raise Settled(
                f"the work of session {self.session} has changed since you looked",
                f"Nothing was done. It is now {self.text}.",
            )


async def describe_work(runtime: Runtime, session: str) -> Work:
    row = await runtime.db.read(sessions.find, session)
    history = await runtime.db.read(read_history, row.id)
    worktree = branch_of(runtime.home, row)
    tree = await asyncio.to_thread(work_tree, worktree) if worktree else ""
    target = Git(worktree.origin).current_branch() if worktree and worktree.origin else None
    state, text = state_of(history, tree)
    return Work(
        session=row.id,
        state=state,
        text=text,
        tree=tree,
        branch=worktree.branch if worktree else None,
        target=history.disposals[-1].into if state == "merged" else target,
        run_status=history.ending.status if history.ending else row.status,
        undone=history.undone,
        checks=list(history.terms.until) if history.terms else [],
        results=list(history.verdicts[-1].results) if history.verdicts else [],
        strays=[],
        pull_request=history.pull_request.url if history.pull_request else None,
        version=digest(f"{tree} {state} {target} {row.run}", 16),
    )


def state_of(history: History, tree: str) -> tuple[WorkState, str]:
    for last in history.disposals[-1:]:
        if tree in ("", last.tree):
            return last.state, f"merged into {last.into}" if last.into else last.state
    for verdict in reversed(history.verdicts):
        if verdict.tree == tree:
            if verdict.passed:
                return "verified", f"verified, on tree {tree[:12]}"
            return "failed", f"failed: {verdict.reason}"
    return "unchecked", "unchecked"
