"""Moves the objects that confined commands made into the real repository.

Each is copied, since a command could rewrite a file that was only linked or renamed. Each is
checked against its name, and none replaces an object that is there.
"""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from treadle.util.untrusted import UntrustedFolder
from treadle.workspace.git import Git, matches_id

LOOSE = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})")
# Git writes a pack's index last.
PACK_INDEX = re.compile(r"objects/pack/pack-[0-9a-f]+\.idx")
LARGE = re.compile(r"lfs/objects/([0-9a-f]{2})/([0-9a-f]{2})/(\1\2[0-9a-f]{60})")


def move_all(private: UntrustedFolder, git: Git) -> None:
    """Moves them all to the real common folder, where `git` works and commands still find them."""
    names = [*private.files("objects"), *private.files("lfs/objects")]
    for name in names:
        if found := LOOSE.fullmatch(name):
            _move(private, name, git.folder, found[1] + found[2])
        elif found := LARGE.fullmatch(name):
            _move(private, name, git.folder, found[3])
        elif PACK_INDEX.fullmatch(name):
            stem = name.removesuffix("idx")
            _move_pack(private, git, stem, [each for each in names if each.startswith(stem)])


def _move(private: UntrustedFolder, name: str, common: Path, id: str) -> None:
    target = common / name
    if target.exists():
        # As git does, so that a `git gc` that is under way keeps it.
        with suppress(OSError):
            os.utime(target)
        return private.remove(name)
    try:
        source = private.open(name)
    except OSError:
        return None
    target.parent.mkdir(parents=True, exist_ok=True)
    # `git gc` clears away a file of this name that a crash has left.
    fd, draft = tempfile.mkstemp(prefix="tmp_obj_", dir=target.parent)
    try:
        with source, os.fdopen(fd, "w+b") as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            is_sound = matches_id(copy, name, id)
        if is_sound:
            os.chmod(draft, 0o444)
            os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
    return private.remove(name)


def _move_pack(private: UntrustedFolder, git: Git, stem: str, parts: list[str]) -> None:
    """Moves a pack, whose ids git works out anew. One that git refuses stays where it is."""
    try:
        source = private.open(f"{stem}pack")
    except OSError:
        return
    (packs := git.folder / "objects/pack").mkdir(exist_ok=True)
    draft = packs / f"tmp_pack_{os.urandom(8).hex()}"
    pack, index = draft.with_suffix(".data"), draft.with_suffix(".index")
    try:
        with source, pack.open("xb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
        options = ("--no-rev-index", "-o", str(index), str(pack))
        if not (id := git.text("index-pack", *options, ok=(0, 1, 128))):
            return
        if not (target := packs / f"pack-{id}.idx").exists():
            if f"{stem}promisor" in parts:
                target.with_suffix(".promisor").touch()
            pack.chmod(0o444)
            pack.replace(target.with_suffix(".pack"))
            index.replace(target)
    finally:
        pack.unlink(missing_ok=True)
        index.unlink(missing_ok=True)
    for name in parts:
        private.remove(name)
