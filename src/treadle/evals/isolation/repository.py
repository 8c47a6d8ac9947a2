"""Builds a task's own repository: one commit, whose objects are all that it holds.

The user's repository is only ever read. Submodules and LFS files become ordinary files, so that
nothing has to be fetched and no other history comes along.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.evals.sources.objects import without_fetching
from treadle.evals.task import EvalTask
from treadle.util.files import write_whole
from treadle.workspace.git import (
    DEFAULT_AUTHOR,
    NO_USER_CONFIG,
    SUBMODULE,
    Blob,
    Git,
    GitError,
    nul_joined,
)

MESSAGE = "The project as the task finds it"
_POINTER = re.compile(rb"\Aversion https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")


class TaskRepository:
    def __init__(self, task: EvalTask, folder: Path) -> None:
        self._task, self._source = task, without_fetching(Git(Path(task.repository)))
        self.git = Git(folder, NO_USER_CONFIG)

    def create(self) -> None:
        """Makes the repository, with no file checked out."""
        git, folder = self.git, self.git.folder
        hashes = self._source.text("rev-parse", "--show-object-format")
        (folder / self._task.directory).mkdir(parents=True)
        git.run("init", "--quiet", "--template=", "-b", "main", f"--object-format={hashes}")
        for key, value in (DEFAULT_AUTHOR | {"core.autocrlf": "false"}).items():
            git.run("config", key, value)
        write_whole(folder / ".git/info/attributes", "* -filter\n")
        with suppress(OSError):
            rules = (self._source.common_folder() / "info/exclude").read_bytes()
            write_whole(folder / ".git/info/exclude", rules)
        tree = self.tree(tests=self._task.tests)
        commit = git.text("commit-tree", "-m", MESSAGE, tree)
        git.run("update-ref", "HEAD", commit)
        if self._task.tests:
            # What the patch has replaced may be the answer, as when a fault was never committed.
            git.run("repack", "-a", "-d", "-q", "-n", "--window=0")

    def tree(self, **patches: str) -> str:
        """Writes the base with those patches, each named for an error's sake."""
        git = self.git.with_env(GIT_INDEX_FILE=str(self.git.folder / ".git/draft-index"))
        git.run("read-tree", self._take(self._source, self._task.base))
        for name, patch in patches.items():
            if patch.strip():
                _apply(git, name, patch)
        self._flatten(git, self._source, "")
        tree = git.text("write-tree")
        os.unlink(git.env["GIT_INDEX_FILE"])
        return tree

    def _take(self, source: Git, name: str) -> str:
        """Copies one tree's objects, and returns its id."""
        asked = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{tree}}")
        if not (tree := source.text(*asked, ok=(0, 1))):
            raise UsageError(f"{source.folder} has no commit {name}", "Fetch it there first.")
        if self.git.run("cat-file", "-e", tree, ok=(0, 1)).returncode:
            # Ours packs them, since git makes its draft among the objects of the one that does.
            theirs = str(source.common_folder() / "objects")
            quoted = '"' + re.sub(r'["\\]', r"\\\g<0>", theirs) + '"'
            git = self.git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted)
            pack = str(git.folder / ".git/objects/pack/pack")
            git.run(
                "pack-objects", "--quiet", "--revs", "--window=0", pack, input=f"{tree}\n".encode()
            )
        return tree

    def _flatten(self, git: Git, source: Git, prefix: str) -> None:
        """Puts the content of the LFS files and submodules under `prefix` into the index."""
        scope = ("--", f":(literal){prefix}") if prefix else ()
        lines = (line.split("\t", 1) for line in git.fields("ls-files", "-z", "--stage", *scope))
        entries = {path: Blob(*about.split()[:2]) for about, path in lines}
        self._fill_pointers(git, source, entries, scope)
        for path, blob in entries.items():
            if blob.mode != SUBMODULE:
                continue
            # One that the user never checked out is left out.
            git.update_index([path], "--force-remove")
            if inner := _submodule(source, path[len(prefix) :], blob.id):
                git.run("read-tree", f"--prefix={path}/", self._take(inner, blob.id))
                self._flatten(git, inner, f"{path}/")

    def _fill_pointers(
        self, git: Git, source: Git, entries: dict[str, Blob], scope: Sequence[str]
    ) -> None:
        if not (store := source.common_folder() / "lfs/objects").is_dir():
            return
        search = ("grep", "--cached", "-z", "-l", "-E", "^oid sha256:[0-9a-f]{64}$", *scope)
        lines = []
        for path in git.fields(*search, ok=(0, 1)):
            found = _POINTER.match(git.run("cat-file", "blob", entries[path].id).stdout)
            id = found[1].decode() if found else ""
            if id and (file := store / id[:2] / id[2:4] / id).is_file():
                blob = git.text("hash-object", "-w", "--no-filters", "--", str(file))
                lines.append(f"{entries[path].mode} {blob}\t{path}")
        git.run("update-index", "-z", "--index-info", input=nul_joined(lines))


def _apply(git: Git, name: str, patch: str) -> None:
    whole = os.fsencode(patch if patch.endswith("\n") else f"{patch}\n")
    try:
        git.run("apply", "--cached", "--whitespace=nowarn", input=whole)
    except GitError as error:
        raise UsageError(f"the patch with its {name} does not apply: {error.message}") from None


def _submodule(source: Git, path: str, commit: str) -> Git | None:
    """Finds a repository with a submodule's commit. One that was since removed leaves its store."""
    checkout, store = source.folder / path, source.common_folder() / "modules" / path
    found = [Git(checkout)] if (checkout / ".git").exists() else []
    # Its config names a checkout that may be gone.
    found += [Git(store, {"GIT_DIR": ".", "GIT_WORK_TREE": "."})] if store.is_dir() else []
    asked = ("cat-file", "-e", commit)
    found = list(map(without_fetching, found))
    return next((git for git in found if not git.run(*asked, ok=(0, 1, 128)).returncode), None)
