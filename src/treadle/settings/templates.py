"""Prompt templates: `/name arguments` stands for the Markdown file of that name."""

import re
from pathlib import Path
from typing import NamedTuple

from treadle.settings.documents import (
    MAX_DESCRIPTION_CHARS,
    Discovered,
    collect,
    folders,
    markdown_in,
    read_document,
)

# $10 and $1.50 are prices.
_PLACEHOLDER = re.compile(r"\$(ARGUMENTS\b|[1-9](?![.,]?\d))")
# Unlike in a shell, an apostrophe inside a word and a backslash are ordinary characters.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


class Template(NamedTuple):
    name: str
    description: str
    path: Path
    body: str

    def filled(self, arguments: str) -> str:
        """Puts the arguments into the body, or after it if it has no placeholder."""
        if not _PLACEHOLDER.search(self.body):
            return f"{self.body}\n\n{arguments}".strip()
        words = {str(n): "".join(word) for n, word in enumerate(_WORD.findall(arguments), 1)}
        values = words | {"ARGUMENTS": arguments}
        return _PLACEHOLDER.sub(lambda found: values.get(found[1], ""), self.body)


def list_templates(home: Path, cwd: Path) -> Discovered[Template]:
    users, projects = folders(home, cwd, "prompts", ".claude/commands")
    return collect(markdown_in(users + projects), _read)


def _read(path: Path) -> Template:
    document = read_document(path)
    first_line = document.body.partition("\n")[0][:MAX_DESCRIPTION_CHARS]
    return Template(path.stem, document.description or first_line, path, document.body)
