"""Compares records of git's state, and finds the changes that would undo later work.

Each change is to one item, such as a ref or a path in an index, and can be taken back alone.
"""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from treadle.util.files import digest
from treadle.workspace.git_state import index, objects, refs
from treadle.workspace.git_state.archive import archive_of
from treadle.workspace.git_state.contents import REFTABLE, Contents, Kind
from treadle.workspace.git_state.refs import STASH
from treadle.workspace.snapshots import SnapshotStore

WORKTREE = re.compile(r"worktrees/[^/]+/")
# Loops and merges move these, whenever they happen to run.
TREADLES_REFS = "refs/treadle/"
REF_WORDS = {"refs/heads/": "branch ", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}


class GitItem(NamedTuple):
    """One thing in a git folder. `part` is a path in an index, or an entry of the stash."""

    folder: str
    kind: Kind
    name: str = ""
    part: Any = None


@dataclass(frozen=True)
class ItemVersion:
    thing: GitItem
    value: Any
    # For a branch: whether a HEAD named it.
    checked_out: bool = field(default=False, compare=False)


class GitChange(NamedTuple):
    before: ItemVersion | None
    after: ItemVersion | None

    @property
    def kind(self) -> str:
        return "added" if not self.before else "changed" if self.after else "deleted"

    def reversed(self) -> "GitChange":
        return GitChange(self.after, self.before)


def between(store: SnapshotStore, before: str, after: str) -> dict[str, GitChange]:
    """Returns the changes, each under a name for people that is the same for any two records."""
    if before == after:
        return {}
    archive, changes = archive_of(store), {}
    first, second = archive.load(before), archive.load(after)
    for folder in sorted(first.keys() | second.keys()):
        # One that turns up outside the workspace was not made by a command in it.
        is_foreign = folder not in first and not _could_make(store, folder, [*first])
        if first.get(folder) == second.get(folder) or is_foreign:
            continue
        old, new = (Contents(archive, folder, each.get(folder)) for each in (first, second))
        theirs = (TREADLES_REFS, *_worked_in_by_others(store, old, new))
        for thing, was, now in (*_differences(old, new), *_losses(old, new)):
            is_removal = now is None and thing.kind != "index"
            if is_removal or not _is_among(thing, theirs):
                change = GitChange(_version(thing, was, old), _version(thing, now, new))
                changes[_label(store, thing, was or now)] = change
    return changes


def _could_make(store: SnapshotStore, folder: str, known: list[str]) -> bool:
    return any(Path(folder).is_relative_to(each) for each in (str(store.folder), *known))


def _version(thing: GitItem, value: Any, contents: Contents) -> ItemVersion | None:
    checked_out = thing.kind == "ref" and thing.name in contents.checked_out
    return None if value is None else ItemVersion(thing, value, checked_out)


def _changed_files(old: Contents, new: Contents) -> list[str]:
    return sorted({name for name, _ in old.files.items() ^ new.files.items()})


def _differences(old: Contents, new: Contents) -> Iterator[tuple[GitItem, Any, Any]]:
    folder, changed = old.folder, _changed_files(old, new)
    # To bring back a lock would only stop git.
    files = [name for name in changed if not (name.endswith(".lock") and name in old.files)]
    things = [GitItem(folder, "repository"), *(GitItem(folder, "file", name) for name in files)]
    things += {GitItem(folder, "reftable", m[1]) for m in map(REFTABLE.fullmatch, changed) if m}
    names = set(filter(refs.REF_NAME.fullmatch, changed))
    if "packed-refs" in changed:
        names |= {name for name, _ in old.packed[0].items() ^ new.packed[0].items()}
    if old.stash or new.stash:
        names.discard(STASH)
    things += [GitItem(folder, "ref", name) for name in sorted(names)]
    things += [GitItem(folder, "stash", STASH, entry) for entry in (*old.stash, *new.stash)]
    for name in sorted({re.sub(r"sharedindex\.\w+$", "index", each) for each in changed}):
        if index.NAME.fullmatch(name):
            paths = {path for path, _ in old.staged(name).items() ^ new.staged(name).items()}
            things += [GitItem(folder, "index", name, path) for path in sorted(paths)]
    for thing in things:
        if (was := old.value(*thing[1:])) != (now := new.value(*thing[1:])):
            yield thing, was, now


def _losses(old: Contents, new: Contents) -> Iterator[tuple[GitItem, Any, Any]]:
    """Yields the lost objects and reflog entries. New ones are no change, since they stay."""
    if damaged := tuple(sorted({*new.damaged} - {*old.damaged})):
        yield GitItem(old.folder, "damage"), None, damaged
    if gone := set(old.objects) - set(new.objects):
        packs = {name.rpartition(".")[0] for name in gone if objects.is_packed(name)}
        gone |= {name for name in old.objects if name.rpartition(".")[0] in packs}
        if lost := objects.holding_others(old.pool, gone, new.ids):
            yield GitItem(old.folder, "objects"), tuple(lost), None
    for match in map(refs.LOG_NAME.fullmatch, _changed_files(old, new)):
        if match and (ref := (match[1] or "") + match[2]) != STASH:
            remaining = set(new.log(ref))
            if entries := tuple(entry for entry in old.log(ref) if entry not in remaining):
                yield GitItem(old.folder, "reflog", ref), entries, None


def _worked_in_by_others(store: SnapshotStore, old: Contents, new: Contents) -> Iterator[str]:
    """Yields the folders and branches of other checkouts in which git was used meanwhile."""
    main = os.path.dirname(old.folder)
    checkouts = {"": main} if old.folder.endswith("/.git") else {}
    for above in {match[0] for match in map(WORKTREE.match, new.files) if match}:
        link = new.text(f"{above}gitdir").strip()
        checkouts[above] = os.path.normpath(os.path.join(old.folder, above, link, ".."))
        if not link or old.text(f"{above}gitdir").strip() not in ("", link):
            del checkouts[above]
    for above, path in checkouts.items():
        is_ours = store.folder.is_relative_to(path) and path == str(store.top)
        is_treadles = Path(path).is_relative_to(store.home)
        head = f"{above}HEAD"
        if not new.ref(head) or not os.path.isabs(path):
            continue
        if not is_treadles and (is_ours or Path(path).is_relative_to(store.folder)):
            continue
        was, now = old.log(head), new.log(head)
        has_moved = len(now) > len(was) and now[: len(was)] == was
        if (has_moved and old.ref(head)) or (is_treadles and (has_moved or not old.ref(head))):
            branch = (new.ref(head) or "").removeprefix("ref: ")
            yield from (above or head, f"{above}index")
            if not now or new.ref(branch) == now[-1].id:
                yield branch


def _is_among(thing: GitItem, names: tuple[str, ...]) -> bool:
    return any(thing.name == n or (n.endswith("/") and thing.name.startswith(n)) for n in names)


def _label(store: SnapshotStore, thing: GitItem, value: Any) -> str:
    place = os.path.relpath(thing.folder, store.top)
    match thing.kind:
        case "repository" | "file":
            return os.path.normpath(f"{place}/{thing.name}") + "/" * (thing.kind == "repository")
        case "objects":
            label = f"objects ({_mark(value)})"
        case "damage":
            label = f"damaged objects ({_mark(value)})"
        case "reflog":
            label = f"reflog of {_ref_label(thing.name)} ({_mark(value)})"
        case "stash":
            label = f"stash: {value.text.partition(chr(9))[2]} ({_mark(value)})"
        case "index":
            label = f"{thing.name}: {thing.part}"
        case "reftable":
            label = f"refs ({thing.name})"
        case "ref":
            label = _ref_label(thing.name)
    return label if place == ".git" else f"{label} in {place.removesuffix('/.git')}"


def _ref_label(name: str) -> str:
    start = next((start for start in REF_WORDS if name.startswith(start)), "")
    return REF_WORDS.get(start, "") + name.removeprefix(start)


def _mark(value: Any) -> str:
    """Returns a short hash, which keeps apart the labels of what two commands lost."""
    entries = value if isinstance(value, tuple) else (value,)
    parts = [
        each if isinstance(each, str) else (each.id, each.text, each.repeat) for each in entries
    ]
    return digest(ascii(parts), 8)


class Update(NamedTuple):
    """A change to one item, with its label and plain values, as it is applied."""

    label: str
    thing: GitItem
    before: Any
    after: Any
    checked_out: bool


def by_folder(changes: Mapping[str, GitChange]) -> dict[str, list[Update]]:
    found: dict[str, list[Update]] = {}
    for label, change in changes.items():
        before, after = change.before, change.after
        if known := before or after:
            values = (before and before.value, after and after.value)
            step = Update(label, known.thing, *values, known.checked_out)
            found.setdefault(known.thing.folder, []).append(step)
    return found


def of_kind(steps: list[Update], kind: str) -> list[Update]:
    return [step for step in steps if step.thing.kind == kind]


def removes_repository(steps: list[Update]) -> bool:
    return any(not step.after for step in of_kind(steps, "repository"))


def in_conflict(now: Contents, steps: list[Update]) -> set[str]:
    found = {step.label for step in steps if _has_moved_on(now, step)}
    if removes_repository(steps):
        in_use = now.exists and (found or _has_more(now, steps))
        return {step.label for step in steps} if in_use else set()
    moved = {s.thing.name: s.after for s in of_kind(steps, "ref") if s.label not in found}
    if moved:
        after = {name: now.ref(name) for name in now.ref_names} | moved
        names = {name for name, value in after.items() if value}
        heads = {value for name, value in after.items() if "refs/" not in name}
        for step in of_kind(steps, "ref"):
            name = step.thing.name
            is_in_use = not step.after and not step.checked_out and f"ref: {name}" in heads
            if (is_in_use and now.ref(name)) or (step.after and _clashes(name, names, now)):
                found.add(step.label)
    for name in {step.thing.name for step in of_kind(steps, "index")}:
        own = [step for step in of_kind(steps, "index") if step.thing.name == name]
        others = now.staged(name).keys() - {s.thing.part for s in own if s.label not in found}
        folders = {above for path in others for above in _above(path)}
        for step in own:
            path = step.thing.part
            if step.after and (path in folders or not others.isdisjoint(_above(path))):
                found.add(step.label)
    return found


def _above(name: str) -> list[str]:
    return [name[: match.start()] for match in re.finditer("/", name)]


def _clashes(name: str, names: set[str], now: Contents) -> bool:
    """Whether another ref is in the way of this one: `a` and `a/b` cannot both be refs."""
    if now.ref(name):
        return False
    return not names.isdisjoint(_above(name)) or any(n.startswith(f"{name}/") for n in names)


def _has_moved_on(now: Contents, step: Update) -> bool:
    if step.thing.kind in ("damage", "reflog"):
        return False
    if step.thing.kind == "objects":
        return any(
            not (now.pool / name).exists() for name in {*(step.after or ())} - {*now.objects}
        )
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
        if value and value.digest in (file.digest for file in (step.before, step.after) if file):
            return False
    return value not in (step.before, step.after)


def _has_more(now: Contents, steps: list[Update]) -> bool:
    """Whether the repository has anything that the updates do not name, or that was not kept."""
    things = [GitItem(now.folder, "ref", name) for name in now.ref_names - {STASH}]
    things += [GitItem(now.folder, "file", name) for name in now.files]
    things += [GitItem(now.folder, "stash", STASH, entry) for entry in now.stash]
    for name in filter(index.NAME.fullmatch, now.files):
        things += [GitItem(now.folder, "index", name, path) for path in now.staged(name)]
    unknown = set(things) - {step.thing for step in steps}
    is_kept = all((now.pool / name).exists() for name in now.objects)
    return not is_kept or any(now.value(*thing[1:]) for thing in unknown)
