"""A worktree's folder: its checkout, its locks, and the records of where it came from."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from treadle.util.files import write_whole
from treadle.util.git_folders import gitdir_target, worktree_git_folder
from treadle.workspace.git import Git, open_checkout
from treadle.workspace.locks import locked
from treadle.workspace.worktrees import ignored, private_git, working_copy
from treadle.workspace.worktrees.private_git import PrivateGit
from treadle.workspace.worktrees.working_copy import ENVIRONMENTS, CopiedFiles, WorkingCopy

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
        """Finds the worktree that `path` is in."""
        if "worktrees" not in path.parts:
            return None
        top = home.resolve() / "worktrees"
        return cls(top / path.relative_to(top).parts[0]) if top in path.parents else None

    @property
    def path(self) -> Path:
        return self.folder / "work"

    @property
    def branch(self) -> str:
        return BRANCHES + self.folder.name

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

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
    def has_dependents(self) -> bool:
        """Whether another worktree was made from this one, and so still needs it."""
        others = map(Worktree, self.folder.parent.iterdir())
        return any(other.ready and other.origin == self.path for other in others)

    @property
    def copy(self) -> WorkingCopy | None:
        """What it was given of the checkout's ignored files, or None until then."""
        return working_copy.read(self.folder)

    @property
    def copied_files(self) -> CopiedFiles:
        copy = self.copy
        return CopiedFiles(copy or WorkingCopy(), self.path, self.source if copy else self.path)

    @property
    def source(self) -> Path:
        """The checkout whose ignored files it gets: its origin, or the one it was forked from."""
        with suppress(FileNotFoundError):
            forked = Worktree(self.folder.with_name((self.folder / "forked").read_text()))
            if forked.ready and forked.copy:
                return forked.path
        # A fleet worker's clone was made from no checkout.
        return self.origin or self.path

    @property
    def copy_lock(self) -> Path:
        """The lock that is held while its ignored files are made, taken away or copied."""
        return self.folder / "copy.lock"

    @property
    def staging(self) -> Path:
        return self.folder / "staging"

    @property
    def private_git(self) -> PrivateGit | None:
        """The git folder that confined commands get. None if git no longer knows the checkout."""
        own = worktree_git_folder(self.path)
        return PrivateGit(self.folder / private_git.NAME, self.ref, own) if own else None

    def record(self, copy: WorkingCopy) -> None:
        write_whole(self.folder / working_copy.RECORD, json.dumps(to_builtins(copy)))

    def record_fork_of(self, other: "Worktree") -> None:
        write_whole(self.folder / "forked", other.folder.name)

    def begin_setup(self) -> None:
        """Notes what is untracked before the set-up first runs, and so is none of its making."""
        with self.git() as git:
            if not (path := self.folder / BEFORE_SETUP).exists():
                write_whole(path, json.dumps(sorted(_untracked(git))))

    def end_setup(self, *, passed: bool) -> list[str]:
        """Counts what the set-up made as copied. Returns the tracked files that are changed."""
        with self.git() as git:
            copy, path = self.copy or WorkingCopy(), self.folder / BEFORE_SETUP
            if not path.exists():
                return []
            known = {*copy.brought, *_untracked(git).difference(json.loads(path.read_text()))}
            brought = tuple(ignored.outermost(known))
            self.record(replace(copy, brought=brought, set_up=passed, given_at=time.time_ns()))
            path.unlink()
            options = ("-z", "--name-only", "--no-ext-diff", "--ignore-submodules=dirty")
            return git.fields("diff", *options, "HEAD")

    @contextmanager
    def git(self, folder: Path | None = None) -> Iterator[Git]:
        """Locks it and yields a `Git`, once the repository has what commands have committed."""
        with locked(self.folder / "lock") as lock:
            if private := self.private_git:
                private.publish()
            yield open_checkout(folder or self.path, lock)


def _untracked(git: Git) -> set[str]:
    return {*ignored.status(git)[0], *git.untracked_paths()}


def copy_around(home: Path, directory: Path) -> WorkingCopy:
    """Returns the `WorkingCopy` of the worktree around `directory`, or else an empty one."""
    worktree = Worktree.around(home, directory)
    return (worktree and worktree.copy) or WorkingCopy()


def is_linked(worktree: Worktree) -> bool:
    """Whether git's link from the worktree to its repository still leads there."""
    link = worktree.path / ".git"
    return os.path.isdir(gitdir_target(link) or link)


def was_made_from(top: Path, worktree: Worktree) -> bool:
    """Whether the checkout at `top` is the one that the worktree was made from."""
    with worktree.git(top) as git:
        if not worktree.ready:
            return bool(git.commit_id(worktree.ref))
        listed = git.text("worktree", "list", "--porcelain").splitlines()
        return top != worktree.path and f"worktree {worktree.path}" in listed


def repair_links(top: Path, worktree: Worktree) -> None:
    """Mends git's links between the worktree and a checkout that has moved to `top`."""
    with worktree.git(top) as git:
        git.run("worktree", "repair")
