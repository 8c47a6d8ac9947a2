"""Installs skills into the home from git repositories, and removes them.

Recipes are installed by the same functions.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.settings.documents import Discovered, N, collect, entries, file_named
from treadle.settings.skills import FILE_NAME, FOLDER, Skill, read_skill
from treadle.settings.validation import suggestion

# It becomes the name of a folder.
NAME = re.compile(r"\w[\w-]{0,63}")


def add(home: Path, url: str, name: str | None = None, *, replace: bool = False) -> Skill:
    """Installs a skill from a repository, of which nothing runs. `name` chooses among several."""
    with staging(home / FOLDER, "skill") as scratch:
        paths = sorted(clone_into(url, scratch).rglob("*"))
        files = (path for path in paths if path.name.lower() == FILE_NAME.lower())
        skill = choose_one(collect(files, read_skill), "skill", FILE_NAME, url, name)
        if not NAME.fullmatch(skill.name):
            hint = "A name is up to 64 letters, digits and hyphens."
            raise UsageError(f"{skill.name!r} cannot name a skill", hint)
        target = move_in(skill.path.parent, scratch, skill.name, replace=replace)
    return skill._replace(path=target / skill.path.name)


def remove(home: Path, name: str) -> Path:
    """Removes a skill, by its name or its folder's. Of a link, only the link is removed."""
    present = entries(home / FOLDER)
    skills = collect(filter(None, (file_named(each, FILE_NAME) for each in present)), read_skill)
    known = {key: skill.path.parent for key, skill in skills.items.items()}
    known |= {folder.name.casefold(): folder for folder in present}
    if not (folder := known.get(name.casefold())):
        hint = suggestion(name, known) if known else ""
        raise UsageError(f"there is no skill {name!r} in {home / FOLDER}", hint)
    try:
        folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    except OSError as error:
        raise UsageError(f"cannot remove {folder}: {error.strerror}") from None
    return folder


@contextmanager
def staging(folder: Path, kind: str) -> Iterator[Path]:
    """A scratch folder inside `folder`, so that what is made there arrives whole, by a rename."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise UsageError(f"cannot install the {kind}: {error}") from None


def move_in(staged: Path, scratch: Path, name: str, *, replace: bool) -> Path:
    target = scratch.parent / name
    if os.path.lexists(target):
        if not replace:
            raise UsageError(f"{name} is already installed", "--force replaces it.")
        target.rename(scratch / ".replaced")
    return staged.rename(target)


def clone_into(url: str, scratch: Path, unnamed: str = "skill") -> Path:
    # What has no name of its own is called after its folder.
    last = url.rstrip("/").rpartition("/")[2].removesuffix(".git")
    clone = scratch / (last if NAME.fullmatch(last) else unnamed)
    # Links arrive as plain files, so that none leads from the home to a secret.
    command = ["git", "clone", "--quiet", "--depth=1", "--config=core.symlinks=false"]
    done = subprocess.run([*command, "--", url, clone], capture_output=True, check=False)
    if done.returncode:
        raise UsageError("git could not clone it", done.stderr.decode(errors="replace").strip())
    shutil.rmtree(clone / ".git")
    return clone


def choose_one(found: Discovered[N], kind: str, file_name: str, source: str, name: str | None) -> N:
    """Returns the one that `name` names, or else the only one."""
    items = found.items
    if not items:
        raise UsageError(f"{source} has no usable {file_name}", "\n  ".join(found.problems))
    if name is None and len(items) > 1:
        raise UsageError(f"{source} has {len(items)} {kind}s", f"Name one: {', '.join(items)}.")
    if name is not None and name.casefold() not in items:
        raise UsageError(f"{source} has no {kind} {name!r}", suggestion(name, items))
    return items[name.casefold() if name else next(iter(items))]
