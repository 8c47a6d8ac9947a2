"""A task's work in git. Each function decides from git's own facts, and can be called again."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from treadle.workspace import merging, repository, spares, worktrees
from treadle.workspace.git import Git, GitError, tree_changes
from treadle.workspace.worktrees import Worktree


class Handed(NamedTuple):
    commit: str
    files: tuple[str, ...]
    base: str


class Clash(NamedTuple):
    commit: str
    # What git says of each conflict.
    account: str


def hand_in(own: Worktree, task: Worktree, message: str, conflict: str) -> Handed:
    """Commits what a worker left. Raises `GitError` for what the worker has to put right."""
    if left := worktrees.commit_all(own, message):
        raise GitError(
            f"these cannot be committed: {', '.join(left)}",
            "Each is a repository of its own, or needs one of git's filters. Remove or ignore it.",
        )
    with own.git() as git:
        if conflict:
            _resolve(git, task, conflict, message)
        commit = git.text("rev-parse", "HEAD")
        base = _base(git, task, commit)
        changed = tree_changes(git, base, commit)
    return Handed(commit, tuple(map(_printable, changed)), base)


def _resolve(git: Git, task: Worktree, conflict: str, message: str) -> None:
    """The resolution takes the conflicted merge's place, so no commit with markers is merged."""
    ours, theirs = git.text("rev-parse", f"{conflict}^1", f"{conflict}^2").split()
    markers = ("-e", f"<<<<<<< {ours}", "-e", f">>>>>>> {_ref(task)}")
    if marked := git.fields("grep", "-z", "-l", "-F", *markers, "HEAD", ok=(0, 1)):
        names = ", ".join(_printable(path.removeprefix("HEAD:")) for path in marked)
        raise GitError(f"the markers of a merge conflict are still in {names}", "Resolve them.")
    if repository.is_ancestor(git, conflict, "HEAD"):
        parents = ("-p", ours, "-p", theirs)
        clean = git.text("commit-tree", "HEAD^{tree}", *parents, input=message.encode())
        git.run("update-ref", "HEAD", clean)


def diff(task: Worktree, base: str, commit: str, hidden: Callable[[str], bool]) -> str:
    """What a step changes, without the content of the files that the rules hide."""
    with task.git() as git:
        base = base or _base(git, task, commit)
        secret = [path for path in tree_changes(git, base, commit) if hidden(str(task.path / path))]
        paths = (".", *(f":(exclude,literal){path}" for path in secret))
        return _printable(git.text("diff-tree", "-r", "-p", "-M", base, commit, "--", *paths))


def merge(task: Worktree, own: Worktree, commit: str, message: str) -> Clash | None:
    """Merges a step into the task's branch or, on a conflict, that branch into the worker's.

    The worker then finds git's markers in ordinary files, and needs no git to resolve them.
    """
    with task.git() as git:
        try:
            merging.into_branch(git, task.branch, commit, message)
        except merging.Conflict:
            clash = _clash(git, commit, _ref(task))
        else:
            _tidy(task, git)
            return None
    with own.git() as git:
        git.run("reset", "--quiet", "--hard", clash.commit)
    return clash


def _clash(git: Git, ours: str, theirs: str) -> Clash:
    said = git.text("merge-tree", "--write-tree", "--name-only", ours, theirs, ok=(1,))
    tree, *lines = said.splitlines()
    commit = git.text("commit-tree", tree, "-p", ours, "-p", theirs, input=b"Conflicted merge")
    return Clash(commit, _printable("\n".join(x for x in lines if x.startswith("CONFLICT"))))


def tidy(worktree: Worktree) -> None:
    """Makes a checkout equal to its branch, so that what checks wrote is never merged."""
    if worktree.ready:
        with worktree.git() as git:
            _tidy(worktree, git)


def _tidy(worktree: Worktree, git: Git) -> None:
    git.run("reset", "--quiet", "--hard")
    kept = (f":(exclude,literal){path}" for path in worktree.brought.untracked(git))
    git.run("clean", "--quiet", "--force", "-d", "--", ".", *kept)


def discard(own: Worktree, commit: str) -> None:
    """Removes a step's worktree and branch, once `commit` is merged.

    One that holds anything more, or that another was made from, is left to `treadle gc`.
    """
    others = (Worktree(folder) for folder in own.folder.parent.iterdir())
    if any(other.ready and other.origin == own.path for other in others):
        return
    with suppress(GitError), own.git(own.origin) as git:
        if repository.commit_id(git, _ref(own)) == commit:
            spares.give(own, Worktree(git.folder.parent))
            worktrees.remove(own, git, commit)


def _ref(worktree: Worktree) -> str:
    return f"refs/heads/{worktree.branch}"


def _base(git: Git, task: Worktree, commit: str) -> str:
    return git.text("merge-base", _ref(task), commit)


def _printable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
