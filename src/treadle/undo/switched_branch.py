"""Keeps undo from removing the files of a branch to which the user has switched since a run."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from treadle.undo.attribution import Attribution, RunDelta
from treadle.undo.intervals import Point
from treadle.workspace.git import Git, GitError, open_checkout
from treadle.workspace.git_state import GitChange
from treadle.workspace.git_state.archive import File, archive_of
from treadle.workspace.git_state.contents import Contents
from treadle.workspace.snapshots import SnapshotStore, restore
from treadle.workspace.snapshots.changes import PathChange

TRACKED = "you have switched to a branch that has it too"


def doubt_tracked_files(found: Attribution, points: Sequence[Point], now: Point) -> None:
    """Doubts the changes that the branch to which the user has switched since has too.

    Such a file is just as the run left it, but it is that branch's now. `points` are the session's.
    """
    if not ((store := found.store) and found.files and now.git):
        return
    with suppress(GitError, OSError):
        git = open_checkout(store.top)
        folder = Path(git.text("rev-parse", "--absolute-git-dir"))
        head_in = cache(lambda state: _recorded_head(store, state, folder))
        moved_to = _values_of(found.git.values(), folder / "HEAD")
        moved_to += _moves_in_reftables(found.git.values(), store, folder)
        if moved_to and moved_to[-1] == head_in(now.git):
            return

        def was_elsewhere(moment: float) -> bool:
            then = next((each.git for each in reversed(points) if each.at <= moment), None)
            return bool(moved_to or (then and head_in(then) != head_in(now.git)))

        if any(was_elsewhere(chain[0].at) for chain in found.files.values() if chain):
            paths = _doubt_files(found.files, git, was_elsewhere)
            for chain in found.git.values():
                staged = chain[0].change.before or chain[0].change.after
                if staged and staged.item.kind == "index" and staged.item.part in paths:
                    chain[:] = [
                        each._replace(doubt=TRACKED) if was_elsewhere(each.at) else each
                        for each in chain
                    ]


def _recorded_head(store: SnapshotStore, state: str, git_dir: Path) -> str | None:
    """Returns what the HEAD in that git folder named in a recorded state."""
    archive = archive_of(store)
    repositories = archive.load(state)
    if folder := max(filter(git_dir.is_relative_to, repositories), key=len, default=None):
        contents, inside = (
            Contents(archive, folder, repositories[folder]),
            git_dir.relative_to(folder),
        )
        if tables := contents.tables(str(inside / "reftable")):
            return _head_in_reftables(store, tables)
        return contents.ref(str(inside / "HEAD"))
    return None


def _head_in_reftables(store: SnapshotStore, tables: Iterable[tuple[str, File]]) -> str:
    """Only git reads a reftable, so the recorded ones become those of an empty repository."""
    archive = archive_of(store)
    hashes = Git(store.top).text("rev-parse", "--show-object-format")
    with tempfile.TemporaryDirectory() as scratch:
        git = Git(Path(scratch))
        git.run(
            "init", "--bare", "--template=", "--ref-format=reftable", f"--object-format={hashes}"
        )
        for name, file in tables:
            Path(scratch, "reftable", Path(name).name).write_bytes(archive.content(file))
        return git.with_env(GIT_DIR=scratch).head()


def _moves_in_reftables(
    chains: Iterable[list[RunDelta[GitChange]]], store: SnapshotStore, git_dir: Path
) -> list[str]:
    """Lists what the runs themselves moved HEAD to, where all refs are recorded as one."""
    head_in, moves = cache(partial(_head_in_reftables, store)), list[str]()
    for before, after in (delta.change for chain in chains for delta in chain):
        if before and after and Path(after.item.folder, after.item.name) == git_dir / "reftable":
            moves += {head_in(after.value)} - {head_in(before.value)}
    return moves


def _values_of(chains: Iterable[list[RunDelta[GitChange]]], ref: Path) -> list[object]:
    """Lists what the runs themselves moved a ref to, in order."""
    versions = (delta.change.after for chain in chains for delta in chain)
    return [v.value for v in versions if v and Path(v.item.folder, v.item.name) == ref]


def _doubt_files(
    chains: dict[str, list[RunDelta[PathChange]]], git: Git, was_elsewhere: Callable[[float], bool]
) -> set[str]:
    """Doubts each file's deltas that lead to the version in HEAD, and returns those files."""
    entries = (line.split("\t", 1) for line in git.fields("ls-tree", "-z", "-r", "HEAD"))
    committed = {path: about.split()[2] for about, path in entries if path in chains}
    changed, doubted = set(git.uncommitted_paths()), set[str]()
    for path, id in committed.items():
        chain = chains[path]
        for count, (change, _, at) in enumerate(chain, 1):
            if not (change.after and was_elsewhere(at)):
                continue
            # With another hash or converted line endings, the same file has another id.
            is_clean = path not in changed and restore.is_on_disk(git.folder, path, change.after)
            if is_clean or change.after.blob.id == id:
                chain[:count] = [each._replace(doubt=TRACKED) for each in chain[:count]]
                doubted.add(path)
    return doubted
