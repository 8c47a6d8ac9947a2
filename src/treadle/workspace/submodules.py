"""A worktree's submodules: clones of the checkout's, which borrow its objects and write to none."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from treadle.workspace import copying, repository
from treadle.workspace.git import Git, GitError
from treadle.workspace.repository import open_checkout

MODE = "160000"


def check_out(source: Path, target: Path, lock: int) -> Iterator[tuple[Path, str]]:
    """Gives `target` the submodules of `source`. Yields each, with why if it stays missing."""
    if not (target / ".gitmodules").exists():
        return
    git = open_checkout(target, lock)
    for path, commit in _listed(git).items():
        theirs, ours = source / path, target / path
        if not (ours / ".git").exists():
            if not (theirs / ".git").exists():
                yield ours, "a submodule that your checkout lacks too"
                continue
            try:
                _clone(git, theirs, path, commit)
            except GitError as error:
                yield ours, f"a submodule that could not be checked out: {error.message}"
                continue
        yield ours, ""
        yield from check_out(theirs, ours, lock)


def _listed(git: Git) -> dict[str, str]:
    entries = (line.split("\t", 1) for line in git.fields("ls-files", "-z", "--stage"))
    return {path: about.split()[1] for about, path in entries if about.startswith(MODE)}


def _clone(git: Git, theirs: Path, path: str, commit: str) -> None:
    """It is made beside its place and moved there whole, with its git folder where git puts it."""
    ours = git.folder / path
    store = Path(git.text("rev-parse", "--absolute-git-dir"), "modules", path)
    draft = store.with_name(f"{store.name}.draft")
    copying.remove(draft, store)
    store.parent.mkdir(parents=True, exist_ok=True)
    options = ("--quiet", "--shared", "--no-checkout", "--template=", f"--separate-git-dir={store}")
    git.run("clone", *options, "--", str(theirs), str(draft))
    own = open_checkout(draft, *git.locks)
    own.run("checkout", "--quiet", "--detach", commit)
    if url := Git(theirs).text("config", "remote.origin.url", ok=(0, 1)):
        own.run("config", "remote.origin.url", url)
    with suppress(FileNotFoundError):
        ours.rmdir()
    shutil.move(draft, ours)


def holding_work(git: Git, source: Path) -> Iterator[str]:
    """Those with changes, or at a commit that neither their remote nor `source` has."""
    for path in _listed(git) if (git.folder / ".gitmodules").exists() else ():
        if os.path.exists(git.folder / path / ".git"):
            own, theirs = open_checkout(git.folder / path), source / path
            head = repository.commit_id(own, "HEAD") or "HEAD"
            is_theirs = (theirs / ".git").exists() and repository.commit_id(Git(theirs), head)
            unpushed = ("rev-list", "-1", "--ignore-missing", head, "--not", "--remotes")
            if repository.uncommitted(own) or (not is_theirs and own.text(*unpushed)):
                yield path
            yield from (f"{path}/{inner}" for inner in holding_work(own, theirs))
