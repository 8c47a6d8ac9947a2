"""Takes each thing in git's folders from a change's `before` to its `after`.

Every write replaces one file whole, and a thing that is already as it should be is passed over, so
after a crash the same changes can be applied again. What is neither is somebody's later work.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from treadle.workspace.git import GitError
from treadle.workspace.history import disk, index, objects, refs, writing
from treadle.workspace.history.archive import File
from treadle.workspace.history.comparing import Change, Thing
from treadle.workspace.history.contents import Contents
from treadle.workspace.history.recording import archive_of, record_locked
from treadle.workspace.history.refs import STASH, LogEntry
from treadle.workspace.snapshots import Store

# Where a commit stays in reach when its ref cannot go back to it.
RECOVERED = "refs/recovered"
AUTHOR = "Treadle <treadle@localhost>"


class Step(NamedTuple):
    label: str
    thing: Thing
    before: Any
    after: Any
    checked_out: bool


def conflicts(store: Store, changes: Mapping[str, Change]) -> set[str]:
    """The changes that `apply` would leave out, because they would undo later work."""
    if not changes:
        return set()
    with archive_of(store).locked():
        by_folder = _by_folder(changes).items()
        return {n for folder, steps in by_folder for n in _conflicts(_now(store, folder), steps)}


def apply(store: Store, changes: Mapping[str, Change]) -> set[str]:
    """Makes the changes, except those in conflict, whose names it returns."""
    left: set[str] = set()
    if not changes:
        return left
    with archive_of(store).locked():
        by_folder = _by_folder(changes)
        going = [folder for folder, steps in by_folder.items() if _removes_repository(steps)]
        # A submodule's folder lies in its parent's, so it is made later and removed sooner.
        for folder in (*sorted(going, reverse=True), *sorted(by_folder.keys() - going)):
            left |= _apply(store, folder, by_folder[folder])
    return left


def _by_folder(changes: Mapping[str, Change]) -> dict[str, list[Step]]:
    found: dict[str, list[Step]] = {}
    for label, change in changes.items():
        before, after = change.before, change.after
        if known := before or after:
            values = (before and before.value, after and after.value)
            step = Step(label, known.thing, *values, known.checked_out)
            found.setdefault(known.thing.folder, []).append(step)
    return found


def _now(store: Store, folder: str) -> Contents:
    """Records first, so that whatever is replaced stays recoverable."""
    archive = archive_of(store)
    return Contents(archive, folder, archive.load(record_locked(store)).get(folder))


def _of(steps: list[Step], kind: str) -> list[Step]:
    return [step for step in steps if step.thing.kind == kind]


def _removes_repository(steps: list[Step]) -> bool:
    return any(not step.after for step in _of(steps, "repository"))


def _conflicts(now: Contents, steps: list[Step]) -> set[str]:
    found = {step.label for step in steps if _has_moved_on(now, step)}
    if _removes_repository(steps):
        in_use = now.exists and (found or _has_more(now, steps))
        return {step.label for step in steps} if in_use else set()
    moved = {s.thing.name: s.after for s in _of(steps, "ref") if s.label not in found}
    if moved:
        after = {name: now.ref(name) for name in now.ref_names} | moved
        names = {name for name, value in after.items() if value}
        heads = {value for name, value in after.items() if "refs/" not in name}
        for step in _of(steps, "ref"):
            name = step.thing.name
            is_in_use = not step.after and not step.checked_out and f"ref: {name}" in heads
            if (is_in_use and now.ref(name)) or (step.after and _clashes(name, names, now)):
                found.add(step.label)
    for name in {step.thing.name for step in _of(steps, "index")}:
        own = [step for step in _of(steps, "index") if step.thing.name == name]
        others = (now.index(name) or {}).keys() - {
            s.thing.part for s in own if s.label not in found
        }
        folders = {above for path in others for above in _above(path)}
        for step in own:
            path = step.thing.part
            if step.after and (path in folders or not others.isdisjoint(_above(path))):
                found.add(step.label)
    return found


def _above(name: str) -> list[str]:
    return [name[: match.start()] for match in re.finditer("/", name)]


def _clashes(name: str, names: set[str], now: Contents) -> bool:
    """`a` and `a/b` cannot both be refs."""
    if now.ref(name):
        return False
    return not names.isdisjoint(_above(name)) or any(n.startswith(f"{name}/") for n in names)


def _has_moved_on(now: Contents, step: Step) -> bool:
    if step.thing.kind in ("objects", "reflog"):
        return False
    value = now.value(*step.thing[1:])
    if step.thing.kind == "reftable" and value:
        # An attempt that was cut off leaves some tables of each.
        return not set(value) <= {*(step.before or ()), *(step.after or ())}
    if step.thing.kind == "file" and value != step.after:
        if any(
            file and not file.digest and stat.S_ISREG(file.mode) for file in (value, step.after)
        ):
            return True
        # To reopen a file that `chmod` closed is the first step of applying.
        if value and step.before and value.digest == step.before.digest:
            return False
    return value not in (step.before, step.after)


def _has_more(now: Contents, steps: list[Step]) -> bool:
    """Whether the repository has anything that the steps do not name, or that was not kept."""
    things = [Thing(now.folder, "ref", name) for name in now.ref_names - {STASH}]
    things += [Thing(now.folder, "file", name) for name in now.files]
    things += [Thing(now.folder, "stash", STASH, entry) for entry in now.stash]
    for name in filter(index.NAME.fullmatch, now.files):
        things += [Thing(now.folder, "index", name, path) for path in now.index(name) or ()]
    unknown = set(things) - {step.thing for step in steps}
    is_kept = all((now.pool / name).exists() for name in now.objects)
    return not is_kept or any(now.value(*thing[1:]) for thing in unknown)


def _apply(store: Store, folder: str, steps: list[Step]) -> set[str]:
    writing.reopen(folder)
    now = _now(store, folder)
    for name in now.files:
        if name.endswith(".lock") and writing.is_our_lock(Path(folder, name)):
            writing.remove(folder, name)
    left = _conflicts(now, steps)
    wanted = [step for step in steps if step.label not in left]
    if _removes_repository(wanted) and now.exists:
        # All of it is in the store.
        shutil.rmtree(folder)
    files = [s for s in _of(wanted, "file") if now.plain(s.thing.name) != s.after]
    for step in files:
        if not step.after and step.thing.name != "packed-refs":
            writing.remove(folder, step.thing.name)
    if not _removes_repository(steps):
        _put_objects_back(now, steps)
    for step in files:
        if step.after and step.thing.name != "packed-refs":
            _write_file(now, step.thing.name, step.after)
    if _removes_repository(steps):
        return left
    for step in _of(wanted, "reftable"):
        _write_tables(now, step)
    _write_refs(_now(store, folder), wanted, [s for s in _of(steps, "ref") if s.label in left])
    for name in {step.thing.name for step in _of(wanted, "index")}:
        with writing.git_lock(folder, name):
            _write_index(_now(store, folder), name, _of(wanted, "index"))
    return left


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


def _put_objects_back(now: Contents, steps: list[Step]) -> None:
    if not (now.exists or _of(steps, "repository")):
        return
    lost = {name for step in _of(steps, "objects") for name in step.after or ()}
    # Git may read a damaged file, although it has the same object in a sound one.
    damaged = [name for name in lost - {*now.objects} if os.path.lexists(f"{now.folder}/{name}")]
    names = [*objects.holding_others(now.pool, lost, now.ids), *damaged]
    ids = now.ids | objects.ids_in(now.pool, names)
    # What a command only left unreachable may have been pruned since.
    if (missing := set(_ids_needed(steps)) - ids) or _of(steps, "reftable"):
        others = objects.holding_others(now.pool, objects.in_pool(now.pool), ids)
        if _of(steps, "reftable") or missing & objects.ids_in(now.pool, others):
            names += others
    objects.put_back(now.pool, now.folder, names)


def _ids_needed(steps: list[Step]) -> Iterator[str]:
    for step in steps:
        match step.after and step.thing.kind:
            case "ref":
                yield step.after
            case "stash":
                yield step.after.id
            case "reflog" | "index":
                yield from (entry.id for entry in step.after)


def _write_refs(now: Contents, steps: list[Step], left: list[Step]) -> None:
    moves = {step.thing.name: step.after for step in _of(steps, "ref")}
    for step in left:
        if step.after and not step.after.startswith("ref: "):
            moves[f"{RECOVERED}/{step.after}"] = step.after
    if changed := _of(steps, "stash"):
        moves[STASH] = _write_stash(now, changed)
    packed, is_sound = now.packed
    gone = {name for name, value in moves.items() if not value}
    if gone & packed.keys() or (not is_sound and _of(steps, "file")):
        with writing.git_lock(now.folder, "packed-refs"):
            packed, _ = refs.packed_in(os.fsdecode(disk.read(Path(now.folder, "packed-refs"))))
            text = refs.packed_text({name: id for name, id in packed.items() if name not in gone})
            writing.write(now.folder, "packed-refs", os.fsencode(text))
    logs: dict[str, list[LogEntry]] = {}
    for step in _of(steps, "reflog"):
        logs.setdefault(step.thing.name, []).extend(step.after or ())
    for name in gone:
        writing.remove(now.folder, refs.log_name(name))
        writing.remove(now.folder, name)
    for name in sorted((moves.keys() | logs.keys()) - gone):
        if value := moves.get(name, now.ref(name)):
            _write_ref(now, name, value, logs.get(name, []))


def _write_ref(now: Contents, name: str, value: str, lost: list[LogEntry]) -> None:
    was, log = now.ref(name), now.log(name)
    if value == was and not lost:
        return
    with writing.git_lock(now.folder, name):
        path = Path(now.folder, name)
        if path.is_file() and os.fsdecode(disk.read(path)) != now.text(name):
            raise GitError(f"{name} has just been changed by another git", "Undo again.")
        merged = refs.with_entries(log, lost)
        is_new = merged and merged[-1].id != value and not value.startswith("ref: ")
        if name != STASH and value != was and is_new:
            # So the commit that the ref leaves can be found with `git reflog`.
            text = f"{AUTHOR} {int(time.time())} +0000\ttreadle undo"
            merged.append(LogEntry(value, text, previous=merged[-1].id))
        if name != STASH and merged != log:
            writing.write(now.folder, refs.log_name(name), os.fsencode(refs.log_text(merged)))
        if value != was:
            writing.write(now.folder, name, os.fsencode(f"{value}\n"))


def _write_stash(now: Contents, steps: list[Step]) -> str | None:
    """Writes its reflog, and returns what its ref must be."""
    dropped = {step.before for step in steps if not step.after}
    kept = [entry for entry in now.stash if entry not in dropped]
    if not (stash := refs.with_entries(kept, [step.after for step in steps if step.after])):
        return None
    previous = ["0" * len(stash[0].id), *(entry.id for entry in stash)]
    chained = [replace(entry, previous=id) for entry, id in zip(stash, previous, strict=False)]
    with writing.git_lock(now.folder, STASH):
        writing.write(now.folder, refs.log_name(STASH), os.fsencode(refs.log_text(chained)))
    return stash[-1].id


def _write_index(now: Contents, name: str, steps: list[Step]) -> None:
    current = now.index(name) or {}
    entries = dict(current)
    for step in steps:
        if step.thing.name == name and current.get(path := step.thing.part) == step.before:
            entries[path] = tuple(replace(e, status=index.NO_STATUS) for e in step.after or ())
    entries = {path: staged for path, staged in entries.items() if staged}
    if entries == current:
        return
    if not entries:
        writing.remove(now.folder, name)
        return
    digits = len(next(iter(entries.values()))[0].id)
    path_of_index = writing.make_way(now.folder, name)
    written = path_of_index.lstat().st_mtime_ns if current else time.time_ns()
    with disk.replacing(path_of_index, 0o666) as file:
        file.write(index.content_of(entries, digits))
        file.flush()
        # Git trusts what it saw of a file only if that was before the index was written.
        os.utime(file.fileno(), ns=(written, written))
