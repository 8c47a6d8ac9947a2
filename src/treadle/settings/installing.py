"""Installs skills into the home from git repositories, and removes them."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.settings.documents import Found, collect, entries, file_named
from treadle.settings.reading import suggestion
from treadle.settings.skills import FILE_NAME, FOLDER, Skill, read_skill

# It becomes the name of a folder.
NAME = re.compile(r"\w[\w-]{0,63}")


def add(home: Path, url: str, name: str | None = None, *, replace: bool = False) -> Skill:
    """Nothing from the repository runs. `name` chooses among several skills."""
    try:
        (home / FOLDER).mkdir(parents=True, exist_ok=True)
        # Beside the target, so that the skill arrives whole, by a rename.
        with tempfile.TemporaryDirectory(prefix=".", dir=home / FOLDER) as scratch:
            skill = _choose(_skills_in(cloned(url, Path(scratch))), url, name)
            target = home / FOLDER / skill.name
            if os.path.lexists(target):
                if not replace:
                    raise UsageError(f"{skill.name} is already installed", "--force replaces it.")
                target.rename(Path(scratch, ".replaced"))
            skill.path.parent.rename(target)
    except OSError as error:
        raise UsageError(f"cannot install the skill: {error}") from None
    return skill._replace(path=target / skill.path.name)


def remove(home: Path, name: str) -> Path:
    """`name` is the skill's or its folder's. Of a link, only the link is removed."""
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


def cloned(url: str, scratch: Path, unnamed: str = "skill") -> Path:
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


def _skills_in(clone: Path) -> Found[Skill]:
    files = (path for path in sorted(clone.rglob("*")) if path.name.lower() == FILE_NAME.lower())
    return collect(files, read_skill)


def _choose(found: Found[Skill], url: str, name: str | None) -> Skill:
    skills = found.items
    if not skills:
        raise UsageError(f"{url} has no usable {FILE_NAME}", "\n  ".join(found.problems))
    if name is None and len(skills) > 1:
        raise UsageError(f"{url} has {len(skills)} skills", f"Name one: {', '.join(skills)}.")
    if name is not None and name.casefold() not in skills:
        raise UsageError(f"{url} has no skill {name!r}", suggestion(name, skills))
    skill = skills[name.casefold() if name else next(iter(skills))]
    if not NAME.fullmatch(skill.name):
        raise UsageError(
            f"{skill.name!r} cannot name a skill", "A name is up to 64 letters, digits and hyphens."
        )
    return skill
