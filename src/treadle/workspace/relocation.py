"""Carries a workspace's snapshots along when its folder has moved."""

import json
import os
import shutil
import zlib
from functools import lru_cache
from pathlib import Path

from treadle.util.files import digest, write_whole
from treadle.workspace.folder_scan import folder_identity
from treadle.workspace.snapshots.store import SnapshotStore, possible_stores, store_at, store_for

FOLDER = "moves"
# What a store has that names no path. The rest is made again.
_CONTENTS = ("objects", "refs", "facts", "chunks", "large", "removed", "history/contents")


def current_store(home: Path, top: str, folder: str, identity: str) -> SnapshotStore:
    """Finds the store of the folder that had this path and identity, through any moves."""
    passed = set()
    while (path := _forwarding(home, folder, identity)) not in passed and path.exists():
        passed.add(path)
        if (now := folder_identity(folder)) is not None and identity in (now, ""):
            break
        top, folder, identity = json.loads(path.read_bytes())
    return store_at(home, Path(top), Path(folder))


def move(home: Path, old: Path, identity: str, new: Path) -> None:
    """Gives the new folder a store that shares the old one's files. `gc` frees the old one."""
    target = store_for(home, new)
    stores = possible_stores(home, old)
    if source := next((each for each in stores if (each.path / "facts").is_dir()), None):
        # Its paths count from the top of the checkout, so the folder must lie as deep in that.
        if old.relative_to(source.top) != new.relative_to(target.top):
            return
        target.create()
        with target.locked():
            for name in _CONTENTS:
                _link_tree(source.path / name, target.path / name)
            _move_history(source, target)
    address = json.dumps([str(target.top), str(new), folder_identity(str(new)) or ""])
    for known_as in {identity, ""}:
        write_whole(_forwarding(home, str(old), known_as), address)


@lru_cache(256)
def _forwarding(home: Path, folder: str, identity: str) -> Path:
    return home / FOLDER / digest(f"{folder}\0{identity}")


def _move_history(source: SnapshotStore, target: SnapshotStore) -> None:
    """Copies the records of git's state, with the new paths of git's folders but the same ids."""
    from treadle.workspace.git_state import disk
    from treadle.workspace.git_state.archive import archive_of

    old, new, moved = archive_of(source), archive_of(target), dict[str, str]()
    for path in (old.path / "states").glob("[!.]*"):
        state = old.load(path.name)
        for folder in map(Path, state.keys() - moved.keys()):
            inside = folder.is_relative_to(source.top)
            now = target.top / folder.relative_to(source.top) if inside else folder
            moved[str(folder)] = str(now)
        content = disk.to_json({moved[folder]: held for folder, held in state.items()})
        disk.write(new.path / "states" / path.name, zlib.compress(content, 1))
    for was, now_at in moved.items():
        _link_tree(old.pool(was), new.pool(now_at))


def _link_tree(source: Path, target: Path) -> None:
    def link(theirs: str, own: str) -> None:
        if not os.path.lexists(own):
            try:
                os.link(theirs, own)
            except OSError:
                shutil.copy2(theirs, own)

    if source.is_dir():
        shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)
