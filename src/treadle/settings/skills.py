"""Agent Skills: folders with a `SKILL.md`, as https://agentskills.io/specification has them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.settings.documents import (
    MAX_DEPTH,
    MAX_DESCRIPTION_CHARS,
    Discovered,
    Invocation,
    collect,
    entries,
    file_named,
    folders,
    hidden_by_commands,
    ignored_fields,
    invocation_of,
    read_document,
)
from treadle.settings.validation import read_text

FOLDER = "skills"
FILE_NAME = "SKILL.md"
OTHERS = (".pi/skills", ".codex/skills", ".claude/skills", ".agents/skills")
# Codex keeps a skill's settings in this file beside it.
CODEX_SETTINGS = "agents/openai.yaml"
_NOT_IMPLICIT = r"(?im)^[^#\n]*\ballow_implicit_invocation\W*: *\W?false\b"
# Every request carries the list.
MAX_SKILL_LIST_CHARS = 30_000


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    body: str
    # The model is not told of it, and only `/name` loads it.
    manual: bool
    invocation: Invocation = Invocation()

    def filled(self, arguments: str) -> str:
        from treadle.settings.placeholders import fill

        body = self.body.replace("${CLAUDE_SKILL_DIR}", str(self.path.parent))
        return fill(body, arguments, self.invocation)[0]


def list_skills(home: Path, cwd: Path) -> Discovered[Skill]:
    users, projects = folders(home, cwd, FOLDER, *OTHERS)
    return collect((path for each in users + projects for path in _files_below(each)), read_skill)


def _files_below(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """Yields each `SKILL.md`. A folder that is no skill itself may be a group of them."""
    for each in entries(folder):
        if path := file_named(each, FILE_NAME):
            yield path
        elif depth > 1:
            yield from _files_below(each, depth - 1)


def skill_lines(skills: Iterable[Skill]) -> tuple[list[str], list[str]]:
    """The lines that list the skills to a model, and what is left out for want of room."""
    listed = [f"- {s.name} ({s.path}): {s.description}" for s in skills if not s.manual]
    size = 0
    for count, line in enumerate(listed):
        if (size := size + len(line)) > MAX_SKILL_LIST_CHARS:
            over = f"{len(listed) - count} skills, past {MAX_SKILL_LIST_CHARS:,} characters of list"
            return listed[:count], [f"{over}. /NAME still loads one."]
    return listed, []


def skill_problems(home: Path, cwd: Path) -> list[str]:
    skills, problems = list_skills(home, cwd)
    ignored = ignored_fields({each.path: each.invocation.ignored for each in skills.values()})
    hidden = hidden_by_commands({name: each.path for name, each in skills.items()}, "skill")
    return [*problems, *skill_lines(skills.values())[1], *hidden, *ignored]


def read_skill(path: Path) -> Skill:
    """Reads a `SKILL.md`. As the specification advises, it accepts an irregular name."""
    document = read_document(path)
    invocation = invocation_of(document, path.parent)
    # Claude Code lets the body's beginning serve. Through a link, that could be of any file.
    is_skill = path.resolve().name.lower() == FILE_NAME.lower()
    may_serve = invocation.agent == "claude" and is_skill
    opening = document.body.partition("\n")[0].lstrip("# ") if may_serve else ""
    if not (description := document.description or opening):
        raise UsageError(f"{path} has no description", "Add `description:` to its front matter.")
    manual = document.is_on("disablemodelinvocation") or _is_manual_in_codex(path.parent)
    name = document.line("name") or path.parent.name
    description = f"{description} {document.line('whentouse')}".strip()
    # The specification has no placeholders, so in most skills $1 is a script's own.
    takes_arguments = bool(invocation.hint or invocation.names or invocation.agent == "claude")
    invocation = invocation._replace(positional=takes_arguments)
    return Skill(name, description[:MAX_DESCRIPTION_CHARS], path, document.body, manual, invocation)


def _is_manual_in_codex(folder: Path) -> bool:
    path = folder / CODEX_SETTINGS
    return os.path.isfile(path) and bool(re.search(_NOT_IMPLICIT, read_text(path)))
