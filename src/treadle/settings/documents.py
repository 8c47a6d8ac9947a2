"""Markdown files with optional front matter, and the folders in which they are looked for.

A file is read for each run, so an edit is never missed. Parsing is cached by content, so runs share
the result.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from treadle.core.errors import UsageError
from treadle.settings.project import PROJECT_FOLDER, levels
from treadle.settings.validation import read_text
from treadle.util.files import list_folder

MAX_FRONT_MATTER_CHARS = 20_000
# The Agent Skills specification's limit, which serves roles and templates too.
MAX_DESCRIPTION_CHARS = 1024

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_UNQUOTED = re.compile(r"^([\w-]+): +([^\s|>\"'].*)$", re.MULTILINE)


class MarkdownFile(NamedTuple):
    # The front matter. Keys are in lower case without - and _, and every scalar is a string.
    fields: dict[str, Any]
    body: str

    def line(self, key: str) -> str:
        value = self.fields.get(key, "")
        # An escape in YAML can spell half a character, which no provider accepts.
        whole = value.encode(errors="replace").decode() if isinstance(value, str) else ""
        return " ".join(whole.split())

    @property
    def description(self) -> str:
        return self.line("description")[:MAX_DESCRIPTION_CHARS]


class Named(Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


class Discovered(NamedTuple, Generic[N]):
    # By name in lower case, and in that order.
    items: dict[str, N]
    # Why each file that could not be used was left out.
    problems: list[str]


def collect(paths: Iterable[Path], read: Callable[[Path], N]) -> Discovered[N]:
    """Reads the files. Of two with one name, the later wins. A broken file costs only itself."""
    items, problems = {}, []
    for path in paths:
        try:
            item = read(path)
            items[item.name.casefold()] = item
        except UsageError as error:
            problems.append(f"{error.message}. {error.hint}".strip())
    return Discovered(dict(sorted(items.items())), problems)


def folders(home: Path, cwd: Path, own: str, *others: str) -> tuple[list[Path], list[Path]]:
    """The user's folders and the project's, weakest first. `others` are other agents' folders."""
    user = Path(os.path.expanduser("~"))
    users = [*(user / name for name in others), home / own]
    names = (*others, f"{PROJECT_FOLDER}/{own}")
    projects = [level / name for level in levels(cwd) for name in names]
    return users, [folder for folder in projects if folder not in users]


def entries(folder: Path) -> list[Path]:
    return [folder / name for name in _names_in(folder) if not name.startswith(".")]


def _names_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in list_folder(folder))


def markdown_in(folders: Iterable[Path]) -> list[Path]:
    return [path for each in folders for path in entries(each) if path.suffix.lower() == ".md"]


def file_named(folder: Path, *names: str) -> Path | None:
    """The first of the names that is there, in any letter case, as on macOS and Windows."""
    present = _names_in(folder)
    matches = (folder / each for name in names for each in present if each.lower() == name.lower())
    return next(matches, None)


def read_markdown(path: Path) -> str:
    # A repository could otherwise link one of these to a private key, and have it sent out unasked.
    target = Path(os.path.realpath(path))
    if target.suffix.lower() != ".md" and not target.is_relative_to(os.path.realpath(path.parent)):
        raise UsageError(f"{path} links to {target}, which is elsewhere and is not Markdown")
    return read_text(path)


def read_document(path: Path) -> MarkdownFile:
    try:
        return _parse(read_markdown(path))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


@lru_cache(maxsize=512)
def _parse(text: str) -> MarkdownFile:
    if not (opening := _OPENING.match(text)):
        return MarkdownFile({}, text.strip())
    closing = _CLOSING.search(text, opening.end(), opening.end() + MAX_FRONT_MATTER_CHARS)
    if not closing:
        raise ValueError(f"no --- ends the front matter in {MAX_FRONT_MATTER_CHARS:,} characters")
    # Text copied from a web page has no-break spaces, which YAML does not take for spaces.
    front = text[opening.end() : closing.start()].expandtabs(2).replace("\xa0", " ")
    try:
        fields = _yaml(front)
    except ValueError:
        # Other agents accept `description: Use when: …`, so many published files have it.
        quoted = _UNQUOTED.sub(
            lambda line: f"{line[1]}: {json.dumps(line[2], ensure_ascii=False)}", front
        )
        fields = _yaml(quoted)
    plain = {re.sub("[-_]", "", key.lower()): value for key, value in fields.items()}
    return MarkdownFile(plain, text[closing.end() :].strip())


def _yaml(text: str) -> dict[str, Any]:
    import yaml

    try:
        # This loader builds only strings, lists and dicts, so `think: off` is not False.
        fields = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError, OverflowError, ValueError) as error:
        reason = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise ValueError(f"the front matter is not valid YAML: {reason}") from None
    if not isinstance(fields, dict):
        raise ValueError("the front matter must be lines of `key: value`")
    return fields
