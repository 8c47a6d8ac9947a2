"""Finds the clones in a home, and removes those that the rules let go, with their jobs."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.cleanup import session_files
from treadle.cleanup.fleet.rules import CloneFacts, SessionFacts, SweepOptions, why_clone_stays
from treadle.cleanup.fleet.trees import Tree, WorkspaceHistory, read_tree, read_workspace_history
from treadle.cleanup.remove_files import remove_jobs
from treadle.clones import Workspace
from treadle.core.content import Value
from treadle.core.errors import TreadleError
from treadle.jobs.client import KEY
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import URL_VARIABLE, Tx
from treadle.util.files import digest, remove_trees, write_whole
from treadle.workspace import remote_clones, snapshots
from treadle.workspace.git import GitError, open_checkout
from treadle.workspace.worktrees.lifecycle import is_merged
from treadle.workspace.worktrees.worktree import Worktree

LABEL = "session.json"
GONE = ".gone"
_NAME = re.compile(r"([^@]+)@[\w-]+")


class Label(Value, frozen=True):
    """Says whose a clone is, and what else they have in this home, for when the log is deleted."""

    # A digest of the store's address. To any other store, the session only looks deleted.
    store: str
    created: float
    sessions: list[str]
    jobs: list[str]


class Clone(Value, frozen=True):
    session: str
    own: Worktree
    # The worktrees that keep their commits in it, such as a team's.
    linked: list[Worktree]

    @property
    def root(self) -> str:
        return sessions.root_of(self.session)

    @property
    def checkouts(self) -> list[Worktree]:
        return [self.own, *self.linked]

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.own.folder.stat().st_mtime

    @property
    def label(self) -> Label | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.own.folder / LABEL).read_bytes(), type=Label)
        return None


def find_clones(home: Path) -> list[Clone]:
    every = [Worktree(folder) for folder in sorted(home.resolve().glob("worktrees/*"))]
    origins = {}
    for each in every:
        with suppress(OSError, ValueError):
            origins[each] = each.origin

    def made_from(top: Worktree) -> Iterator[Worktree]:
        for each in (each for each, origin in origins.items() if origin == top.path):
            yield each
            yield from made_from(each)

    named = ((_NAME.fullmatch(each.folder.name), each) for each in every)
    return [
        Clone(name[1].replace("+", sessions.CHILD_MARK), each, list(made_from(each)))
        for name, each in named
        if name and not origins.get(each)
    ]


async def sweep_clones(
    runtime: Runtime, options: SweepOptions, roots: Collection[str] | None = None
) -> dict[Path, str]:
    """Returns, for each checkout, why it stays, or "" if it went. With `roots`, only of those."""
    clones = await asyncio.to_thread(find_clones, runtime.home)
    verdicts: dict[Path, str] = {}
    for root in sorted({each.root for each in clones if roots is None or each.root in roots}):
        own = [each for each in clones if each.root == root]
        try:
            tree = await runtime.db.read(read_tree, root, options)
            for clone in own:
                reason = await _sweep(runtime, clone, tree, options)
                verdicts |= {each.path: reason for each in clone.checkouts}
        except (OSError, TreadleError, msgspec.ValidationError) as error:
            reason = f"it could not be freed: {getattr(error, 'message', error)}"
            verdicts = {each.own.path: reason for each in own} | verdicts
    if roots is None and not options.dry_run:
        # What a crash left. A folder that was set aside just now may yet be put back.
        home, moment = runtime.home.resolve(), time.time() - 60
        for path in (*home.glob(f"worktrees/*@*{GONE}"), *home.glob(f"sandbox/*{GONE}")):
            with suppress(FileNotFoundError):
                if path.stat().st_ctime < moment:
                    await asyncio.to_thread(remove_trees, path)
    return verdicts


async def _sweep(runtime: Runtime, clone: Clone, tree: Tree | None, options: SweepOptions) -> str:
    """Removes a clone if the rules let it go. Returns why it stays, or "" if it went."""
    older_than, dry_run = options.older_than, options.dry_run
    url, label = runtime.env.get(URL_VARIABLE, "").strip(), clone.label
    owner = tree and tree.owner(clone.session)
    if not (tree and owner) or (label and label.created != owner.created):
        return await _sweep_orphan(runtime, clone, url, options, name_is_reused=bool(owner))

    def read(tx: Tx) -> tuple[WorkspaceHistory, Label]:
        rows = tree.working_in(owner.id)
        keys = (key for row in rows for key in session_files.job_keys(tx, runtime.job_client, row))
        here = sorted({key for key in keys if (runtime.job_client.folder / key).exists()})
        new = Label(digest(url), owner.created, [row.id for row in rows], here)
        return read_workspace_history(tx, owner.id), new

    history, new = await runtime.db.read(read)
    workspace, standing = Workspace.of(owner.settings), tree.standings[owner.id]
    tops = {str(each.path) for each in clone.checkouts}
    left = [at for at, each in history.workspaces if tops.intersection(each.former)]
    facts = CloneFacts(
        "current" if workspace.top in tops else "left" if left else "unrecorded",
        standing,
        time.time() - left[0] if left else clone.idle_seconds,
        session_files.has_running_command(runtime.job_client, new.jobs),
        pushed=True,
    )
    if facts.place == "unrecorded" and owner.held:
        # Its session may have made it for a check.
        facts = replace(facts, idle=0)
    elif facts.place != "unrecorded" and new != label and not dry_run:
        write_whole(clone.own.folder / LABEL, msgspec.json.encode(new).decode())
    # Git is asked only if the answer matters.
    if why_clone_stays(facts, older_than) != why_clone_stays(
        replace(facts, pushed=False), older_than
    ):
        facts = replace(facts, pushed=await asyncio.to_thread(_is_pushed, clone, history))
    if (reason := why_clone_stays(facts, older_than)) or dry_run:
        return reason
    is_last = not standing.at_work and (facts.place == "current" or not workspace.is_in(runtime))

    async def is_unchanged() -> bool:
        now = await runtime.db.read(read_tree, clone.root)
        row = now and now.owner(owner.id)
        if not (now and row) or Workspace.of(row.settings).top != workspace.top:
            return False
        return not is_last or (row.seq == owner.seq and not now.standings[row.id].at_work)

    removed = await _remove(runtime, clone, new if is_last else None, is_unchanged)
    return "" if removed else f"session {owner.id} has gone on meanwhile"


async def _sweep_orphan(
    runtime: Runtime, clone: Clone, url: str, options: SweepOptions, *, name_is_reused: bool
) -> str:
    """As `_sweep`, for a clone whose session the store at `url` does not have."""
    label, idle = clone.label, clone.idle_seconds
    is_deleted = label is not None and label.store == digest(url)
    # Without the fleet's store, nothing can be told of any clone.
    is_old = bool(url) and not label and idle >= options.older_than
    session = SessionFacts(clone.session, old=is_old)
    facts = CloneFacts("deleted" if is_deleted else "unknown", session, idle, False, False)
    if not (reason := why_clone_stays(facts, options.older_than)) and not options.dry_run:
        # A newer session of the same name has the same sandbox folder.
        rest = replace(label, sessions=[]) if label and name_is_reused else label
        await _remove(runtime, clone, rest)
    return reason


def _is_pushed(clone: Clone, history: WorkspaceHistory) -> bool:
    """Whether its files are those of a recorded snapshot, and no worktree beside has more."""
    tops = {each.top for _, each in history.workspaces}
    main = next((each for each in reversed(clone.checkouts) if str(each.path) in tops), clone.own)
    with suppress(GitError, OSError):
        git = open_checkout(main.path)
        names = "".join(f"{each.commit}\n" for each in history.snapshots).encode()
        found = git.text("cat-file", "--batch-check=%(objectname)", input=names).splitlines()
        if recorded := [id for id in found if not id.endswith("missing")]:
            is_same = remote_clones.snapshot(main.path, recorded[-1]) == recorded[-1]
        else:
            starts = {each.start for _, each in history.workspaces}
            is_same = git.commit_id("HEAD") in starts and not git.uncommitted_paths()
        others = (each for each in clone.linked if each != main and each.ready)
        return (
            is_same
            and not remote_clones.has_more_than_files(git)
            and all(
                is_merged(each) and not open_checkout(each.path).uncommitted_paths()
                for each in others
            )
        )
    return False


async def _always() -> bool:
    return True


async def _remove(
    runtime: Runtime,
    clone: Clone,
    rest: Label | None,
    is_unchanged: Callable[[], Awaitable[bool]] = _always,
) -> bool:
    """Removes a clone with its undo snapshots, and the jobs and sandbox folders of `rest`.

    The folders are set aside before the store is asked for the last time. So a run that starts
    meanwhile either is seen, and gets them back, or finds no clone and makes another.
    """
    home, job_client = runtime.home.resolve(), runtime.job_client
    sandboxes = (
        [session_files.sandbox_folder(job_client, id) for id in rest.sessions] if rest else []
    )
    aside: dict[Path, Path] = {}
    if not await is_unchanged():
        return False
    try:
        for folder in (*sandboxes, *(each.folder for each in reversed(clone.checkouts))):
            with suppress(FileNotFoundError):
                aside[folder] = folder.rename(f"{folder}@{os.urandom(3).hex()}{GONE}")
        if not await is_unchanged():
            return False
        doomed, aside = aside, {}
    finally:
        for folder, moved in aside.items():
            with suppress(OSError):
                moved.rename(folder)
    holders = (
        key for at in sandboxes if at in doomed for key in session_files.holder_keys(doomed[at])
    )
    await remove_jobs(job_client, [*filter(KEY.fullmatch, rest.jobs if rest else ()), *holders])
    stores = (snapshots.store_at(home, each.path, each.path).path for each in clone.checkouts)
    await asyncio.to_thread(remove_trees, *doomed.values(), *stores)
    return True
