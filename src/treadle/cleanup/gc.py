"""Frees what is old and that nothing needs. A session's log is never among it.

Whatever needs no disk space comes first, and one failure holds up nothing else.
"""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from treadle.cleanup import delete, session_files
from treadle.cleanup.attempts import remove_old_attempts
from treadle.cleanup.fleet import sweep
from treadle.cleanup.fleet.clones import find_clones
from treadle.cleanup.fleet.rules import SweepOptions
from treadle.cleanup.session_files import Needs
from treadle.core.content import Value
from treadle.core.errors import TreadleError
from treadle.jobs.client import KEY, JobClient
from treadle.jobs.folder import SEAL, TICKET
from treadle.runtime import restored_store
from treadle.runtime.runtime import Runtime
from treadle.store import log, sessions, sqlite
from treadle.store.database import Tx
from treadle.util.files import is_folder, remove_trees
from treadle.work import trial_id
from treadle.work.discard import remove_if_discarded
from treadle.workspace import git_state, snapshots
from treadle.workspace.git import GitError
from treadle.workspace.worktrees import kept
from treadle.workspace.worktrees.lifecycle import prune_worktrees
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_for

DEFAULT_DAYS = 14
# No log names these jobs, so their age says whether an unfinished run has started them.
_UNLOGGED = "hook-"
# The further attempts of a loop's pre-check.
_ATTEMPT = re.compile(r"-\d+$")

Kind = Literal[
    "job", "snapshot", "worktree", "kernel", "input", "baseline", "consult", "sandbox", "leftover",
    "clone", "ref", "cache",
]  # fmt: skip
_FOLDERS: tuple[tuple[Kind, str], ...] = (
    ("kernel", "kernels/*"),
    ("input", "inputs/*"),
    ("baseline", "originals/*"),
    ("sandbox", f"sandbox/{'[0-9a-f]' * 16}"),
)
# What is made again when it is wanted, and what a crash leaves.
_LEFTOVERS = (
    *("indexes/*", "sandbox/unshared/*", ".draft-*", "environments/.draft-*", "store.db.*.partial"),
    *("jobs/.draft-*", "jobs/.input-*", f"jobs/{TICKET}*", f"jobs/{SEAL}*"),
    "fetched/*/objects.git",
)


class Freed(Value, frozen=True):
    kind: Kind
    name: str
    count: int = 1


class Kept(Value, frozen=True):
    kind: Kind | Literal["session"]
    name: str
    reason: str


@dataclass
class Report:
    dry_run: bool
    freed: list[Freed]
    # Snapshots share their content, so only the size of job output is known.
    job_bytes: int
    # The old jobs that stay, by key, each with the reason.
    kept: dict[str, str]
    # Whatever else is old and stays.
    also_kept: list[Kept]


class Collection:
    """One clean-up. What is old is listed first, so the log that is then read names all of it."""

    def __init__(self, job_client: JobClient, older_than: float, dry_run: bool) -> None:
        self.report = Report(dry_run, [], 0, {}, [])
        self.before = time.time() - older_than
        self._job_client, self._home = job_client, job_client.folder.parent.resolve()
        self._jobs = _old_jobs(job_client, self.before)

    def free_files(self, needed: Needs) -> None:
        """Frees all that takes no write to the store."""
        self._free_jobs(needed)
        self._free_folders(needed)
        self._free_snapshots(needed)
        self._free_leftovers(needed)
        self.report.also_kept += (Kept("session", *each) for each in needed.damaged.items())

    @contextmanager
    def attempt(self, kind: Kind, name: object) -> Iterator[None]:
        try:
            yield
        except (OSError, TreadleError) as error:
            reason = getattr(error, "message", error)
            self.report.also_kept.append(Kept(kind, str(name), f"it could not be freed: {reason}"))

    def _free(self, kind: Kind, path: Path, name: str = "") -> None:
        with self.attempt(kind, path):
            if not self.report.dry_run:
                if is_folder(path):
                    remove_trees(path)
                else:
                    path.unlink(missing_ok=True)
                if path.exists():
                    raise OSError("some of its files cannot be removed")
            self.report.freed.append(Freed(kind, name or str(path)))

    def _free_jobs(self, needed: Needs) -> None:
        for key, (wrote, size) in sorted(self._jobs.items()):
            unlogged = key.startswith(_UNLOGGED) and wrote >= needed.since
            if self._runs(key):
                self.report.kept[key] = "it still runs"
            elif unlogged or not needed.keys.isdisjoint([key, _ATTEMPT.sub("", key)]):
                self.report.kept[key] = "an unfinished run may need its result"
            else:
                self._free("job", self._job_client.folder / key, key)
                self.report.job_bytes += size

    def _free_folders(self, needed: Needs) -> None:
        for kind, pattern in _FOLDERS:
            # An input is stored before a log names it.
            before = min(self.before, needed.unnamed_since) if kind == "input" else self.before
            for path in _older(self._home, pattern, before):
                reason = needed.paths.get(path)
                if reason is None and any(map(self._runs, session_files.holder_keys(path))):
                    reason = "commands may still run in it"
                if reason is None:
                    self._free(kind, path)
                elif reason:
                    self.report.also_kept.append(Kept(kind, str(path), reason))

    def _free_snapshots(self, needed: Needs) -> None:
        home, dry_run = self._home, self.report.dry_run
        before, folder = min(self.before, needed.unnamed_since), home / "snapshots"
        with self.attempt("snapshot", folder):
            if count := snapshots.prune(home, before, keep=needed.snapshots, dry_run=dry_run):
                self.report.freed.append(Freed("snapshot", str(folder), count))
        with self.attempt("snapshot", folder):
            git_state.prune(home, before, needed.git_states, dry_run=dry_run)
        self.report.also_kept += (Kept("snapshot", *each) for each in needed.undoable.items())

    def _free_leftovers(self, needed: Needs) -> None:
        before = min(self.before, time.time() - session_files.UNNAMED_SECONDS)
        for path in (each for name in _LEFTOVERS for each in _older(self._home, name, before)):
            key = path.name.removeprefix(TICKET).removeprefix(SEAL)
            if key not in needed.keys:
                self._free("leftover", path)
        for path in _older(self._home, f"jobs/{restored_store.FOLDER}/*", before):
            if path not in needed.paths:
                self._free("leftover", path)

    def _runs(self, key: str) -> bool:
        with suppress(OSError):
            return not self._job_client.job(key).state().gone
        return True


async def collect(
    runtime: Runtime, older_than: float, dry_run: bool = False, *, automatic: bool = False
) -> Report:
    """Frees what has been unused for `older_than` seconds. The daily one is `automatic`."""
    collection = await asyncio.to_thread(Collection, runtime.job_client, older_than, dry_run)
    report, before = collection.report, collection.before
    if not (automatic and _has_another_store(runtime)):
        needed = await runtime.db.read(session_files.find_needs, runtime.job_client, before)
        await asyncio.to_thread(collection.free_files, needed)
    with collection.attempt("clone", runtime.home / "worktrees"):
        # The daily one asks no remote. The workers see to those.
        options = SweepOptions(older_than, dry_run, automatic)
        swept = await sweep.sweep(runtime, options, "none" if automatic else "all")
        report.freed += (Freed(kind, name) for kind, name, reason in swept if not reason)
        report.also_kept += (Kept(*each) for each in swept if each.reason)
    with collection.attempt("worktree", runtime.home / "worktrees"):
        # A session's worktree can go only after those that were made from it.
        removed = await remove_old_attempts(runtime, before, dry_run=dry_run, automatic=automatic)
        removed += await remove_merged_worktrees(runtime, before, dry_run)
        report.freed += (Freed("worktree", str(path)) for path in removed)
        report.also_kept += await asyncio.to_thread(_kept_worktrees, runtime.home, before, removed)
    with collection.attempt("ref", "the kept commits of worktrees"):
        refs = await asyncio.to_thread(list, kept.prune(runtime.home, dry_run))
        report.freed += (Freed("ref", ref) for ref in refs)
    with collection.attempt("consult", "interrupted"):
        report.freed += (Freed("consult", id) for id in await _clear_consults(runtime, dry_run))
    if not dry_run:
        with collection.attempt("leftover", "the trial of a merge"):
            await _clear_merge_trials(runtime)
        with collection.attempt("leftover", runtime.home / delete.FOLDER):
            await delete.finish_interrupted(runtime)
    return report


def _has_another_store(runtime: Runtime) -> bool:
    """Whether sessions that this store does not know may need the home's jobs and snapshots."""
    is_local = isinstance(runtime.db, sqlite.Sqlite)
    return not is_local and (runtime.home / sqlite.FILE_NAME).exists()


def collect_on_full_disk(home: Path, older_than: float, dry_run: bool) -> Report:
    """Frees files on a disk so full that the store cannot be opened."""
    job_client = JobClient(home / "jobs")
    collection = Collection(job_client, older_than, dry_run)
    with sqlite.view_on_full_disk(home) as tx:
        needed = session_files.find_needs(tx, job_client, collection.before)
    collection.free_files(needed)
    return collection.report


def _old_jobs(job_client: JobClient, before: float) -> dict[str, tuple[float, int]]:
    """Returns, for each old job's key, when it last wrote and how many bytes it holds."""
    found = {}
    for folder in job_client.folder.glob("[!.]*"):
        with suppress(OSError):
            files = [path.lstat() for path in folder.iterdir()]
            wrote = max(status.st_mtime for status in (folder.stat(), *files))
            if KEY.fullmatch(folder.name) and wrote < before:
                found[folder.name] = wrote, sum(status.st_size for status in files)
    return found


def _older(home: Path, pattern: str, moment: float) -> Iterator[Path]:
    for path in sorted(home.glob(pattern)):
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < moment:
                yield path


def _kept_worktrees(home: Path, before: float, removed: list[Path]) -> list[Kept]:
    old = (Worktree(ready.parent) for ready in _older(home.resolve(), "worktrees/*/ready", before))
    # The rules for a clone cover the worktrees that were made from it.
    removed = [*removed, *(each.path for clone in find_clones(home) for each in clone.linked)]
    reason = "it is in use, or has work that is not merged"
    return [Kept("worktree", str(each.path), reason) for each in old if each.path not in removed]


async def _clear_merge_trials(runtime: Runtime) -> None:
    """Deletes those of merges that were cut off. A merge that goes on holds its session."""
    clauses = "WHERE kind = ? OR holder IS NOT NULL"
    rows = await runtime.db.read(sessions.select, clauses, sessions.MERGE_TRIAL)
    in_use = {trial_id(row.id) for row in rows if row.held}
    for row in rows:
        if row.kind == sessions.MERGE_TRIAL and row.id not in in_use:
            await delete.delete_trial(runtime, row.id)


async def _clear_consults(runtime: Runtime, dry_run: bool) -> list[str]:
    def left(tx: Tx) -> list[str]:
        rows = sessions.select(tx, "WHERE kind = ?", sessions.CONSULT)
        return [row.id for row in rows if not row.held]

    def clear(tx: Tx) -> list[str]:
        for id in (ids := left(tx)):
            log.delete(tx, id)
        return ids

    ids = await runtime.db.read(left)
    return await runtime.db.write(clear) if ids and not dry_run else ids


async def remove_merged_worktrees(
    runtime: Runtime, before: float, dry_run: bool = False
) -> list[Path]:
    """Removes merged and discarded worktrees, unless they are in use or were since `before`."""
    rows = await runtime.db.read(sessions.select, "")
    active = [row for row in rows if row.held or not row.finished or row.updated >= before]
    around = (Worktree.around(runtime.home, Path(row.settings.cwd)) for row in active)
    in_use = set(filter(None, around))
    # The winner's looks merged, and stays for as long as the others.
    in_use |= {worktree_for(runtime.home, row.id) for row in rows if row.kind == sessions.ATTEMPT}
    removed = await asyncio.to_thread(prune_worktrees, runtime.home, before, in_use, dry_run)
    paths = [each.path for each in removed]
    for row in rows:
        if row.settings.checkout and worktree_for(runtime.home, row.id) not in (*in_use, *removed):
            # What git cannot vouch for stays.
            with suppress(GitError):
                paths += filter(None, [await remove_if_discarded(runtime, row, dry_run)])
    return paths
