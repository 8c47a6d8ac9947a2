"""Removes the refs of deleted sessions.

Only the log says which refs are a session's, so that is written down before the log goes. The
record stays until the remote has deleted them, and each `gc` on this machine tries again.
"""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.cleanup.fleet import refs
from treadle.cleanup.fleet.refs import TreeRefs
from treadle.cleanup.fleet.rules import DAY, HOUR, SessionFacts
from treadle.clones import ONLY_IN_CLONE
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.util.files import digest, write_whole
from treadle.workspace.git import GitError

FOLDER = "deleted-refs"
# Then a remote that is away, or forbids deleting, is asked no more.
PATIENCE_SECONDS = 30 * DAY


async def losses(runtime: Runtime, root: str) -> list[str]:
    """Says what deleting the session would drop from its remote, and from workers' clones."""
    if not (tree := await runtime.db.read(refs.read_refs, root)):
        return []
    found = await runtime.db.read(_only_in_clones, tree)
    if any(each.snapshots for each in tree.pushers):
        found += await asyncio.to_thread(refs.work_on_no_branch, runtime.home, tree)
    return found


def _only_in_clones(tx: Tx, tree: TreeRefs) -> list[str]:
    wanted = (each.standing.id for each in tree.pushers if not (each.lost or each.standing.spent))
    return [
        f"the work that only a worker's clone of {id} has, such as a stash or another branch"
        for id in wanted
        for note in select_events(tx, id, (), [ONLY_IN_CLONE.name])[-1:]
        if ONLY_IN_CLONE.decode(getattr(note.event, "value", None))
    ]


async def note_refs(runtime: Runtime, root: str) -> None:
    if tree := await runtime.db.read(refs.read_refs, root):
        gone = [
            replace(e, standing=SessionFacts(e.standing.id, discarded=True)) for e in tree.pushers
        ]
        (folder := runtime.home / FOLDER).mkdir(mode=0o700, exist_ok=True)
        record = msgspec.json.encode(replace(tree, pushers=gone)).decode()
        await asyncio.to_thread(write_whole, folder / digest(f"{root} {tree.created}"), record)


async def remove_refs(
    runtime: Runtime, dry_run: bool = False, only: str | None = None
) -> dict[str, str]:
    """Returns, for each ref of a deleted session, why it stays, or "" if it went."""
    verdicts: dict[str, str] = {}
    for path in sorted((runtime.home / FOLDER).glob("[!.]*")):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            tree = msgspec.json.decode(path.read_bytes(), type=TreeRefs)
            if only not in (None, tree.root):
                continue
            age = time.time() - path.stat().st_mtime
            row = await runtime.db.read(sessions.get, tree.root)
            if row and row.created == tree.created:
                # The deletion was refused or cut off, unless it is under way.
                is_settled = age > HOUR
            else:
                own, is_settled = await asyncio.to_thread(_remove, runtime.home, tree, dry_run)
                verdicts |= own
            if (is_settled or age > PATIENCE_SECONDS) and not dry_run:
                path.unlink()
    return verdicts


def _remove(home: Path, tree: TreeRefs, dry_run: bool) -> tuple[dict[str, str], bool]:
    """Returns the verdicts, and whether nothing is left to try."""
    try:
        tips = refs.list_remote(tree.remote)
        verdicts = refs.judge(home, tree, tips)
        doomed = {ref: tips[ref] for ref, reason in verdicts.items() if not reason}
        refused = refs.delete_refs(tree.remote, doomed) if doomed and not dry_run else {}
        return verdicts | refused, not refused
    except GitError as error:
        return {tree.remote: f"the refs of {tree.root} could not be freed: {error.message}"}, False
