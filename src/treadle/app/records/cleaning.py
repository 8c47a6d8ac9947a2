"""Frees what is old and that nothing needs. A session's log is never among it."""

import asyncio
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from treadle.app.merging import remove_merged_worktrees
from treadle.app.submitting import remove_left_clones
from treadle.core.content import Value
from treadle.jobs.keepers import KEY, Keepers
from treadle.kernel import inputs, process
from treadle.kernel.feature import INPUT, KERNEL
from treadle.runtime.runtime import Runtime
from treadle.store import firings, jobs, log, sessions
from treadle.store.database import Tx
from treadle.workspace import snapshots

DEFAULT_DAYS = 14
# A file system's clock can be this far behind the log's.
CLOCK_SLACK_SECONDS = 2.0
# A random key is in a log before its job starts. Any other, such as a hook's, is worked out anew.
_RANDOM_KEY = re.compile(r"[0-9a-f]{32}")

Kind = Literal["job", "snapshot", "worktree", "kernel", "input", "baseline", "consult"]
_BELONGINGS: tuple[tuple[Kind, str], ...] = (
    ("kernel", process.FOLDER),
    ("input", inputs.FOLDER),
    ("baseline", "originals"),
)


class Freed(Value, frozen=True):
    kind: Kind
    name: str
    count: int = 1


class Report(Value, frozen=True):
    dry_run: bool
    freed: list[Freed]
    # Snapshots share their content, so only the size of job output is known.
    job_bytes: int
    # The old jobs that stay, by key, each with the reason.
    kept: dict[str, str]


class Needs(NamedTuple):
    """What the runs that can still go on rely on. A missing claim would mean "never ran"."""

    keys: set[str]
    # When the earliest of those runs began.
    since: float


async def collect(runtime: Runtime, older_than: float, dry_run: bool = False) -> Report:
    """`older_than` is in seconds."""
    before, home = time.time() - older_than, runtime.home
    # The folders are listed first, so the log that is then read names each that it ever will.
    folders = await asyncio.to_thread(_old_jobs, runtime.keepers, before)
    consults = await runtime.db.write(_clear_consults, dry_run)
    needs = await runtime.db.read(_needs)
    sizes, kept = await asyncio.to_thread(_free_jobs, runtime.keepers, folders, needs, dry_run)
    pruned = await asyncio.to_thread(
        snapshots.prune, home, min(before, needs.since), dry_run=dry_run
    )
    belongings = await runtime.db.read(_unused, runtime, min(before, needs.since), before)
    for item in [] if dry_run else belongings:
        await asyncio.to_thread(_remove, Path(item.name))
    worktrees = await remove_merged_worktrees(runtime, before, dry_run)
    worktrees += await remove_left_clones(runtime, before, dry_run)
    freed = [
        *(Freed("job", key) for key in sizes),
        *([Freed("snapshot", str(home / "snapshots"), pruned)] if pruned else []),
        *(Freed("worktree", str(path)) for path in worktrees),
        *belongings,
        *(Freed("consult", id) for id in consults),
    ]
    return Report(dry_run, freed, sum(sizes.values()), kept)


def _old_jobs(keepers: Keepers, before: float) -> dict[str, tuple[float, int]]:
    """For each job's key, when it last wrote and how many bytes it holds."""
    found = {}
    for folder in keepers.folder.glob("*"):
        with suppress(OSError):
            files = [path.lstat() for path in folder.iterdir()]
            wrote = max(status.st_mtime for status in (folder.stat(), *files))
            if KEY.fullmatch(folder.name) and wrote < before:
                found[folder.name] = wrote, sum(status.st_size for status in files)
    return found


def _clear_consults(tx: Tx, dry_run: bool) -> list[str]:
    rows = sessions.select(tx, "WHERE kind = ?", sessions.CONSULT)
    left = [row.id for row in rows if not row.held]
    for id in [] if dry_run else left:
        sessions.delete(tx, id)
    return left


def _needs(tx: Tx) -> Needs:
    keys, since = {job.started.key for job in jobs.all_open(tx)}, float("inf")
    keys.update(firing.id for firing in firings.unstarted(tx))
    for row in sessions.select(tx, "WHERE kind != ? OR holder IS NOT NULL", sessions.CONSULT):
        if _can_go_on(row):
            state = log.load(tx, row.id)
            # A feature keeps the keys of its jobs in its notes, in a form of its own.
            keys.update(_RANDOM_KEY.findall(msgspec.json.encode(state.notes).decode()))
            keys.update(call.intent.key for call in state.calls.values() if call.intent)
            # It may have been silent since an earlier run, and still have begun this one's cell.
            if kernel := state.notes.get(KERNEL):
                keys.add(kernel["key"])
            since = min(since, _began(tx, row) - CLOCK_SLACK_SECONDS)
    return Needs(keys, since)


def _can_go_on(row: sessions.SessionRow) -> bool:
    return row.held or (row.resumable and not row.parent) or not row.finished


def _unused(tx: Tx, runtime: Runtime, written_before: float, used_before: float) -> list[Freed]:
    """The kernels' saves, inputs and copies of protected files that only old sessions have.

    An input is stored before a log names it, so what was written lately stays too.
    """
    old = [
        Freed(kind, str(path))
        for kind, folder in _BELONGINGS
        for path in sorted((runtime.home / folder).glob("*"))
        if _written_before(path, written_before)
    ]
    rows = sessions.select(tx, "") if old else []
    roots = {row.root for row in rows if _can_go_on(row) or row.updated >= used_before}
    used = set[str]()
    for row in rows:
        kernel = process.folder_of(runtime, row)
        if row.root in roots or kernel.exists():
            notes = log.load(tx, row.id).notes
            runs = KERNEL in notes and not runtime.keepers.job(notes[KERNEL]["key"]).facts().gone
            if row.root in roots or runs:
                given = (notes.get(INPUT), row.settings.options.get(INPUT))
                used.update([row.root, kernel.name], (each["id"] for each in given if each))
    return [item for item in old if Path(item.name).name not in used]


def _written_before(path: Path, moment: float) -> bool:
    with suppress(FileNotFoundError):
        return path.lstat().st_mtime < moment
    return False


def _began(tx: Tx, row: sessions.SessionRow) -> float:
    """A run that goes on after a provider's failure relies on the one before it."""
    (first,) = log.read(tx, row.id, row.run_seq - 1, 1)
    return row.created if getattr(first.event, "continues", False) else first.at


def _free_jobs(
    keepers: Keepers, folders: dict[str, tuple[float, int]], needs: Needs, dry_run: bool
) -> tuple[dict[str, int], dict[str, str]]:
    sizes, kept = {}, {}
    for key, (wrote, size) in sorted(folders.items()):
        if not keepers.job(key).facts().gone:
            kept[key] = "it still runs"
        elif key in needs.keys or (not _RANDOM_KEY.fullmatch(key) and wrote >= needs.since):
            kept[key] = "an unfinished run may need its result"
        else:
            sizes[key] = size
            if not dry_run:
                _remove(keepers.folder / key)
    return sizes, kept


def _remove(path: Path) -> None:
    # Another clean-up may be at work too.
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
