"""Runs a recipe's commands, in a temporary copy of a commit if they must not touch the checkout."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.util.files import remove_trees
from treadle.workspace.git import Git
from treadle.workspace.worktrees.populate import populate
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.workspace.worktrees.worktree import Worktree


class Scratch(Worktree, frozen=True):
    """A worktree that the repository never hears of."""

    checkout: Git
    commit: str

    @property
    def path(self) -> Path:
        # npm writes the folder's name into the lock file of a package that has none.
        return self.folder / "work" / self.checkout.folder.name

    @property
    def source(self) -> Path:
        return self.checkout.folder

    @property
    def here(self) -> Path:
        """The counterpart of the working directory."""
        return self.path / Path.cwd().relative_to(self.source)

    @property
    def staged(self) -> Git:
        """The checkout's git, over these files and an index of their own."""
        index = str(self.folder / "index")
        return self.checkout.with_env(GIT_INDEX_FILE=index, GIT_WORK_TREE=str(self.path))

    def make_working_copy(self, env: Mapping[str, str]) -> WorkingCopy:
        """Gives it the checkout's dependencies, made to lead to its own code, as a worktree has."""
        asked = ("--show-object-format", "--path-format=absolute", "--git-path", "objects")
        hashes, objects = self.checkout.text("rev-parse", *asked).split("\n", 1)
        own = Git(self.path)
        own.run("init", "--quiet", "--template=", f"--object-format={hashes}")
        (self.path / ".git/objects/info/alternates").write_bytes(os.fsencode(objects))
        own.run("update-ref", "HEAD", self.commit)
        own.run("read-tree", "HEAD")
        return populate(self, self.here, env, (), lambda done, total: None)


@contextmanager
def scratch_of(git: Git, commit: str) -> Iterator[Scratch]:
    """Gives a temporary copy of a commit's tracked files."""
    home = Path(tempfile.mkdtemp()).resolve()
    try:
        folder = Worktree.named(home, "scratch").folder
        scratch = Scratch(folder, git, git.text("rev-parse", commit))
        scratch.here.mkdir(parents=True)
        scratch.staged.run("read-tree", "--reset", "-u", commit)
        yield scratch
    finally:
        remove_trees(home)


def shell(command: str, cwd: Path, env: Mapping[str, str]) -> str:
    """Runs a command that the user agreed to, and returns its standard output."""
    done = subprocess.run(
        ["sh", "-c", command],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise UsageError(f"`{command}` exited with {done.returncode}", done.stderr[-1000:].strip())
    return done.stdout
