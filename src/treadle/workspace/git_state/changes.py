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
    """One item in a git folder. `part` is a path in an index, or an entry of the stash."""

    folder: str
    kind: Kind
    name: str = ""
    part: Any = None


@dataclass(frozen=True)
class ItemVersion:
    item: GitItem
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
        is_foreign = not any(Path(folder).is_relative_to(at) for at in (str(store.folder), *first))
        if first.get(folder) == second.get(folder) or is_foreign:
            continue
        old, new = (Contents(archive, folder, each.get(folder)) for each in (first, second))
        theirs = (TREADLES_REFS, *_worked_in_by_others(store, old, new))
        for item, was, now in (*_differences(old, new), *_losses(old, new)):
            is_removal = now is None and item.kind != "index"
            if is_removal or not _is_among(item, theirs):
                change = GitChange(_version(item, was, old), _version(item, now, new))
                changes[_label(store, item, was or now)] = change
    return changes


def _version(item: GitItem, value: Any, contents: Contents) -> ItemVersion | None:
    checked_out = item.kind == "ref" and item.name in contents.checked_out
    return None if value is None else ItemVersion(item, value, checked_out)


def _changed_files(old: Contents, new: Contents) -> list[str]:
    return sorted({name for name, _ in old.files.items() ^ new.files.items()})


def _differences(old: Contents, new: Contents) -> Iterator[tuple[GitItem, Any, Any]]:
    folder, changed = old.folder, _changed_files(old, new)
    # To bring back a lock would only stop git.
    files = [name for name in changed if not (name.endswith(".lock") and name in old.files)]
    items = [GitItem(folder, "repository"), *(GitItem(folder, "file", name) for name in files)]
    items += {GitItem(folder, "reftable", m[1]) for m in map(REFTABLE.fullmatch, changed) if m}
    names = set(filter(refs.REF_NAME.fullmatch, changed))
    if "packed-refs" in changed:
        names |= {name for name, _ in old.packed[0].items() ^ new.packed[0].items()}
    if old.stash or new.stash:
        names.discard(STASH)
    items += [GitItem(folder, "ref", name) for name in sorted(names)]
    items += [GitItem(folder, "stash", STASH, entry) for entry in (*old.stash, *new.stash)]
    for name in sorted({re.sub(r"sharedindex\.\w+$", "index", each) for each in changed}):
        if index.NAME.fullmatch(name):
            paths = {path for path, _ in old.staged(name).items() ^ new.staged(name).items()}
            items += [GitItem(folder, "index", name, path) for path in sorted(paths)]
    for item in items:
        if (was := old.value(*item[1:])) != (now := new.value(*item[1:])):
            yield item, was, now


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


def _is_among(item: GitItem, names: tuple[str, ...]) -> bool:
    return any(item.name == n or (n.endswith("/") and item.name.startswith(n)) for n in names)


def _label(store: SnapshotStore, item: GitItem, value: Any) -> str:
    relative = os.path.relpath(item.folder, store.top)
    match item.kind:
        case "repository" | "file":
            return os.path.normpath(f"{relative}/{item.name}") + "/" * (item.kind == "repository")
        case "objects":
            label = f"objects ({_mark(value)})"
        case "damage":
            label = f"damaged objects ({_mark(value)})"
        case "reflog":
            label = f"reflog of {_ref_label(item.name)} ({_mark(value)})"
        case "stash":
            label = f"stash: {value.text.partition(chr(9))[2]} ({_mark(value)})"
        case "index":
            label = f"{item.name}: {item.part}"
        case "reftable":
            label = f"refs ({item.name})"
        case "ref":
            label = _ref_label(item.name)
    return label if relative == ".git" else f"{label} in {relative.removesuffix('/.git')}"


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
    item: GitItem
    before: Any
    after: Any
    checked_out: bool


def by_folder(changes: Mapping[str, GitChange]) -> dict[str, list[Update]]:
    found: dict[str, list[Update]] = {}
    for label, (before, after) in changes.items():
        if known := before or after:
            values = (before and before.value, after and after.value)
            update = Update(label, known.item, *values, known.checked_out)
            found.setdefault(known.item.folder, []).append(update)
    return found


def of_kind(updates: list[Update], kind: str) -> list[Update]:
    return [update for update in updates if update.item.kind == kind]


def removes_repository(updates: list[Update]) -> bool:
    return any(not update.after for update in of_kind(updates, "repository"))


def in_conflict(now: Contents, updates: list[Update]) -> set[str]:
    found = {update.label for update in updates if _has_moved_on(now, update)}
    if removes_repository(updates):
        in_use = now.exists and (found or _has_more(now, updates))
        return {update.label for update in updates} if in_use else set()
    moved = {s.item.name: s.after for s in of_kind(updates, "ref") if s.label not in found}
    if moved:
        after = {name: now.ref(name) for name in now.ref_names} | moved
        names = {name for name, value in after.items() if value}
        heads = {value for name, value in after.items() if "refs/" not in name}
        for update in of_kind(updates, "ref"):
            name = update.item.name
            is_in_use = not update.after and not update.checked_out and f"ref: {name}" in heads
            if (is_in_use and now.ref(name)) or (update.after and _clashes(name, names, now)):
                found.add(update.label)
    for name in {update.item.name for update in of_kind(updates, "index")}:
        own = [update for update in of_kind(updates, "index") if update.item.name == name]
        others = now.staged(name).keys() - {s.item.part for s in own if s.label not in found}
        folders = {above for path in others for above in _above(path)}
        for update in own:
            path = update.item.part
            if update.after and (path in folders or not others.isdisjoint(_above(path))):
                found.add(update.label)
    return found


def _above(name: str) -> list[str]:
    return [name[: match.start()] for match in re.finditer("/", name)]


def _clashes(name: str, names: set[str], now: Contents) -> bool:
    """Whether another ref is in the way of this one: `a` and `a/b` cannot both be refs."""
    if now.ref(name):
        return False
    return not names.isdisjoint(_above(name)) or any(n.startswith(f"{name}/") for n in names)


def _has_moved_on(now: Contents, update: Update) -> bool:
    if update.item.kind in ("damage", "reflog"):
        return False
    if update.item.kind == "objects":
        missing = set(update.after or ()).difference(now.objects)
        return any(not (now.pool / name).exists() for name in missing)
    value = now.value(*update.item[1:])
    if update.item.kind == "reftable" and value:
        # An attempt that was cut off leaves some tables of each.
        return not set(value) <= {*(update.before or ()), *(update.after or ())}
    if update.item.kind == "file" and value != update.after:
        files = filter(None, (value, update.after))
        if any(stat.S_ISREG(file.mode) and not file.digest for file in files):
            return True
        # To reopen a file that `chmod` closed is the first step of applying.
        digests = [file.digest for file in (update.before, update.after) if file]
        if value and value.digest in digests:
            return False
    return value not in (update.before, update.after)


def _has_more(now: Contents, updates: list[Update]) -> bool:
    """Whether the repository has anything that the updates do not name, or that was not kept."""
    items = [GitItem(now.folder, "ref", name) for name in now.ref_names - {STASH}]
    items += [GitItem(now.folder, "file", name) for name in now.files]
    items += [GitItem(now.folder, "stash", STASH, entry) for entry in now.stash]
    for name in filter(index.NAME.fullmatch, now.files):
        items += [GitItem(now.folder, "index", name, path) for path in now.staged(name)]
    unknown = set(items) - {update.item for update in updates}
    is_kept = all((now.pool / name).exists() for name in now.objects)
    return not is_kept or any(now.value(*item[1:]) for item in unknown)
