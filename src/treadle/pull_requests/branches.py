"""Finds the branch from which a session's pull request is made."""

from pathlib import Path

from treadle.core.errors import UsageError
from treadle.pull_requests import Publication
from treadle.pull_requests.remotes import Remote, reaching
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.store.sessions import SessionRow
from treadle.work.attempts import refuse_attempt
from treadle.work.fleet import FetchedWork, require_clone
from treadle.work.trees import branch_of, find_branch
from treadle.workspace.git import open_checkout
from treadle.workspace.worktrees.worktree import Worktree


def fetch_last_push(
    work: FetchedWork, publication: Publication | None, environment: RunEnvironment
) -> None:
    """Fetches the last push, which another clone may have made. What is new counts from it."""
    if publication and publication.last:
        git = reaching(open_checkout(work.repository), environment.env)
        if not git.commit_id(publication.last.commit):
            Remote(git, publication.destination.head_remote, for_pushes=True).tip(
                publication.branch
            )


async def find_own_branch(runtime: Runtime, row: SessionRow) -> Worktree:
    """As `own_branch`, also for work from the fleet."""
    if row.fleet and (worktree := await find_branch(runtime, row)):
        require_clone(row, worktree)
        return worktree
    return own_branch(runtime.home, row)


def own_branch(home: Path, row: SessionRow) -> Worktree:
    """Returns the session's worktree, or raises `UsageError` if it can have no pull request."""
    refuse_attempt(row, "pushed")
    if row.parent:
        hint = f"Merge it with `treadle merge {row.id}`, and open one for {row.root}."
        raise UsageError(f"{row.id} is a child session, which gets no pull request", hint)
    if worktree := branch_of(home, row):
        return worktree
    raise UsageError(
        f"session {row.id} has no branch of its own to push",
        f"It works in {row.settings.cwd}. Commit there with git, or start it with --worktree.",
    )
