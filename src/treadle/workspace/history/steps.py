"""Changes as steps in each git folder, and which of them would undo somebody's later work."""

import re
import stat
from collections.abc import Mapping
from typing import Any, NamedTuple

from treadle.workspace.history import index
from treadle.workspace.history.comparing import Change, Thing
from treadle.workspace.history.contents import Contents
from treadle.workspace.history.refs import STASH


class Step(NamedTuple):
    label: str
    thing: Thing
    before: Any
    after: Any
    checked_out: bool


def by_folder(changes: Mapping[str, Change]) -> dict[str, list[Step]]:
    found: dict[str, list[Step]] = {}
    for label, change in changes.items():
        before, after = change.before, change.after
        if known := before or after:
            values = (before and before.value, after and after.value)
            step = Step(label, known.thing, *values, known.checked_out)
            found.setdefault(known.thing.folder, []).append(step)
    return found


def of_kind(steps: list[Step], kind: str) -> list[Step]:
    return [step for step in steps if step.thing.kind == kind]


def removes_repository(steps: list[Step]) -> bool:
    return any(not step.after for step in of_kind(steps, "repository"))


def in_conflict(now: Contents, steps: list[Step]) -> set[str]:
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
    """`a` and `a/b` cannot both be refs."""
    if now.ref(name):
        return False
    return not names.isdisjoint(_above(name)) or any(n.startswith(f"{name}/") for n in names)


def _has_moved_on(now: Contents, step: Step) -> bool:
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


def _has_more(now: Contents, steps: list[Step]) -> bool:
    """Whether the repository has anything that the steps do not name, or that was not kept."""
    things = [Thing(now.folder, "ref", name) for name in now.ref_names - {STASH}]
    things += [Thing(now.folder, "file", name) for name in now.files]
    things += [Thing(now.folder, "stash", STASH, entry) for entry in now.stash]
    for name in filter(index.NAME.fullmatch, now.files):
        things += [Thing(now.folder, "index", name, path) for path in now.staged(name)]
    unknown = set(things) - {step.thing for step in steps}
    is_kept = all((now.pool / name).exists() for name in now.objects)
    return not is_kept or any(now.value(*thing[1:]) for thing in unknown)
