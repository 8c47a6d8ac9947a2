"""Takes each item in git's folders from a change's `before` to its `after`.

Every write replaces one file whole, and an item that is already as it should be is passed over, so
after a crash the same changes can be applied again. What is neither is somebody's later work.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from treadle.util.files import is_folder
from treadle.util.untrusted import read_regular
from treadle.workspace.git import GitError
from treadle.workspace.git_state import disk, index, objects, refs
from treadle.workspace.git_state.archive import File, archive_of
from treadle.workspace.git_state.capture import is_sampled, read_cache, record_locked
from treadle.workspace.git_state.changes import (
    GitChange,
    Update,
    by_folder,
    in_conflict,
    of_kind,
    removes_repository,
)
from treadle.workspace.git_state.contents import Contents
from treadle.workspace.git_state.refs import STASH, LogEntry
from treadle.workspace.snapshots import SnapshotStore

# Where a commit stays in reach when its ref cannot go back to it.
RECOVERED = "refs/recovered"
AUTHOR = "Treadle <treadle@localhost>"


def conflicts(store: SnapshotStore, changes: Mapping[str, GitChange]) -> set[str]:
    """Finds the changes that `apply` would leave out, because they would undo later work."""
    if not changes:
        return set()
    with archive_of(store).locked():
        grouped = by_folder(changes).items()
        return {n for folder, updates in grouped for n in in_conflict(_now(store, folder), updates)}


def apply(store: SnapshotStore, changes: Mapping[str, GitChange]) -> set[str]:
    """Makes the changes, except those in conflict, whose names it returns."""
    left: set[str] = set()
    if not changes:
        return left
    with archive_of(store).locked():
        grouped = by_folder(changes)
        going = [folder for folder, updates in grouped.items() if removes_repository(updates)]
        # A submodule's folder lies in its parent's, so it is made later and removed sooner.
        for folder in (*sorted(going, reverse=True), *sorted(grouped.keys() - going)):
            left |= _apply(store, folder, grouped[folder])
    return left


def repair_objects(store: SnapshotStore) -> None:
    """Puts back the overwritten objects that a record, which looks at a sample, can miss."""
    archive = archive_of(store)
    if any(map(is_sampled, read_cache(archive).seen.values())):
        with archive.locked():
            for folder, seen in record_locked(store).seen.items():
                objects.put_back(archive.pool(folder), folder, seen.damaged)


def _now(store: SnapshotStore, folder: str) -> Contents:
    """Records a git folder and returns it, so that whatever is replaced stays recoverable."""
    archive = archive_of(store)
    state = archive.load(record_locked(store).id)
    objects.unpack_bundle(archive.pool(folder))
    return Contents(archive, folder, state.get(folder))


def _apply(store: SnapshotStore, folder: str, updates: list[Update]) -> set[str]:
    disk.restore_access(folder)
    now = _now(store, folder)
    for name in now.files:
        if name.endswith(".lock") and disk.is_our_lock(Path(folder, name)):
            disk.remove_in(folder, name)
    left = in_conflict(now, updates)
    wanted = [update for update in updates if update.label not in left]
    if removes_repository(updates):
        if wanted and any(each.startswith(f"{folder}/") for each in record_locked(store).present):
            return {update.label for update in updates}
        if wanted:
            _remove_repository(now)
    files = [s for s in of_kind(wanted, "file") if now.plain(s.item.name) != s.after]
    # These are overwritten later. In place of a broken ref, the packed one under it would show.
    rewritten = {"packed-refs", *(s.item.name for s in of_kind(wanted, "ref") if s.after)}
    for update in files:
        if not update.after and update.item.name not in rewritten:
            disk.remove_in(folder, update.item.name)
    if not removes_repository(updates):
        left |= _put_objects_back(now, updates)
    for update in files:
        if update.after and update.item.name != "packed-refs":
            _write_file(now, update.item.name, update.after)
    if removes_repository(updates):
        return left
    for update in of_kind(wanted, "reftable"):
        _write_tables(now, update)
    write_refs(_now(store, folder), wanted, [s for s in of_kind(updates, "ref") if s.label in left])
    if of_kind(wanted, "objects") or of_kind(wanted, "damage"):
        forget_lost_commits(_now(store, folder))
    for name in {update.item.name for update in of_kind(wanted, "index")}:
        with disk.git_lock(folder, name):
            _write_index(_now(store, folder), name, of_kind(wanted, "index"))
    return left


def _remove_repository(now: Contents) -> None:
    """Removes a recorded git folder in one rename, since a part would look like later work."""
    aside = Path(now.folder).with_name(disk.DRAFT)
    if is_folder(aside):
        shutil.rmtree(aside)
    if now.exists:
        shutil.rmtree(Path(now.folder).rename(aside))


def _write_file(now: Contents, name: str, file: File) -> None:
    path = disk.make_way(now.folder, name)
    if stat.S_ISDIR(file.mode):
        if not is_folder(path):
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


def _write_tables(now: Contents, update: Update) -> None:
    tables, listing = dict(update.after or ()), f"{update.item.name}/tables.list"
    with disk.git_lock(now.folder, listing):
        for name in sorted(tables, key=lambda name: name == listing):
            _write_file(now, name, tables[name])
        for name in dict(update.before or ()).keys() - tables.keys():
            disk.remove_in(now.folder, name)


def _put_objects_back(now: Contents, updates: list[Update]) -> set[str]:
    """Restores the objects that are needed. Returns the updates for which some are lost."""
    if not (now.exists or of_kind(updates, "repository")):
        return set()
    lost = {name for update in of_kind(updates, "objects") for name in update.after or ()}
    names = objects.holding_others(now.pool, lost, now.ids)
    ids = now.ids | objects.ids_in(now.pool, names)
    # What a command only left unreachable may have been pruned since.
    if (missing := set(_ids_needed(updates)) - ids) or of_kind(updates, "reftable"):
        others = objects.holding_others(now.pool, objects.in_pool(now.pool), ids)
        if of_kind(updates, "reftable") or missing & objects.ids_in(now.pool, others):
            names += others
    failed = set(objects.put_back(now.pool, now.folder, [*now.damaged, *names]))
    damaged = {name for update in of_kind(updates, "damage") for name in update.before or ()}
    objects.set_aside(now.folder, failed & damaged - lost)
    restorations = of_kind(updates, "objects")
    return {update.label for update in restorations if failed.intersection(update.after or ())}


def _ids_needed(updates: list[Update]) -> Iterator[str]:
    for update in updates:
        match update.after and update.item.kind:
            case "ref":
                yield update.after
            case "stash":
                yield update.after.id
            case "reflog" | "index":
                yield from (entry.id for entry in update.after)


def _write_index(now: Contents, name: str, updates: list[Update]) -> None:
    current = now.index(name) or index.Index()
    entries, statuses = dict(current.entries), dict(current.statuses)
    for update in updates:
        if update.item.name == name and entries.get(path := update.item.part) == update.before:
            entries[path], statuses[path] = update.after, ""
    entries = {path: staged for path, staged in entries.items() if staged}
    if entries == current.entries:
        return
    if not entries:
        disk.remove_in(now.folder, name)
        return
    digits = len(next(iter(entries.values()))[0].id)
    path_of_index = disk.make_way(now.folder, name)
    written = path_of_index.lstat().st_mtime_ns if current.entries else time.time_ns()
    with disk.replacing(path_of_index, 0o666) as file:
        file.write(index.content_of(index.Index(entries, statuses), digits))
        file.flush()
        # Git trusts what it saw of a file only if that was before the index was written.
        os.utime(file.fileno(), ns=(written, written))


def write_refs(now: Contents, updates: list[Update], left: list[Update]) -> None:
    moves = {update.item.name: update.after for update in of_kind(updates, "ref")}
    for update in left:
        if update.after and not update.after.startswith("ref: "):
            moves[f"{RECOVERED}/{update.after}"] = update.after
    if changed := of_kind(updates, "stash"):
        moves[STASH] = _write_stash(now, changed)
    packed, is_sound = now.packed
    gone = {name for name, value in moves.items() if not value}
    if gone & packed.keys() or (not is_sound and of_kind(updates, "file")):
        with disk.git_lock(now.folder, "packed-refs"):
            packed, _ = refs.packed_in(os.fsdecode(read_regular(Path(now.folder, "packed-refs"))))
            text = refs.packed_text({name: id for name, id in packed.items() if name not in gone})
            if text:
                disk.write_in(now.folder, "packed-refs", os.fsencode(text))
            else:
                disk.remove_in(now.folder, "packed-refs")
    logs: dict[str, list[LogEntry]] = {}
    for update in of_kind(updates, "reflog"):
        logs.setdefault(update.item.name, []).extend(update.after or ())
    for name in gone:
        disk.remove_in(now.folder, refs.log_name(name))
        disk.remove_in(now.folder, name)
    for name in sorted((moves.keys() | logs.keys()) - gone):
        if value := moves.get(name, now.ref(name)):
            _write_ref(now, name, value, logs.get(name, []))


def _write_ref(now: Contents, name: str, value: str, lost: list[LogEntry]) -> None:
    was, log = now.ref(name), now.log(name)
    if value == was and not lost:
        return
    with disk.git_lock(now.folder, name):
        _check_unchanged(now, name)
        merged = refs.with_entries(log, lost)
        is_new = merged and merged[-1].id != value and not value.startswith("ref: ")
        if name != STASH and value != was and is_new:
            # So the commit that the ref leaves can be found with `git reflog`.
            text = f"{AUTHOR} {int(time.time())} +0000\ttreadle undo"
            merged.append(LogEntry(value, text, previous=merged[-1].id))
        if name != STASH and merged != log:
            _write_log(now, name, merged)
        if value != was:
            disk.write_in(now.folder, name, os.fsencode(f"{value}\n"))


def forget_lost_commits(now: Contents) -> None:
    """Drops the reflog entries of commits that a command destroyed, which git complains of."""
    if "objects/info/alternates" in now.files or not now.ids:
        return
    for name in sorted(name for name in now.ref_names - {STASH} if now.ref(name)):
        log = now.log(name)
        if len(kept := [entry for entry in log if entry.id in now.ids]) < len(log):
            with disk.git_lock(now.folder, name):
                _write_log(now, name, refs.chained(kept))


def _check_unchanged(now: Contents, name: str) -> None:
    path = Path(now.folder, name)
    is_regular = path.is_file() and not path.is_symlink()
    if is_regular and os.fsdecode(read_regular(path)) != now.text(name):
        raise GitError(f"another git has just changed {path}", "Undo again.")


def _write_log(now: Contents, ref: str, log: list[LogEntry]) -> None:
    _check_unchanged(now, name := refs.log_name(ref))
    # The log of a ref `a/b` that is gone would stand in the way of that of `a`.
    for other in now.files:
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            disk.remove_in(now.folder, other)
    disk.write_in(now.folder, name, os.fsencode(refs.log_text(log)))


def _write_stash(now: Contents, updates: list[Update]) -> str | None:
    """Writes its reflog, and returns what its ref must be."""
    dropped = {update.before for update in updates if not update.after}
    kept = [entry for entry in now.stash if entry not in dropped]
    if not (stash := refs.with_entries(kept, [update.after for update in updates if update.after])):
        return None
    with disk.git_lock(now.folder, STASH):
        _write_log(now, STASH, refs.chained(stash))
    return stash[-1].id
