"""Counts the files and the lines of a change."""

import re
from collections.abc import Sequence

from treadle.undo.intervals import Interval, quoted
from treadle.work import ChangeSize
from treadle.workspace.git import SUBMODULE, Blob, Git

_COUNTS = [re.compile(rf"(\d+) {word}") for word in ("file", "insertion", "deletion")]
_RAW = re.compile(r":(\d+) (\d+) (\w+) (\w+) \w+\0([^\0]*)\0")


def size_between(git: Git, old: str, new: str) -> ChangeSize:
    return ChangeSize() if old == new else sizes_between(git, [(old, new)])[0]


def sizes_between(git: Git, trees: Sequence[tuple[str, str]]) -> list[ChangeSize]:
    """Measures any number of pairs of trees with one process."""
    said = _compare(git, trees, "--shortstat", "-M")
    found = ([pattern.search(each) for pattern in _COUNTS] for each in said)
    return [ChangeSize(*(int(it[1]) if it else 0 for it in each)) for each in found]


def sizes_of_runs(git: Git, runs: Sequence[Sequence[Interval]]) -> list[ChangeSize]:
    """Measures what each run did in its intervals, from the snapshots that `git` has.

    A file counts once, from how the run first found it to how it last left it.
    """
    steps = [(number, each) for number, run in enumerate(runs) for each in run if _counts(each)]
    changed: list[dict[str, tuple[Blob, Blob]]] = [{} for _ in runs]
    listings = _compare(git, [_trees(each) for _, each in steps], "-z", "--no-renames")
    for (number, interval), listing in zip(steps, listings, strict=True):
        for old_mode, new_mode, old_id, new_id, path in _RAW.findall(listing):
            if quoted(path) not in interval.later_files:
                first, _ = changed[number].get(path, (Blob(old_mode, old_id), None))
                changed[number][path] = first, Blob(new_mode, new_id)
    if not any(changed):
        return [ChangeSize() for _ in runs]
    sides = ([pair[side] for pair in files.values()] for files in changed for side in (0, 1))
    trees = git.text("mktree", "--batch", input="".join(map(_flat_tree, sides)).encode()).split()
    return sizes_between(git, list(zip(trees[::2], trees[1::2], strict=True)))


def _counts(interval: Interval) -> bool:
    return not interval.prepares and all(_trees(interval))


def _trees(interval: Interval) -> tuple[str, str]:
    before, after = interval.before.files, interval.after.files
    return before.tree if before else "", after.tree if after else ""


def _flat_tree(blobs: list[Blob]) -> str:
    """Lists files for `git mktree`, under numbers for names. A mode of zeros is no file."""
    return "".join(
        [
            f"{blob.mode} {'commit' if blob.mode == SUBMODULE else 'blob'} {blob.id}\t{number}\n"
            for number, blob in enumerate(blobs)
            if int(blob.mode)
        ]
        + ["\n"]
    )


def _compare(git: Git, trees: Sequence[tuple[str, str]], *options: str) -> list[str]:
    """Returns what `git diff-tree` says of each pair. Raises `LookupError` if a tree is gone."""
    if not trees:
        return []
    asked = [f"{old} {new}\n" for old, new in trees]
    said = git.text("diff-tree", "--stdin", "-r", *options, input="".join(asked).encode()) + "\n"
    parts, at = [], 0
    # Git repeats each line before its answer.
    for line in asked:
        if (found := said.find(line, at)) < 0:
            raise LookupError(line)
        parts.append(said[at:found])
        at = found + len(line)
    return [*parts[1:], said[at:]]
