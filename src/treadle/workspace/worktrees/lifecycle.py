"""Creates and removes worktrees. Each step can be done again after a crash."""

import json
import os
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from treadle.util.files import remove_trees, write_whole
from treadle.workspace.git import Git, GitError, checkout_of, open_checkout
from treadle.workspace.locks import locked
from treadle.workspace.worktrees import private_git, working_copy
from treadle.workspace.worktrees.commits import holds_work, ignored_results
from treadle.workspace.worktrees.merging import has_all_of
from treadle.workspace.worktrees.working_copy import ENVIRONMENTS, WorkingCopy
from treadle.workspace.worktrees.worktree import BRANCHES, Worktree


def create_worktree(worktree: Worktree, directory: Path, start: str = "HEAD") -> Path:
    """Makes a worktree, or finishes making it, from the checkout around `directory`.

    Returns the folder in it that matches `directory`. One that was removed is made again.
    """
    if (top := checkout_of(directory)) is None:
        raise GitError(f"a worktree needs a git repository, and {directory} is in none")
    with worktree.git(top) as git:
        if worktree.origin != top:
            _reserve_branch(worktree, git)
        if not worktree.ready:
            _check_out(worktree, git, start)
    inside = worktree.path / directory.relative_to(top)
    inside.mkdir(parents=True, exist_ok=True)
    return inside


def _reserve_branch(worktree: Worktree, git: Git) -> None:
    another = "Give the session another name."
    if git.run("check-ref-format", worktree.ref, ok=(0, 1)).returncode:
        raise GitError(f"{worktree.branch} cannot name a branch", another)
    if worktree.path.exists():
        raise GitError(f"{worktree.path} is a worktree of {worktree.origin}", another)
    if git.commit_id(worktree.ref):
        raise GitError(f"there is already a branch {worktree.branch}", another)
    write_whole(worktree.folder / "origin", json.dumps(str(git.folder)))


def _check_out(worktree: Worktree, git: Git, start: str) -> None:
    if not git.commit_id(worktree.ref):
        if not (commit := git.commit_id(start)):
            raise GitError(f"{git.folder} has no commit to start from", "Make a first commit.")
        git.run("branch", "--no-track", worktree.branch, commit)
    if not (worktree.folder / "ready").exists():
        # Nobody has worked in one that was never ready.
        shutil.rmtree(worktree.path, ignore_errors=True)
    _forget_copies(worktree)
    # Twice, since git may still list it, and as locked.
    git.run("worktree", "add", "--force", "--force", str(worktree.path), worktree.branch)
    write_whole(worktree.folder / "ready", "")


def drop_copies(worktree: Worktree) -> None:
    """Deletes the ignored files that were copied in. The next run there gets them again."""
    with locked(worktree.copy_lock):
        brought = [worktree.path / path for path in (worktree.copy or WorkingCopy()).brought]
        # They leave whole, so that a crash leaves no half of one to be taken for a copy.
        remove_trees(worktree.staging)
        worktree.staging.mkdir()
        (worktree.folder / working_copy.RECORD).unlink(missing_ok=True)
        for number, path in enumerate([*brought, worktree.folder / ENVIRONMENTS]):
            if os.path.lexists(path) and path.parent.resolve() == path.parent:
                path.rename(worktree.staging / str(number))
        remove_trees(worktree.staging)


def _forget_copies(worktree: Worktree) -> None:
    folder = worktree.folder
    remove_trees(folder / working_copy.RECORD, folder / ENVIRONMENTS, worktree.staging)
    remove_trees(folder / private_git.NAME)


def remove_worktree(worktree: Worktree, origin: Git, tip: str) -> bool:
    """Removes a worktree and its branch, which is at `tip`, unless it has uncommitted work."""
    if worktree.path.exists():
        if holds_work(worktree, origin):
            return False
        # Git would refuse one that has submodules or copies, which have just been looked at.
        origin.run("worktree", "remove", "--force", str(worktree.path))
    (worktree.folder / "ready").unlink(missing_ok=True)
    _forget_copies(worktree)
    origin.run("update-ref", "-d", worktree.ref, tip)
    return True


def destroy_worktree(worktree: Worktree) -> None:
    """Removes a worktree with its branch and its records, whatever it holds."""
    with worktree.git(worktree.origin) as origin:
        remove_trees(worktree.path)
        origin.run("worktree", "remove", "--force", str(worktree.path))
        origin.run("update-ref", "-d", worktree.ref)
        remove_trees(worktree.folder)


def remove_trial_worktree(worktree: Worktree) -> None:
    """As `destroy_worktree`, for one that may be half made and whose branch is surely its own."""
    if worktree.origin:
        with suppress(GitError), worktree.git(worktree.origin) as origin:
            remove_trees(worktree.path)
            origin.run("worktree", "remove", "--force", "--force", str(worktree.path), ok=(0, 128))
            origin.run("update-ref", "-d", worktree.ref)
    remove_trees(worktree.folder)


def is_merged(worktree: Worktree) -> bool:
    """Whether git can vouch that the checkout it was made from has all of its branch."""
    with suppress(GitError, OSError), worktree.git(worktree.origin) as origin:
        return has_all_of(origin, "HEAD", worktree.ref)
    return False


def prune_worktrees(
    home: Path, before: float, in_use: Container[Worktree] = (), dry_run: bool = False
) -> list[Worktree]:
    """Removes the worktrees made before that time that hold no unmerged work, with branches."""
    every = [Worktree(folder) for folder in home.resolve().glob("worktrees/*")]
    removed = []
    # The longest names come first: a child's worktree may have been made from its parent's.
    for each in sorted(every, key=lambda each: -len(each.folder.name)):
        needed = any(other.ready and other.origin == each.path for other in every)
        old = each.ready and (each.folder / "ready").stat().st_mtime < before
        # What git cannot vouch for stays.
        with suppress(GitError):
            if old and each not in in_use and not needed and _remove_if_merged(each, dry_run):
                removed.append(each)
    return removed


def _remove_if_merged(worktree: Worktree, dry_run: bool) -> bool:
    # It takes the worktree's lock itself.
    if worktree.path.exists() and ignored_results(worktree):
        return False
    with worktree.git(worktree.origin) as origin:
        own = open_checkout(worktree.path, *origin.locks)
        tip = own.commit_id("HEAD")
        if not tip or own.current_branch() != worktree.branch:
            return False
        listing = ("for-each-ref", "--format=%(refname)", "--contains", tip, "refs/heads")
        holders = origin.text(*listing).split()
        elsewhere = any(not ref.startswith(f"refs/heads/{BRANCHES}") for ref in holders)
        if not (elsewhere or has_all_of(origin, "HEAD", tip)):
            return False
        if dry_run:
            return not holds_work(worktree, origin)
        return remove_worktree(worktree, origin, tip)
