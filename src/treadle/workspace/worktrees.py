"""Separate checkouts in Treadle's home, each on a branch of its own.

Each has a folder with the checkout, a lock, and a record that is written before anything is made.
"""

import json
import os
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.util.files import remove_trees, write_whole
from treadle.workspace import ignored, private_git, repository, submodules, working_copy
from treadle.workspace.brought import Brought
from treadle.workspace.git import Git, GitError, checkout_of, locked
from treadle.workspace.private_git import PrivateGit
from treadle.workspace.repository import commit_id, open_checkout
from treadle.workspace.working_copy import ENVIRONMENTS, WorkingCopy

BRANCHES = "treadle/"
BEFORE_SETUP = "before-setup.json"
# What a worktree's folder may have in it, apart from names that end in `.lock` or `.json`.
OWN_NAMES = (
    "work",
    "lock",
    "origin",
    "ready",
    "forked",
    "staging",
    "spares",
    ENVIRONMENTS,
    private_git.NAME,
)


class Worktree(Struct, frozen=True):
    folder: Path

    @classmethod
    def named(cls, home: Path, name: str) -> "Worktree":
        return cls(home.resolve() / "worktrees" / name)

    @classmethod
    def around(cls, home: Path, path: Path) -> "Worktree | None":
        """The one that `path` is in."""
        top = home.resolve() / "worktrees"
        return cls(top / path.relative_to(top).parts[0]) if top in path.parents else None

    @property
    def path(self) -> Path:
        return self.folder / "work"

    @property
    def branch(self) -> str:
        return BRANCHES + self.folder.name

    @property
    def ready(self) -> bool:
        return (self.folder / "ready").exists() and (self.path / ".git").exists()

    @property
    def origin(self) -> Path | None:
        """The checkout that it was made from."""
        with suppress(FileNotFoundError):
            return Path(json.loads((self.folder / "origin").read_text()))
        return None

    @property
    def copy(self) -> WorkingCopy | None:
        """None until it has been given the checkout's ignored files."""
        return working_copy.read(self.folder)

    @property
    def brought(self) -> Brought:
        copy = self.copy
        return (
            Brought(copy, self.path, self.source)
            if copy
            else Brought(WorkingCopy(), self.path, self.path)
        )

    @property
    def source(self) -> Path:
        """Whose ignored files it gets: its origin, or the worktree that it was forked from."""
        with suppress(FileNotFoundError):
            forked = Worktree(self.folder.with_name((self.folder / "forked").read_text()))
            if forked.ready and forked.copy:
                return forked.path
        assert self.origin
        return self.origin

    @property
    def copy_lock(self) -> Path:
        """Held while its ignored files are made, taken away or copied."""
        return self.folder / "copy.lock"

    @property
    def staging(self) -> Path:
        return self.folder / "staging"

    @property
    def private_git(self) -> PrivateGit | None:
        return private_git.of(self.folder, self.path, self.branch)

    def record(self, copy: WorkingCopy) -> None:
        working_copy.write(self.folder, copy)

    def record_fork_of(self, other: "Worktree") -> None:
        write_whole(self.folder / "forked", other.folder.name)

    def begin_setup(self) -> None:
        """Notes what is untracked before the set-up first runs, and so is none of its making."""
        with self.git() as git:
            if not (path := self.folder / BEFORE_SETUP).exists():
                write_whole(path, json.dumps(sorted(_untracked(git))))

    def end_setup(self, *, passed: bool) -> list[str]:
        """What it made counts as brought along. Returns the tracked files that are changed."""
        with self.git() as git:
            copy, path = self.copy or WorkingCopy(), self.folder / BEFORE_SETUP
            if not path.exists():
                return []
            known = {*copy.brought, *_untracked(git).difference(json.loads(path.read_text()))}
            brought = sorted(at for at in known if not ignored.within(os.path.dirname(at), known))
            self.record(replace(copy, brought=tuple(brought), set_up=passed))
            path.unlink()
            options = ("-z", "--name-only", "--no-ext-diff", "--ignore-submodules=dirty")
            return git.fields("diff", *options, "HEAD")

    @contextmanager
    def git(self, folder: Path | None = None) -> Iterator[Git]:
        """The repository then has all that confined commands have committed so far."""
        with locked(self.folder / "lock") as lock:
            if private := self.private_git:
                private.publish()
            yield open_checkout(folder or self.path, lock)


def _untracked(git: Git) -> set[str]:
    unignored = git.fields("ls-files", "-z", "--others", "--exclude-standard")
    return {*ignored.status(git)[0], *(path.rstrip("/") for path in unignored)}


def copy_around(home: Path, directory: Path) -> WorkingCopy:
    """That of the worktree around `directory`. Anywhere else, one that changes nothing."""
    worktree = Worktree.around(home, directory)
    return (worktree and worktree.copy) or WorkingCopy()


def create(worktree: Worktree, directory: Path, start: str = "HEAD") -> Path:
    """Makes it, or finishes making it, from the checkout around `directory`.

    Returns the place in it that matches `directory`. One that was removed is made again.
    """
    if (top := checkout_of(directory)) is None:
        raise GitError(f"a worktree needs a git repository, and {directory} is in none")
    with worktree.git(top) as git:
        if worktree.origin != top:
            _claim(worktree, git)
        if not worktree.ready:
            _check_out(worktree, git, start)
    place = worktree.path / directory.relative_to(top)
    place.mkdir(parents=True, exist_ok=True)
    return place


def _claim(worktree: Worktree, git: Git) -> None:
    another = "Give the session another name."
    if git.run("check-ref-format", f"refs/heads/{worktree.branch}", ok=(0, 1)).returncode:
        raise GitError(f"{worktree.branch} cannot name a branch", another)
    if worktree.path.exists():
        raise GitError(f"{worktree.path} is a worktree of {worktree.origin}", another)
    if commit_id(git, f"refs/heads/{worktree.branch}"):
        raise GitError(f"there is already a branch {worktree.branch}", another)
    write_whole(worktree.folder / "origin", json.dumps(str(git.folder)))


def _check_out(worktree: Worktree, git: Git, start: str) -> None:
    if not commit_id(git, f"refs/heads/{worktree.branch}"):
        if not (commit := commit_id(git, start)):
            raise GitError(f"{git.folder} has no commit to start from", "Make a first commit.")
        git.run("branch", "--no-track", worktree.branch, commit)
    if not (worktree.folder / "ready").exists():
        # Nobody has worked in one that was never ready.
        shutil.rmtree(worktree.path, ignore_errors=True)
    _forget_copies(worktree)
    # Twice, since git may still list it, and as locked.
    git.run("worktree", "add", "--force", "--force", str(worktree.path), worktree.branch)
    write_whole(worktree.folder / "ready", "")


def commit_all(worktree: Worktree, message: str) -> list[str]:
    """Commits what is left to the branch. Returns the paths that it could not commit."""
    with worktree.git() as git:
        if repository.current_branch(git) != worktree.branch or repository.is_busy(git):
            raise GitError(
                f"{worktree.path} is off its branch {worktree.branch}, or in mid-merge",
                "Put that right there with git.",
            )
        # A check sees the files, so the commit must have them as they are.
        repository.notice_every_file(git)
        worktree.brought.uncommit(git)
        paths = uncommitted(worktree, git)
        left = {path for path in paths if path.endswith("/")} | repository.filtered(git, paths)
        left |= submodules.left_behind(git, (worktree.copy or WorkingCopy()).start)
        submodules.add_all(git, but=[*left, *worktree.brought.untracked(git)])
        if git.run("diff-index", "--quiet", "--cached", "HEAD", ok=(0, 1)).returncode:
            git.run("commit", "--quiet", "--file=-", input=message.replace("\0", "").encode())
        return sorted({*left, *_submodules_with_work(worktree, git)})


def _submodules_with_work(worktree: Worktree, git: Git) -> list[str]:
    return list(submodules.holding_work(git, worktree.origin or worktree.path))


def uncommitted(worktree: Worktree, git: Git) -> list[str]:
    """The work in it that is not committed. What was brought along is none."""
    brought = worktree.brought
    return [path for path in repository.uncommitted(git) if path not in brought]


def drop_copies(worktree: Worktree) -> None:
    """Frees the room of what was brought along. The next run in the worktree gets it again."""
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


def remove(worktree: Worktree, origin: Git, tip: str) -> bool:
    """Removes it with its branch, which is at `tip`, unless it holds work that is not committed."""
    if worktree.path.exists():
        if holds_work(worktree, origin):
            return False
        # Git would refuse one that has submodules or copies, which have just been looked at.
        origin.run("worktree", "remove", "--force", str(worktree.path))
    (worktree.folder / "ready").unlink(missing_ok=True)
    _forget_copies(worktree)
    origin.run("update-ref", "-d", f"refs/heads/{worktree.branch}", tip)
    return True


def destroy(worktree: Worktree) -> None:
    """Removes it with its branch and its records, whatever it holds."""
    with worktree.git(worktree.origin) as origin:
        remove_trees(worktree.path)
        origin.run("worktree", "remove", "--force", str(worktree.path))
        origin.run("update-ref", "-d", f"refs/heads/{worktree.branch}")
        remove_trees(worktree.folder)


def holds_work(worktree: Worktree, origin: Git) -> bool:
    own = open_checkout(worktree.path, *origin.locks)
    return bool(uncommitted(worktree, own) or _submodules_with_work(worktree, own))


def is_merged(worktree: Worktree) -> bool:
    """Whether git can vouch that the checkout it was made from has all of its branch."""
    with suppress(GitError, OSError), worktree.git(worktree.origin) as origin:
        return repository.is_ancestor(origin, f"refs/heads/{worktree.branch}", "HEAD")
    return False


def remove_merged(
    home: Path, before: float, in_use: Container[Worktree] = (), dry_run: bool = False
) -> list[Worktree]:
    """Removes those made before that time that hold no unmerged work, with their branches."""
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
    from treadle.workspace.ignored_sources import ignored_results

    # It takes the worktree's lock itself.
    if worktree.path.exists() and ignored_results(worktree):
        return False
    with worktree.git(worktree.origin) as origin:
        own = open_checkout(worktree.path, *origin.locks)
        tip = commit_id(own, "HEAD")
        if not tip or repository.current_branch(own) != worktree.branch:
            return False
        holders = origin.text(
            "for-each-ref", "--format=%(refname)", "--contains", tip, "refs/heads"
        )
        elsewhere = any(not ref.startswith(f"refs/heads/{BRANCHES}") for ref in holders.split())
        if not (elsewhere or repository.is_ancestor(origin, tip, "HEAD")):
            return False
        return not holds_work(worktree, origin) if dry_run else remove(worktree, origin, tip)
