"""A task's work in git. Each function decides from git's own state, and can be called again."""

import os
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.workspace.git import Git, GitError, open_checkout
from treadle.workspace.worktrees import merging, submodules
from treadle.workspace.worktrees.commits import commit_all
from treadle.workspace.worktrees.dependencies import PUT_BACK, changed_dependencies
from treadle.workspace.worktrees.ignored_sync import copy_changes_to_parent, keep_spares
from treadle.workspace.worktrees.lifecycle import remove_worktree
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import list_paths


class Submission(NamedTuple):
    commit: str
    files: tuple[str, ...]
    base: str


class ConflictedMerge(NamedTuple):
    commit: str
    # What git says of each conflict.
    account: str


def hand_in(own: Worktree, task: Worktree, message: str, conflict: str) -> Submission:
    """Commits what a worker left. Raises `GitError` for what the worker has to put right."""
    if edited := changed_dependencies(own).edited:
        raise GitError(PUT_BACK.format(list_paths(edited)))
    left = commit_all(own, message)
    with task.git() as git:
        submodules.fetch(git, worker := open_checkout(own.path), "HEAD")
        if stranded := submodules.stranded(git, worker, "HEAD"):
            raise GitError(
                f"it has commits in submodules that the project lacks: {', '.join(stranded)}",
                "Leave each at a commit that its remote has.",
            )
    # A submodule's commits are no longer only the worker's.
    if left := left and commit_all(own, message):
        raise GitError(
            f"these cannot be committed: {', '.join(left)}",
            "If it is a submodule, commit the changes inside it. Any other is a repository of its "
            "own, or needs one of git's filters: remove or ignore it.",
        )
    with own.git() as git:
        commit = git.text("rev-parse", "HEAD")
        if conflict:
            commit = resolved(git, task, conflict, commit, message)
            git.run("update-ref", "HEAD", commit)
        base = _base(git, task, commit)
        changed = git.tree_changes(base, commit)
    return Submission(commit, tuple(map(printable, changed)), base)


def resolved(git: Git, task: Worktree, conflict: str, head: str, message: str) -> str:
    """Returns `head` without the conflicted merge under it, so no commit with markers is merged."""
    ours, theirs = git.text("rev-parse", f"{conflict}^1", f"{conflict}^2").split()
    markers = ("-e", f"<<<<<<< {ours}", "-e", f">>>>>>> {_ref(task)}")
    if marked := git.fields("grep", "-z", "-l", "-F", *markers, head, ok=(0, 1)):
        names = ", ".join(printable(path.removeprefix(f"{head}:")) for path in marked)
        raise GitError(f"the markers of a merge conflict are still in {names}", "Resolve them.")
    _refuse_reverted_submodules(git, ours, theirs, head)
    if not git.is_ancestor(conflict, head):
        return head
    parents = ("-p", ours, "-p", theirs)
    return git.text("commit-tree", f"{head}^{{tree}}", *parents, input=message.encode())


def _refuse_reverted_submodules(git: Git, ours: str, theirs: str, head: str) -> None:
    """Refuses a resolution that undoes the other side's move of a submodule.

    Such a conflict has no markers, so doing nothing would have that effect.
    """
    base = git.text("merge-base", ours, theirs)
    old, mine, now = (submodules.pointers(git, commit) for commit in (base, ours, head))
    for path, wanted in submodules.pointers(git, theirs).items():
        both_moved = old.get(path) not in (wanted, mine.get(path))
        inner = submodules.opened(git, path) if both_moved and path in now else None
        if inner and not inner.is_ancestor(wanted, now[path]):
            raise GitError(
                f"the submodule {printable(path)} lacks the commit that another step moved it to",
                f"Run `git merge {wanted}` inside it.",
            )


def diff(task: Worktree, base: str, commit: str, hidden: Callable[[str], bool]) -> str:
    """Returns what a plan step changes, without the content of the files that the rules hide."""
    with task.git() as git:
        base = base or _base(git, task, commit)
        secret = [path for path in git.tree_changes(base, commit) if hidden(str(task.path / path))]
        paths = (".", *(f":(exclude,literal){path}" for path in secret))
        return printable(git.text("diff-tree", "-r", "-p", "-M", base, commit, "--", *paths))


def merge(task: Worktree, own: Worktree, commit: str, message: str) -> ConflictedMerge | None:
    """Merges a plan step into the task's branch or, on a conflict, that branch into the worker's.

    The worker then finds git's markers in ordinary files, and needs no git to resolve them.
    """
    if conflicted := merge_into(task, commit, message, own.path):
        with own.git() as git:
            submodules.fetch(git, open_checkout(task.path), "HEAD")
            git.run("reset", "--quiet", "--hard", conflicted.commit)
            _tidy(own, git, task.path)
    return conflicted


def merge_into(
    task: Worktree, commit: str, message: str, source: Path | None = None
) -> ConflictedMerge | None:
    """Merges into the task's branch, unless that conflicts. `source` has any new submodules."""
    with task.git() as git:
        try:
            merging.into_branch(git, task.branch, commit, message)
        except merging.Conflict:
            return _conflicted_merge(git, commit, _ref(task))
        _tidy(task, git, source)
    return None


def _conflicted_merge(git: Git, ours: str, theirs: str) -> ConflictedMerge:
    said = git.text("merge-tree", "--write-tree", "--name-only", ours, theirs, ok=(1,))
    tree, *lines = said.splitlines()
    commit = git.text("commit-tree", tree, "-p", ours, "-p", theirs, input=b"Conflicted merge")
    account = "\n".join(line for line in lines if line.startswith("CONFLICT"))
    return ConflictedMerge(commit, printable(account))


def tidy(worktree: Worktree) -> None:
    """Makes a checkout equal to its branch, so that what checks wrote is never merged."""
    if worktree.ready:
        with worktree.git() as git:
            _tidy(worktree, git)


def _tidy(worktree: Worktree, git: Git, merged: Path | None = None) -> None:
    git.run("reset", "--quiet", "--hard")
    submodules.update(git, merged)
    kept = (f":(exclude,literal){path}" for path in worktree.copied_files.untracked(git))
    # Twice, for a submodule that the branch has dropped.
    git.run("clean", "--quiet", "--force", "--force", "-d", "--", ".", *kept)


def discard(own: Worktree, commit: str, withheld: Container[Path] = ()) -> None:
    """Once `commit` is merged, hands over a step's ignored files, and removes its worktree.

    One that holds anything more, or that another was made from, is left to `treadle gc`.
    """
    assert own.origin
    copy_changes_to_parent(own, task := Worktree(own.origin.parent), withheld)
    if own.has_dependents:
        return
    with suppress(GitError), own.git(own.origin) as git:
        if git.commit_id(_ref(own)) == commit:
            keep_spares(own, task)
            remove_worktree(own, git, commit)


def _ref(worktree: Worktree) -> str:
    return f"refs/heads/{worktree.branch}"


def _base(git: Git, task: Worktree, commit: str) -> str:
    return git.text("merge-base", _ref(task), commit)


def printable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")
