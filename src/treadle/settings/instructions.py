"""`AGENTS.md`, or else `CLAUDE.md`: the home's, then those from the project's root downwards."""

from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.settings.documents import file_named, read_markdown
from treadle.settings.project import levels

FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
# Every request carries them.
MAX_FILE_CHARS = 40_000


class Instructions(NamedTuple):
    texts: dict[Path, str]
    problems: list[str]


def read_instructions(home: Path, cwd: Path) -> Instructions:
    found = Instructions({}, [])
    for folder in dict.fromkeys([home, *levels(cwd)]):
        if not (path := file_named(folder, *FILE_NAMES)):
            continue
        try:
            text = read_markdown(path).strip()
        except UsageError as error:
            found.problems.append(f"{error.message}. {error.hint}".strip())
            continue
        if len(text) > MAX_FILE_CHARS:
            text = f"{text[:MAX_FILE_CHARS]}\n[Cut here. The rest is in the file.]"
            found.problems.append(f"{path} after its first {MAX_FILE_CHARS:,} characters.")
        if text:
            found.texts[path] = text
    return found
