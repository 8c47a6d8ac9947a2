"""Agent Skills: folders with a `SKILL.md`, as https://agentskills.io/specification has them."""

from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.settings.documents import (
    Discovered,
    collect,
    entries,
    file_named,
    folders,
    read_document,
)

FOLDER = "skills"
FILE_NAME = "SKILL.md"


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    body: str
    # The model is not told of it, and only `/name` loads it.
    manual: bool


def list_skills(home: Path, cwd: Path) -> Discovered[Skill]:
    users, projects = folders(home, cwd, FOLDER, ".claude/skills", ".agents/skills")
    files = (file_named(each, FILE_NAME) for folder in users + projects for each in entries(folder))
    return collect(filter(None, files), read_skill)


def read_skill(path: Path) -> Skill:
    """Reads a `SKILL.md`. As the specification advises, it accepts an irregular name."""
    document = read_document(path)
    if not document.description:
        raise UsageError(f"{path} has no description", "Add `description:` to its front matter.")
    manual = document.line("disablemodelinvocation").lower() == "true"
    name = document.line("name") or path.parent.name
    return Skill(name, document.description, path, document.body, manual)
