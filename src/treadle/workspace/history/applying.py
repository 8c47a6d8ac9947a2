"""Takes each thing in git's folders from a change's `before` to its `after`.

Every write replaces one file whole, and a thing that is already as it should be is passed over, so
after a crash the same changes can be applied again. What is neither is somebody's later work.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from treadle.workspace.history import bundles, disk, index, objects, writing
from treadle.workspace.history.archive import File
from treadle.workspace.history.comparing import Change
from treadle.workspace.history.contents import Contents
from treadle.workspace.history.moving_refs import forget_lost_commits, write_refs
from treadle.workspace.history.recording import archive_of, is_sampled, read_cache, record_locked
from treadle.workspace.history.steps import (
    Step,
    by_folder,
    in_conflict,
    of_kind,
    removes_repository,
)
from treadle.workspace.snapshots import Store


def conflicts(store: Store, changes: Mapping[str, Change]) -> set[str]:
    """The changes that `apply` would leave out, because they would undo later work."""
    if not changes:
        return set()
    with archive_of(store).locked():
        grouped = by_folder(changes).items()
        return {n for folder, steps in grouped for n in in_conflict(_now(store, folder), steps)}


def apply(store: Store, changes: Mapping[str, Change]) -> set[str]:
    """Makes the changes, except those in conflict, whose names it returns."""
    left: set[str] = set()
    if not changes:
        return left
    with archive_of(store).locked():
        grouped = by_folder(changes)
        going = [folder for folder, steps in grouped.items() if removes_repository(steps)]
        # A submodule's folder lies in its parent's, so it is made later and removed sooner.
        for folder in (*sorted(going, reverse=True), *sorted(grouped.keys() - going)):
            left |= _apply(store, folder, grouped[folder])
    return left


def mend(store: Store) -> None:
    """Puts back the overwritten objects that a record, which looks at a sample, can miss."""
    archive = archive_of(store)
    if any(map(is_sampled, read_cache(archive).seen.values())):
        with archive.locked():
            for folder, seen in record_locked(store).seen.items():
                objects.put_back(archive.pool(folder), folder, seen.damaged)


def _now(store: Store, folder: str) -> Contents:
    """Records first, so that whatever is replaced stays recoverable."""
    archive = archive_of(store)
    state = archive.load(record_locked(store).id)
    bundles.unpack(archive.pool(folder))
    return Contents(archive, folder, state.get(folder))


def _apply(store: Store, folder: str, steps: list[Step]) -> set[str]:
    writing.reopen(folder)
    now = _now(store, folder)
    for name in now.files:
        if name.endswith(".lock") and writing.is_our_lock(Path(folder, name)):
            writing.remove(folder, name)
    left = in_conflict(now, steps)
    wanted = [step for step in steps if step.label not in left]
    if removes_repository(steps):
        if wanted and any(each.startswith(f"{folder}/") for each in record_locked(store).present):
            return {step.label for step in steps}
        if wanted:
            _remove_repository(now)
    files = [s for s in of_kind(wanted, "file") if now.plain(s.thing.name) != s.after]
    # These are overwritten later. In place of a broken ref, the packed one under it would show.
    rewritten = {"packed-refs", *(s.thing.name for s in of_kind(wanted, "ref") if s.after)}
    for step in files:
        if not step.after and step.thing.name not in rewritten:
            writing.remove(folder, step.thing.name)
    if not removes_repository(steps):
        left |= _put_objects_back(now, steps)
    for step in files:
        if step.after and step.thing.name != "packed-refs":
            _write_file(now, step.thing.name, step.after)
    if removes_repository(steps):
        return left
    for step in of_kind(wanted, "reftable"):
        _write_tables(now, step)
    write_refs(_now(store, folder), wanted, [s for s in of_kind(steps, "ref") if s.label in left])
    if of_kind(wanted, "objects") or of_kind(wanted, "damage"):
        forget_lost_commits(_now(store, folder))
    for name in {step.thing.name for step in of_kind(wanted, "index")}:
        with writing.git_lock(folder, name):
            _write_index(_now(store, folder), name, of_kind(wanted, "index"))
    return left


def _remove_repository(now: Contents) -> None:
    """All of it is in the store. It goes at once, since a part would look like later work."""
    aside = Path(now.folder).with_name(disk.DRAFT)
    if aside.is_dir() and not aside.is_symlink():
        shutil.rmtree(aside)
    if now.exists:
        shutil.rmtree(Path(now.folder).rename(aside))


def _write_file(now: Contents, name: str, file: File) -> None:
    path = writing.make_way(now.folder, name)
    if stat.S_ISDIR(file.mode):
        if not path.is_dir() or path.is_symlink():
            path.unlink(missing_ok=True)
            path.mkdir()
    elif stat.S_ISLNK(file.mode):
        draft = path.with_name(disk.DRAFT)
        draft.unlink(missing_ok=True)
        draft.symlink_to(os.fsdecode(now.archive.content(file)))
        draft.replace(path)
    else:
        with disk.replacing(path) as written:
            written.write(now.archive.content(file))
            os.fchmod(written.fileno(), stat.S_IMODE(file.mode))


def _write_tables(now: Contents, step: Step) -> None:
    tables, listing = dict(step.after or ()), f"{step.thing.name}/tables.list"
    with writing.git_lock(now.folder, listing):
        for name in sorted(tables, key=lambda name: name == listing):
            _write_file(now, name, tables[name])
        for name in dict(step.before or ()).keys() - tables.keys():
            writing.remove(now.folder, name)


def _put_objects_back(now: Contents, steps: list[Step]) -> set[str]:
    """Returns the steps whose objects could not all be put back."""
    if not (now.exists or of_kind(steps, "repository")):
        return set()
    lost = {name for step in of_kind(steps, "objects") for name in step.after or ()}
    names = objects.holding_others(now.pool, lost, now.ids)
    ids = now.ids | objects.ids_in(now.pool, names)
    # What a command only left unreachable may have been pruned since.
    if (missing := set(_ids_needed(steps)) - ids) or of_kind(steps, "reftable"):
        others = objects.holding_others(now.pool, objects.in_pool(now.pool), ids)
        if of_kind(steps, "reftable") or missing & objects.ids_in(now.pool, others):
            names += others
    failed = set(objects.put_back(now.pool, now.folder, [*now.damaged, *names]))
    damaged = {name for step in of_kind(steps, "damage") for name in step.before or ()}
    objects.set_aside(now.folder, failed & damaged - lost)
    return {step.label for step in of_kind(steps, "objects") if failed & {*(step.after or ())}}


def _ids_needed(steps: list[Step]) -> Iterator[str]:
    for step in steps:
        match step.after and step.thing.kind:
            case "ref":
                yield step.after
            case "stash":
                yield step.after.id
            case "reflog" | "index":
                yield from (entry.id for entry in step.after)


def _write_index(now: Contents, name: str, steps: list[Step]) -> None:
    current = now.index(name) or index.Index()
    entries, statuses = dict(current.entries), dict(current.statuses)
    for step in steps:
        if step.thing.name == name and entries.get(path := step.thing.part) == step.before:
            entries[path], statuses[path] = step.after, ""
    entries = {path: staged for path, staged in entries.items() if staged}
    if entries == current.entries:
        return
    if not entries:
        writing.remove(now.folder, name)
        return
    digits = len(next(iter(entries.values()))[0].id)
    path_of_index = writing.make_way(now.folder, name)
    written = path_of_index.lstat().st_mtime_ns if current.entries else time.time_ns()
    with disk.replacing(path_of_index, 0o666) as file:
        file.write(index.content_of(index.Index(entries, statuses), digits))
        file.flush()
        # Git trusts what it saw of a file only if that was before the index was written.
        os.utime(file.fileno(), ns=(written, written))
