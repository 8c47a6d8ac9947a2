"""Writes the refs, the reflogs and the stash that steps ask for."""

import os
import time
from pathlib import Path

from treadle.workspace.git import GitError
from treadle.workspace.history import disk, refs, writing
from treadle.workspace.history.contents import Contents
from treadle.workspace.history.refs import STASH, LogEntry
from treadle.workspace.history.steps import (
    Step,
    of_kind,
)

# Where a commit stays in reach when its ref cannot go back to it.
RECOVERED = "refs/recovered"
AUTHOR = "Treadle <treadle@localhost>"


def write_refs(now: Contents, steps: list[Step], left: list[Step]) -> None:
    moves = {step.thing.name: step.after for step in of_kind(steps, "ref")}
    for step in left:
        if step.after and not step.after.startswith("ref: "):
            moves[f"{RECOVERED}/{step.after}"] = step.after
    if changed := of_kind(steps, "stash"):
        moves[STASH] = _write_stash(now, changed)
    packed, is_sound = now.packed
    gone = {name for name, value in moves.items() if not value}
    if gone & packed.keys() or (not is_sound and of_kind(steps, "file")):
        with writing.git_lock(now.folder, "packed-refs"):
            packed, _ = refs.packed_in(os.fsdecode(disk.read(Path(now.folder, "packed-refs"))))
            text = refs.packed_text({name: id for name, id in packed.items() if name not in gone})
            if text:
                writing.write(now.folder, "packed-refs", os.fsencode(text))
            else:
                writing.remove(now.folder, "packed-refs")
    logs: dict[str, list[LogEntry]] = {}
    for step in of_kind(steps, "reflog"):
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
            writing.write(now.folder, name, os.fsencode(f"{value}\n"))


def forget_lost_commits(now: Contents) -> None:
    """A command can make a commit and destroy it, and git complains of a log that names one."""
    if "objects/info/alternates" in now.files or not now.ids:
        return
    for name in sorted(name for name in now.ref_names - {STASH} if now.ref(name)):
        log = now.log(name)
        if len(kept := [entry for entry in log if entry.id in now.ids]) < len(log):
            with writing.git_lock(now.folder, name):
                _write_log(now, name, refs.chained(kept))


def _check_unchanged(now: Contents, name: str) -> None:
    path = Path(now.folder, name)
    if path.is_file() and not path.is_symlink() and os.fsdecode(disk.read(path)) != now.text(name):
        raise GitError(f"another git has just changed {path}", "Undo again.")


def _write_log(now: Contents, ref: str, log: list[LogEntry]) -> None:
    _check_unchanged(now, name := refs.log_name(ref))
    # The log of a ref `a/b` that is gone would stand in the way of that of `a`.
    for other in now.files:
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            writing.remove(now.folder, other)
    writing.write(now.folder, name, os.fsencode(refs.log_text(log)))


def _write_stash(now: Contents, steps: list[Step]) -> str | None:
    """Writes its reflog, and returns what its ref must be."""
    dropped = {step.before for step in steps if not step.after}
    kept = [entry for entry in now.stash if entry not in dropped]
    if not (stash := refs.with_entries(kept, [step.after for step in steps if step.after])):
        return None
    with writing.git_lock(now.folder, STASH):
        _write_log(now, STASH, refs.chained(stash))
    return stash[-1].id
