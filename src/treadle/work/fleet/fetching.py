"""Fetches the commit that a fleet session's log records, and works out what a merge would take.

The log decides, and never the branch on the remote, to which anybody may have pushed.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from treadle.clones import BRANCH, COMMIT, SNAPSHOT, Workspace
from treadle.core import events as ev
from treadle.runtime.runtime import Runtime
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import CHILD_MARK, SessionRow
from treadle.work import DISPOSAL, FINISHED
from treadle.work.fleet import FetchedWork
from treadle.work.fleet.repositories import ChosenDirectory, Repository, find_repository, folder_for
from treadle.work.message import commit_message
from treadle.workspace.git import Git, GitError, open_checkout
from treadle.workspace.locks import locked
from treadle.workspace.worktrees.commits import UNFINISHED
from treadle.workspace.worktrees.merging import merged_tree
from treadle.workspace.worktrees.worktree import BRANCHES

LISTING_SECONDS = 10


class Version(NamedTuple):
    """The work at one point of the log."""

    # With no snapshot, the files are those of the start.
    snapshot: str = ""
    # The commit that a run ended with. It outlasts the snapshot, whose ref is deleted.
    commit: str = ""
    is_on_branch: bool = False


class Versions(NamedTuple):
    latest: Version
    before_last_run: Version
    # What was last merged or discarded.
    disposed: Version | None
    # Each commit that a merge or a pull request made of the work, and what it was made of.
    finished: list[tuple[str, Version]]


def read_versions(tx: Tx, row: SessionRow) -> Versions:
    topics = (SNAPSHOT.name, COMMIT.name, BRANCH.name, DISPOSAL.name, FINISHED.name)
    restarts, left = Workspace.of(row.settings).restarts, ""
    now = before = Version()
    disposed, finished = None, list[tuple[str, Version]]()
    for record in select_events(tx, row.id, ("run_started",), topics):
        match record.event:
            case ev.RunStarted(continues=False):
                before, left = now, ""
            case ev.Noted(SNAPSHOT.name, value) if pushed := SNAPSHOT.decode(value):
                if pushed.restarts == restarts and pushed.commit != now.snapshot:
                    now = Version(pushed.commit)
            case ev.Noted(COMMIT.name, value):
                left = COMMIT.decode(value) or ""
            case ev.Noted(DISPOSAL.name):
                disposed = now
            case ev.Noted(FINISHED.name, value) if made := FINISHED.decode(value):
                finished.append((made.commit, now))
            # One with no text only proves the lease, after a push that was refused.
            case ev.Noted(BRANCH.name, text=text) if text:
                now, left = Version(now.snapshot, left or now.commit, True), ""
    return Versions(now, before, disposed, finished)


async def fetch_work(runtime: Runtime, row: SessionRow) -> FetchedWork:
    """Asks the remote only for a commit that this machine lacks."""
    versions = await runtime.db.read(read_versions, row)
    workspace, chosen = Workspace.of(row.settings), runtime.shared(ChosenDirectory).path
    folder = folder_for(runtime.home, workspace)

    def fetch() -> FetchedWork:
        repository = find_repository(runtime.home, row, chosen)
        with locked(folder / "fetch.lock"):
            git = open_checkout(repository.top)
            pushed, is_recorded = _latest(repository, git, row, versions.latest)
        return FetchedWork(
            folder,
            name=row.id.replace(CHILD_MARK, "+"),
            repository=repository.top,
            is_users=repository.is_users,
            remote=repository.remote,
            start=workspace.start,
            inside=workspace.folder,
            pushed=pushed,
            tip=_after_squashes(repository, git, row, pushed, versions),
            is_on_branch=versions.latest.is_on_branch,
            is_recorded=is_recorded,
            is_disposed=_is_disposed(repository, git, row, pushed, versions),
        )

    return await asyncio.to_thread(fetch)


async def start_of_last_run(runtime: Runtime, row: SessionRow, work: FetchedWork) -> str:
    before = (await runtime.db.read(read_versions, row)).before_last_run
    git = await asyncio.to_thread(open_checkout, work.repository)
    return await asyncio.to_thread(_commit_of, repository_of(work), git, row, before)


def repository_of(work: FetchedWork) -> Repository:
    return Repository(work.repository, work.is_users, work.remote)


def moved_by_others(work: FetchedWork) -> str:
    """Says so if the remote's branch has commits that the session did not make."""
    if not work.is_recorded:
        return "the snapshot that the log names is gone, so this is the branch as it is now"
    with suppress(GitError):
        head = work.is_on_branch and repository_of(work).tip(work.branch, LISTING_SECONDS)
        if head and head not in (work.pushed, work.tip):
            return (
                f"somebody has moved it on the remote, to {head[:12]}. "
                f"Only the session's own work counts, which is {work.pushed[:12]}"
            )
    return ""


def _latest(
    repository: Repository, git: Git, row: SessionRow, version: Version
) -> tuple[str, bool]:
    """Returns the work's commit, and whether the log vouches for it."""
    try:
        return _commit_of(repository, git, row, version), True
    except GitError:
        # An older log names only the snapshot, which the remote may drop once its ref is freed.
        with suppress(GitError):
            is_older = version.is_on_branch and not version.commit
            if is_older and (head := repository.tip(BRANCHES + row.id)):
                return _commit_of(repository, git, row, Version(commit=head)), False
        raise


def _commit_of(repository: Repository, git: Git, row: SessionRow, version: Version) -> str:
    """Returns a commit with the files of that version, which the repository then has."""
    wanted = version.commit or version.snapshot or Workspace.of(row.settings).start
    if not git.commit_id(wanted):
        # Without a ref, the home's repository would fetch all of the history each time.
        kept = "" if repository.is_users else ":refs/heads/latest"
        try:
            repository.fetch(f"+{wanted}{kept}")
        except GitError as error:
            raise GitError(
                f"the work of session {row.id} cannot be fetched: {error.message}",
                f"It is the commit {wanted[:12]}, of the branch {BRANCHES}{row.root}.",
            ) from None
    if wanted != version.snapshot:
        return wanted
    head = git.text("rev-parse", f"{wanted}^")
    if (tree := git.tree_id(wanted)) == git.tree_id(head):
        return head
    return _commit_as_of(git, wanted, tree, head, f"{UNFINISHED}What the run had not committed")


def _after_squashes(
    repository: Repository, git: Git, row: SessionRow, pushed: str, versions: Versions
) -> str:
    """Puts what is new on top of the last commit that a merge or a pull request made of the work.

    A local session's branch moves to that commit. A worker's cannot, as it may be on no remote.
    """
    for commit, version in reversed(versions.finished):
        with suppress(GitError):
            if not git.commit_id(commit):
                continue
            if git.is_ancestor(commit, pushed):
                return pushed
            old = _commit_of(repository, git, row, version)
            if git.tree_id(old) == git.tree_id(pushed):
                return commit
            ours, theirs = (
                _commit_as_of(git, pushed, git.tree_id(each), old, "Scratch")
                for each in (commit, pushed)
            )
            tree, conflicts = merged_tree(git, ours, theirs)
            if not conflicts:
                return _commit_as_of(git, pushed, tree, commit, commit_message(git, old, pushed))
        break
    return pushed


def _is_disposed(
    repository: Repository, git: Git, row: SessionRow, pushed: str, versions: Versions
) -> bool:
    with suppress(GitError):
        if then := versions.disposed:
            return git.tree_id(_commit_of(repository, git, row, then)) == git.tree_id(pushed)
    return False


def _commit_as_of(git: Git, model: str, tree: str, parent: str, message: str) -> str:
    """Writes a commit with another's date, so that looking again gives the same one."""
    date = git.text("log", "-1", "--no-show-signature", "--format=%cI", model)
    dated = git.with_env(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    return dated.text("commit-tree", tree, "-p", parent, input=message.encode(errors="replace"))
