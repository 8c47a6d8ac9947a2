"""Finishes a confined checkout that could not change the files which the sandbox closes.

Git moves the index on and leaves such a file as it was. That looks like a change back to the old
version, and a worktree's last commit would record it. A copy of the index from before the command
tells the two apart.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from treadle.util import git_folders
from treadle.workspace.git import SUBMODULE, Blob, Git, TreeChanges, open_checkout
from treadle.workspace.snapshots.store import status_of
from treadle.workspace.worktrees.filters import EXECUTABLE, is_file
from treadle.workspace.worktrees.worktree import BRANCHES, Worktree

USERS_REFS = (f"--exclude={BRANCHES}*", "--branches", "--tags", "--remotes")


class WatchedIndex:
    def __init__(self, home: Path, top: Path, copy: Path) -> None:
        self.top, self.worktree = top, Worktree.around(home, top)
        own = git_folders.worktree_git_folder(top) or top / ".git"
        self._index, self._copy = own / "index", copy
        private = self.worktree.private_git if self.worktree else None
        self._private = private.own.top / "index" if private else None

    def remember(self) -> None:
        if (stamp := _stamp(self._index)) and stamp != _stamp(self._copy):
            self._copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._copy.with_name(os.urandom(8).hex())
            shutil.copy2(self._index, draft, follow_symlinks=False)
            draft.replace(self._copy)

    def has_changed(self) -> bool:
        before = _stamp(self._copy)
        now = (_stamp(each) for each in (self._index, self._private) if each)
        return bool(before) and any(stamp not in (None, before) for stamp in now)

    def catch_up(self, closed: Callable[[Sequence[str]], list[str]]) -> tuple[list[str], list[str]]:
        """Returns the files that it has brought up to date, and those that stay behind.

        A command can put anything in the index. So a file is written only in a worktree, and only
        from one of the user's own versions to another.
        """
        git = open_checkout(self.top)
        before, now = _entries(git.with_env(GIT_INDEX_FILE=str(self._copy))), _entries(git)
        moved: TreeChanges = {
            path: (before.get(path), now.get(path)) for path, _ in before.items() ^ now.items()
        }
        # Most are what `git add` took, which are up to date.
        # Git would run the filters of a repository within, which a command can have made.
        edited = git.fields("diff-files", "-z", "--name-only", "--ignore-submodules=all")
        differing = {*edited, *(before.keys() - now.keys())}
        suspects = sorted(differing.intersection(moved))
        suspects = closed(suspects) if suspects else []
        behind = [at for at in suspects if _has(git, at, moved[at][0])]
        written = [at for at in behind if self.worktree and _is_users_change(git, at, *moved[at])]
        for path in written:
            _write(git, path, *moved[path])
        self.remember()
        return written, [path for path in behind if path not in written]


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_mtime_ns, status.st_size
    return None


def _entries(git: Git) -> dict[str, Blob]:
    """Lists the index's files. Of one in conflict, the side that was checked out counts."""
    lines = (line.split("\t", 1) for line in git.fields("ls-files", "-z", "--stage"))
    split = ((*about.split(), path) for about, path in lines)
    return {
        at: Blob(mode, id) for mode, id, stage, at in split if stage in "02" and mode != SUBMODULE
    }


def _has(git: Git, path: str, blob: Blob | None) -> bool:
    """Whether the checkout has that version of the file."""
    if not (blob and status_of(git.folder, path)):
        return not (blob or os.path.lexists(git.folder / path))
    if os.path.islink(place := git.folder / path):
        return git.text("hash-object", "--stdin", input=os.fsencode(os.readlink(place))) == blob.id
    return git.text("hash-object", "--", path) == blob.id


def _is_users_change(git: Git, path: str, old: Blob | None, new: Blob | None) -> bool:
    only = ("--", f":(literal){path}")
    options = ("--format=", "--raw", "--no-abbrev", "--no-renames", "-m", "--root", "-z")
    lines = git.fields("log", *options, "--full-history", "--no-show-signature", *USERS_REFS, *only)
    known = {line.split()[3] for line in lines[::2]}
    if not known.issuperset(blob.id for blob in (old, new) if blob):
        return False
    if new:
        return True
    # It goes only if a commit of the user's, on which HEAD builds, does not have it.
    listed = git.text("rev-list", "--boundary", "HEAD", "--not", *USERS_REFS).split()
    bases = [id[1:] for id in listed if id.startswith("-")] if listed else ["HEAD"]
    return any(not git.text("ls-tree", base, *only) for base in bases)


def _write(git: Git, path: str, old: Blob | None, new: Blob | None) -> None:
    place = git.folder / path
    if not new:
        place.unlink()
    elif is_file(old) and is_file(new):
        content = git.run("cat-file", "--filters", f"--path={path}", new.id).stdout
        # In place, since a new file would be open to a command that is still running.
        with open(os.open(place, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
            file.write(content)
            file.truncate()
            os.fchmod(file.fileno(), 0o755 if new.mode == EXECUTABLE else 0o644)
    else:
        git.run("checkout-index", "--force", "--", path)
