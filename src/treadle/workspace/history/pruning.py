"""Frees the records that nobody can go back to any more."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from treadle.workspace.git import GitError
from treadle.workspace.history import bundles, objects
from treadle.workspace.history.archive import NAME, Archive, State
from treadle.workspace.history.recording import archive_of
from treadle.workspace.snapshots import Store


def prune(home: Path, before: float, keep: Collection[str] = (), *, dry_run: bool = False) -> int:
    """Frees the records last made before that time, except `keep`, and returns their number."""

    def is_old(state: Path) -> bool:
        return state.name not in keep and state.stat().st_mtime < before

    archives = map(Archive, sorted(home.glob(f"snapshots/*/{NAME}")))
    return sum(_free(archive, is_old, dry_run) for archive in archives)


def drop(store: Store, ids: Collection[str]) -> int:
    """Frees those records. Sessions that saw the same state share its id, so mind the others."""
    archive = archive_of(store)
    return _free(archive, lambda state: state.name in ids, False) if archive.path.exists() else 0


def _free(archive: Archive, goes: Callable[[Path], bool], dry_run: bool) -> int:
    """It only removes files, so it works on a full disk."""
    with archive.locked():
        states = list(archive.path.glob("states/*"))
        going = list(filter(goes, states))
        if dry_run or (states and not going):
            return len(going)
        for path in (archive.guarded, *going):
            path.unlink(missing_ok=True)
        # A record that cannot be read may need any of them.
        with suppress(GitError):
            _sweep(archive, [archive.load(path.name) for path in {*states} - {*going}])
    return len(going)


def _sweep(archive: Archive, states: list[State]) -> None:
    digests: set[str] = set()
    held: dict[Path, set[str]] = {}
    for folder, repository in (each for state in states for each in state.items()):
        digests.update(file.digest for file in repository.files.values())
        held.setdefault(archive.pool(folder), {bundles.NAME}).update(repository.objects)
    for path in archive.path.glob("contents/*"):
        if path.name not in digests:
            path.unlink()
    for pool in archive.path.glob("pools/*"):
        for name in set(objects.in_pool(pool)) - held.get(pool, set()):
            (pool / name).unlink()
        if pool not in held:
            shutil.rmtree(pool)
    if not states:
        archive.cache.unlink(missing_ok=True)
