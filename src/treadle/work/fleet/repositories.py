"""Finds the repository on this machine in which a fleet session's work is read and merged."""

import asyncio
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.clones import Workspace
from treadle.core.errors import UsageError
from treadle.runtime.resources import SharedResources
from treadle.store.sessions import SessionRow
from treadle.util.files import digest, write_whole
from treadle.work.fleet import FOLDER
from treadle.workspace.git import Git, GitError, checkout_of
from treadle.workspace.locks import locked
from treadle.workspace.remote_clones import NETWORK_SECONDS, init

_ADDRESS = re.compile(r"(?:\w+://)?(?:[^@/]*@)?([^:/]*)(?::\d+/|[:/])/*(.*?)(?:\.git)?/*")


class Repository(NamedTuple):
    top: Path
    is_users: bool
    # The clone's own name for the remote, which may sign in another way, or else its address.
    remote: str

    def fetch(self, *wanted: str) -> None:
        flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=")
        Git(self.top).run("fetch", *flags, "--", self.remote, *wanted, seconds=NETWORK_SECONDS)

    def tip(self, branch: str, seconds: float = NETWORK_SECONDS) -> str | None:
        """Asks the remote where a branch is."""
        ref = f"refs/heads/{branch}"
        listed = Git(self.top).run("ls-remote", "--", self.remote, ref, seconds=seconds).stdout
        pairs = map(str.split, listed.decode(errors="replace").splitlines())
        return next((id for id, name in pairs if name == ref), None)

    def push(self, refspec: str) -> None:
        Git(self.top).run("push", "--quiet", "--", self.remote, refspec, seconds=NETWORK_SECONDS)


class ChosenDirectory:
    """The directory that the user has named with -C, if any."""

    def __init__(self, runtime: SharedResources) -> None:
        self.path: Path | None = None


def folder_for(home: Path, workspace: Workspace) -> Path:
    return home.resolve() / FOLDER / digest(workspace.remote, 16)


def find_repository(home: Path, row: SessionRow, chosen: Path | None) -> Repository:
    """Takes the chosen clone, the current directory's, the last one used or the submitter's.

    With none of them, the work is fetched into the home.
    """
    workspace = Workspace.of(row.settings)
    folder = folder_for(home, workspace)
    record, last = folder / "clone.json", None
    with suppress(OSError, ValueError, TypeError):
        last = Path(json.loads(record.read_text()))
    usual = [last, Path(row.settings.project)]
    with suppress(FileNotFoundError):
        usual.insert(0, Path.cwd())
    for directory in filter(None, [chosen] if chosen else usual):
        if found := _clone_around(home, directory, workspace):
            if found.top != last:
                with locked(folder / "lock"):
                    write_whole(record, json.dumps(str(found.top)))
            return found
    if chosen:
        hint = "Name a clone of it, or leave out -C."
        raise UsageError(f"{chosen} is in no clone of {workspace.remote}", hint)
    own = folder / "objects.git"
    with locked(folder / "lock"):
        if not (own / "objects").exists():
            init(Git(folder), workspace.start, "--bare", own.name)
    return Repository(own, False, workspace.remote)


async def _in_use(runtime: SharedResources, row: SessionRow) -> Repository:
    chosen = runtime.shared(ChosenDirectory).path
    return await asyncio.to_thread(find_repository, runtime.home, row, chosen)


async def has_commit(runtime: SharedResources, row: SessionRow, commit: str) -> bool:
    git = Git((await _in_use(runtime, row)).top)
    return bool(commit and await asyncio.to_thread(git.commit_id, commit))


async def users_clone(runtime: SharedResources, row: SessionRow) -> str | None:
    found = await _in_use(runtime, row)
    return str(found.top) if found.is_users and not row.parent else None


def _clone_around(home: Path, directory: Path, workspace: Workspace) -> Repository | None:
    top = checkout_of(directory.resolve()) if directory.is_dir() else None
    # A run may have written anything in a checkout of the home's.
    if top is None or top.is_relative_to(home.resolve() / "worktrees"):
        return None
    with suppress(GitError):
        git = Git(top)
        for name in git.text("remote").splitlines():
            if _is_same(git.text("remote", "get-url", "--", name), workspace.remote, top):
                return Repository(top, True, name)
        if git.commit_id(workspace.start):
            return Repository(top, True, workspace.remote)
    return None


def _is_same(address: str, other: str, top: Path) -> bool:
    """Whether two addresses name one repository, as one for ssh and one for https may."""
    if os.path.exists(top / address):
        address = str((top / address).resolve())
    ours, theirs = (_ADDRESS.fullmatch(each.lower()) for each in (address, other))
    return bool(ours and theirs and ours.groups() == theirs.groups())
