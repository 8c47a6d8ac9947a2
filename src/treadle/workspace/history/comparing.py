"""What differs between two records, as things that can each be taken back alone."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from treadle.workspace.history import index, objects, refs
from treadle.workspace.history.archive import digest_of
from treadle.workspace.history.contents import REFTABLE, Contents, Kind
from treadle.workspace.history.recording import archive_of, home_of
from treadle.workspace.history.refs import STASH
from treadle.workspace.snapshots import Store

WORKTREE = re.compile(r"worktrees/[^/]+/")
# Loops and merges move these, whenever they happen to run.
TREADLES_REFS = "refs/treadle/"
REF_WORDS = {"refs/heads/": "branch ", "refs/tags/": "tag ", "refs/remotes/": "remote branch "}


class Thing(NamedTuple):
    """One thing in a git folder. `part` is a path in an index, or an entry of the stash."""

    folder: str
    kind: Kind
    name: str = ""
    part: Any = None


@dataclass(frozen=True)
class Version:
    thing: Thing
    value: Any
    # For a branch: whether a HEAD named it.
    checked_out: bool = field(default=False, compare=False)


class Change(NamedTuple):
    before: Version | None
    after: Version | None

    @property
    def kind(self) -> str:
        return "added" if not self.before else "changed" if self.after else "deleted"

    def reversed(self) -> "Change":
        return Change(self.after, self.before)


def between(store: Store, before: str, after: str) -> dict[str, Change]:
    """The changes, each under a name for people that is the same in every pair of records."""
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
                change = Change(_version(thing, was, old), _version(thing, now, new))
                changes[_label(store, thing, was or now)] = change
    return changes


def _could_make(store: Store, folder: str, known: list[str]) -> bool:
    return any(Path(folder).is_relative_to(each) for each in (str(store.folder), *known))


def _version(thing: Thing, value: Any, contents: Contents) -> Version | None:
    checked_out = thing.kind == "ref" and thing.name in contents.checked_out
    return None if value is None else Version(thing, value, checked_out)


def _changed_files(old: Contents, new: Contents) -> list[str]:
    return sorted({name for name, _ in old.files.items() ^ new.files.items()})


def _differences(old: Contents, new: Contents) -> Iterator[tuple[Thing, Any, Any]]:
    folder, changed = old.folder, _changed_files(old, new)
    # To bring back a lock would only stop git.
    files = [name for name in changed if not (name.endswith(".lock") and name in old.files)]
    things = [Thing(folder, "repository"), *(Thing(folder, "file", name) for name in files)]
    things += {Thing(folder, "reftable", m[1]) for m in map(REFTABLE.fullmatch, changed) if m}
    names = set(filter(refs.REF_NAME.fullmatch, changed))
    if "packed-refs" in changed:
        names |= {name for name, _ in old.packed[0].items() ^ new.packed[0].items()}
    if old.stash or new.stash:
        names.discard(STASH)
    things += [Thing(folder, "ref", name) for name in sorted(names)]
    things += [Thing(folder, "stash", STASH, entry) for entry in (*old.stash, *new.stash)]
    for name in sorted({re.sub(r"sharedindex\.\w+$", "index", each) for each in changed}):
        if index.NAME.fullmatch(name):
            paths = {path for path, _ in old.staged(name).items() ^ new.staged(name).items()}
            things += [Thing(folder, "index", name, path) for path in sorted(paths)]
    for thing in things:
        if (was := old.value(*thing[1:])) != (now := new.value(*thing[1:])):
            yield thing, was, now


def _losses(old: Contents, new: Contents) -> Iterator[tuple[Thing, Any, Any]]:
    """Objects and reflog entries are never taken away, so only their loss is a change."""
    if damaged := tuple(sorted({*new.damaged} - {*old.damaged})):
        yield Thing(old.folder, "damage"), None, damaged
    if gone := set(old.objects) - set(new.objects):
        packs = {name.rpartition(".")[0] for name in gone if objects.is_packed(name)}
        gone |= {name for name in old.objects if name.rpartition(".")[0] in packs}
        if lost := objects.holding_others(old.pool, gone, new.ids):
            yield Thing(old.folder, "objects"), tuple(lost), None
    for match in map(refs.LOG_NAME.fullmatch, _changed_files(old, new)):
        if match and (ref := (match[1] or "") + match[2]) != STASH:
            remaining = set(new.log(ref))
            if entries := tuple(entry for entry in old.log(ref) if entry not in remaining):
                yield Thing(old.folder, "reflog", ref), entries, None


def _worked_in_by_others(store: Store, old: Contents, new: Contents) -> Iterator[str]:
    """The folders and branches of the checkouts elsewhere in which git was used meanwhile."""
    main = os.path.dirname(old.folder)
    checkouts = {"": main} if old.folder.endswith("/.git") else {}
    for above in {match[0] for match in map(WORKTREE.match, new.files) if match}:
        link = new.text(f"{above}gitdir").strip()
        checkouts[above] = os.path.normpath(os.path.join(old.folder, above, link, ".."))
        if not link or old.text(f"{above}gitdir").strip() not in ("", link):
            del checkouts[above]
    for above, path in checkouts.items():
        is_ours = store.folder.is_relative_to(path) and path == str(store.top)
        is_treadles = Path(path).is_relative_to(home_of(store))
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


def _is_among(thing: Thing, names: tuple[str, ...]) -> bool:
    return any(thing.name == n or (n.endswith("/") and thing.name.startswith(n)) for n in names)


def _label(store: Store, thing: Thing, value: Any) -> str:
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
    """Keeps apart what two commands lost."""
    entries = value if isinstance(value, tuple) else (value,)
    parts = [
        each if isinstance(each, str) else (each.id, each.text, each.repeat) for each in entries
    ]
    return digest_of(ascii(parts).encode())[:8]
