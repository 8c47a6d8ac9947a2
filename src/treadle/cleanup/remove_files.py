"""Removes the files of a session whose rows are gone. Each step can be done again."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from treadle.cleanup import session_files
from treadle.core.content import Value
from treadle.core.errors import StoreError
from treadle.daemon.discovery import LOG_FILE
from treadle.evals.isolation import copies
from treadle.jobs.client import JobClient
from treadle.jobs.folder import use_up_ticket
from treadle.runtime import restored_store, variables
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.undo import intervals
from treadle.util.files import remove_trees
from treadle.workspace import git_state, snapshots
from treadle.workspace.git import Git, GitError
from treadle.workspace.snapshots.store import possible_stores
from treadle.workspace.worktrees import kept
from treadle.workspace.worktrees.lifecycle import destroy_worktree
from treadle.workspace.worktrees.worktree import Worktree

HISTORY_FILE = "history.jsonl"


class SessionFiles(Value, frozen=True):
    """All that a session left in the home. Apart from ids and typed text, these are file names."""

    # The root first, and when it was created.
    sessions: list[str]
    created: float
    jobs: list[str]
    kernels: list[str]
    intent_lists: list[str]
    worktrees: list[str]
    # The snapshots of those worktrees.
    own_stores: list[str]
    # Other sessions may have these too.
    inputs: list[str]
    stores: dict[str, intervals.SnapshotRefs]
    # Entries of the terminal's history.
    typed: list[str]
    # Without this, what may be shared is left to `gc`, and freed pages to the store's next writes.
    thorough: bool = True


def typed_in(home: Path, messages: Collection[str]) -> list[str]:
    """Finds the entries of the terminal's history that became one of these messages."""

    def became(entry: str, message: str) -> bool:
        # A mention adds its file after the text, and a shell command is quoted in a notice.
        quoted = entry.startswith("!") and f"\n$ {entry[1:].strip()}\n" in message
        return quoted or message.strip() == entry or message.startswith(f"{entry}\n")

    entries = set()
    with suppress(FileNotFoundError):
        for line in (home / HISTORY_FILE).read_bytes().splitlines():
            with suppress(ValueError):
                entries.add(str(json.loads(line)).strip())
    return sorted(each for each in entries if any(became(each, said) for said in messages))


async def remove_session_files(
    runtime: Runtime, found: SessionFiles, *, id_is_taken: bool = False
) -> None:
    """Stops its jobs and removes its files. With `id_is_taken`, a newer session has its id."""
    job_client, home = runtime.job_client, runtime.home.resolve()
    ids = [] if id_is_taken else found.sessions
    sandboxes = [session_files.sandbox_folder(job_client, id) for id in ids]
    keys = [*found.jobs, *(key for each in sandboxes for key in session_files.holder_keys(each))]
    await remove_jobs(job_client, keys)
    paths = [
        *(
            path
            for path in job_client.folder.glob(".input-*")
            if path.name[7:].startswith((*keys,))
        ),
        *(job_client.folder / restored_store.FOLDER / name for name in found.intent_lists),
        *(home / "kernels" / name for name in found.kernels),
        *(home / "originals" / id for id in ids[:1]),
        *(variables.path_of(home, id) for id in ids),
        *(home / "snapshots" / name for name in found.own_stores if not id_is_taken),
        *sandboxes,
    ]

    def remove_own() -> None:
        for name in [] if id_is_taken else found.worktrees:
            _remove_worktree(Worktree.named(home, name))
            paths.append(home / "worktrees" / name)
        for id in ids[:1]:
            copies.remove_all(home, id)
        remove_trees(*paths)

    await asyncio.to_thread(remove_own)
    if found.thorough:
        await _remove_shared(runtime, found)
        await asyncio.to_thread(_blank_mentions, home, found)
        await runtime.db.wipe()
    if left := [path for path in paths if path.exists()]:
        hint = "The session is deleted. Remove that yourself, or `treadle gc` tries again."
        raise StoreError(f"cannot remove {left[0]}", hint)


async def remove_jobs(job_client: JobClient, keys: Collection[str]) -> None:
    """Stops these jobs, and removes their output."""
    await asyncio.gather(*(job.stop() for job in map(job_client.job, keys) if not job.state().gone))

    def remove() -> None:
        for key in keys:
            use_up_ticket(str(job_client.folder / key))
        remove_trees(*(job_client.folder / key for key in keys))

    await asyncio.to_thread(remove)


def _remove_worktree(worktree: Worktree) -> None:
    origin = worktree.origin
    # Without `ready`, a branch of that name is not its own. Its repository may be gone, too.
    if (worktree.folder / "ready").exists() and origin and origin.is_dir():
        try:
            destroy_worktree(worktree)
        except GitError:
            # Git no longer lists it.
            with suppress(GitError), worktree.git(origin) as git:
                git.run("branch", "-D", worktree.branch)
    if origin:
        with suppress(GitError):
            for ref in kept.refs_of(git := Git(origin), worktree):
                git.run("update-ref", "-d", ref)
    for fork in worktree.folder.parent.glob("*/forked"):
        if fork.read_text() == worktree.folder.name:
            fork.unlink()


async def _remove_shared(runtime: Runtime, found: SessionFiles) -> None:
    home = runtime.home.resolve()
    stores = {home / "snapshots" / name: own for name, own in found.stores.items()}
    stores = {path: own for path, own in stores.items() if path.exists()}
    if not (stores or found.inputs):
        return
    needed = await runtime.db.read(session_files.find_needs, runtime.job_client, 0)
    named, written = await runtime.db.read(_stores_in_use, home)

    def work() -> None:
        for path in {home / "inputs" / id for id in found.inputs} - needed.paths.keys():
            path.unlink(missing_ok=True)
        remove_trees(*(stores.keys() - named - written))
        for path in stores.keys() & named - written:
            store = snapshots.SnapshotStore(path, path, path)
            snapshots.drop(store, stores[path].snapshots, keep=needed.snapshots)
            git_state.drop(store, stores[path].git_states - needed.git_states)
        if stores.keys() & (named | written):
            # No log names the snapshots that a diff or a goal took, so all such go.
            before = min(time.time(), needed.unnamed_since)
            snapshots.prune(home, before, keep=needed.snapshots)
            git_state.prune(home, before, needed.git_states)

    await asyncio.to_thread(work)


def _stores_in_use(tx: Tx, home: Path) -> tuple[set[Path], set[Path]]:
    """Finds the snapshot stores that a log names, and those to which a runner may be adding."""
    named, written = set[Path](), set[Path]()
    for row in sessions.select(tx, ""):
        named.update(store.path for store in intervals.snapshot_refs(tx, home, row.id))
        if row.held:
            written.update(store.path for store in possible_stores(home, Path(row.settings.cwd)))
    return named, written


def _blank_mentions(home: Path, found: SessionFiles) -> None:
    # An id can be a common word, so it counts only where it stands as a whole.
    id = re.compile(rf"(?<![\w.-]){re.escape(found.sessions[0])}(?![\w-]|\.\w)")

    def was_typed(entry: object) -> bool:
        text = str(entry).strip()
        return text in found.typed or (text.startswith(("/", "!")) and bool(id.search(text[1:])))

    def is_logged(entry: object) -> bool:
        return any(map(id.search, map(str, entry.values() if isinstance(entry, dict) else [entry])))

    _blank(home / HISTORY_FILE, was_typed, b"")
    for log in home.glob(f"{LOG_FILE}*"):
        _blank(log, is_logged, b"{}")


def _blank(path: Path, goes: Callable[[object], bool], filler: bytes) -> None:
    """Overwrites lines where they stand, since another process may be appending to the file."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        offset = 0
        for line in file.readlines():
            try:
                entry = json.loads(line)
            except ValueError:
                entry = line.decode(errors="replace")
            if goes(entry):
                size = len(line.rstrip(b"\r\n"))
                file.seek(offset)
                file.write(filler.ljust(size)[:size])
            offset += len(line)
