"""Markdown files with optional front matter, and the folders in which they are looked for.

A file is read for each run, so an edit is never missed. Parsing is cached by content, so runs share
the result.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from treadle.core.errors import UsageError
from treadle.core.regex import lazy_compile
from treadle.settings.project import PROJECT_FOLDER, levels
from treadle.settings.validation import read_text
from treadle.util.files import list_folder

MAX_FRONT_MATTER_CHARS = 20_000
# The Agent Skills specification's limit, which serves roles and templates too.
MAX_DESCRIPTION_CHARS = 1024
# How far below a folder of roles, templates or skills they are looked for.
MAX_DEPTH = 3
MAX_NAMES = 6
# By another agent's folder in a project: the user's own, and the variable that moves that.
AGENTS_HOMES = {
    ".pi": ("~/.pi/agent", "PI_CODING_AGENT_DIR"),
    ".codex": ("~/.codex", "CODEX_HOME"),
    ".claude": ("~/.claude", "CLAUDE_CONFIG_DIR"),
}

# The slash commands that keep their names. Any other gives way to a template or a skill.
RESERVED = frozenset(
    {
        *("btw", "compact", "create-skill", "delete", "diff", "discard", "doctor", "export"),
        *("fork", "goal", "help", "inbox", "jobs", "learn", "loop", "mcp", "merge", "mode"),
        *("model", "name", "new", "plan", "pr", "quit", "reload", "resume", "rewind", "share"),
        *("skills", "stats", "system", "team", "think", "tier", "tools", "tree", "trust", "undo"),
    }
)

_OPENING = lazy_compile(r"\s*---[ \t]*\n")
_CLOSING = lazy_compile(r"^---[ \t]*$", re.MULTILINE)
# The lines of an example's dialogue look like fields, and belong to the description.
_FIELD = lazy_compile(r"^(?!(?i:context|user|assistant): (?!fork$))([\w-]+) *:(?!//)", re.MULTILINE)
_RESTRICTION = lazy_compile(r"^\W*(?:[a-z_-]*tools|(?:permission)?mode) *:", re.MULTILINE | re.I)
# What a template or a skill can ask of Claude Code, by the field's key, and what happens instead.
_NOT_APPLIED = {
    "hooks": "`hooks` do not run. Write them under [[hooks]]",
    "context": "`context: fork` starts no helper, so the work is done in the session itself",
    "model": "`model` is not used, so the session's model stays",
}


class MarkdownFile(NamedTuple):
    # The front matter. Keys are in lower case without - and _, and every scalar is a string.
    fields: dict[str, Any]
    body: str

    def line(self, key: str) -> str:
        value = self.fields.get(key, "")
        # An escape in YAML can spell half a character, which no provider accepts.
        whole = value.encode(errors="replace").decode() if isinstance(value, str) else ""
        return " ".join(whole.split())

    def is_on(self, key: str) -> bool:
        return self.line(key).lower() in ("true", "yes", "on", "1")

    def words(self, key: str) -> str:
        """Like `line`, for a field that may also be a list."""
        value = self.fields.get(key)
        items = value if isinstance(value, list) else [value]
        return ", ".join(filter(None, (MarkdownFile({key: each}, "").line(key) for each in items)))

    @property
    def description(self) -> str:
        return self.line("description")[:MAX_DESCRIPTION_CHARS]


class Invocation(NamedTuple):
    """What a template's or a skill's file says about calling it with `/name`."""

    # Whose folder it is in, such as `claude`, and so whose placeholders it has.
    agent: str = ""
    hint: str = ""
    # The arguments' names, in order.
    names: tuple[str, ...] = ()
    # Whether it has placeholders besides $ARGUMENTS.
    positional: bool = True
    disallowed: str = ""
    # Why each field that matters is not used.
    ignored: tuple[str, ...] = ()


def invocation_of(document: MarkdownFile, folder: Path) -> Invocation:
    moved = [top for top in AGENTS_HOMES if f"{folder}/".startswith(f"{users_own(top)}/")]
    # The nearest counts, since a worktree of Claude Code's is itself under `.claude`.
    hidden = [part for part in folder.parts[: -MAX_DEPTH - 4 : -1] if part.startswith(".")]
    agent = next(iter([*(top for top in hidden[:1] if top in AGENTS_HOMES), *moved]), "")[1:]
    hint = document.words("argumenthint")
    # YAML takes `[file]` for a list.
    hint = f"[{hint}]" if hint and not document.line("argumenthint") else hint
    names = tuple(re.findall(r"\w+", document.words("arguments")))
    given = {key for key, value in document.fields.items() if value and value != "inherit"}
    ignored = tuple(why for key, why in _NOT_APPLIED.items() if key in given)
    return Invocation(agent, hint, names, True, document.words("disallowedtools"), ignored)


def ignored_fields(by_file: Mapping[Path, Iterable[str]]) -> list[str]:
    """One sentence for each reason and agent's folder, however many files it holds for."""
    files: dict[tuple[str, Path | None], list[Path]] = {}
    for path, reasons in by_file.items():
        folder = next((each for each in path.parents if each.name.startswith(".")), None)
        for reason in reasons:
            files.setdefault((reason, folder), []).append(path)
    return [_about(paths, why) for (why, _), paths in files.items()]


def hidden_by_commands(paths: Mapping[str, Path], prefix: str) -> list[str]:
    return [
        f"{path}: /{name} is Treadle's own command, so call this one as /{prefix}:{name}."
        for name, path in paths.items()
        if name in RESERVED
    ]


def _about(paths: list[Path], why: str) -> str:
    top = os.path.commonpath(paths)
    names = ", ".join(str(path.relative_to(top)) for path in paths)
    return f"{top}: {why} ({names})." if len(paths) > 1 else f"{top}: {why}."


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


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
            problems.append(error.as_line)
    return Discovered(dict(sorted(items.items())), problems)


def users_own(name: str, env: Mapping[str, str] = os.environ) -> Path:
    """Where the user keeps their own of what is, in a project, such as `.codex/prompts`."""
    top, _, rest = name.partition("/")
    usual, variable = AGENTS_HOMES.get(top, (f"~/{top}", ""))
    return Path(os.path.abspath(os.path.expanduser(env.get(variable) or usual)), rest)


def folders(home: Path, cwd: Path, own: str, *others: str) -> tuple[list[Path], list[Path]]:
    """The user's folders and the project's, weakest first. `others` are other agents' folders."""
    users = [*map(users_own, others), home / own]
    names = (*others, f"{PROJECT_FOLDER}/{own}")
    projects = [level / name for level in levels(cwd) for name in names]
    return users, [folder for folder in projects if folder not in users]


def entries(folder: Path) -> list[Path]:
    return [folder / name for name in _names_in(folder) if not name.startswith(".")]


def _names_in(folder: Path) -> list[str]:
    return sorted(entry.name for entry in list_folder(folder))


def markdown_below(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """The Markdown files of a folder and its subfolders, but for those that describe the folder."""
    for path in entries(folder):
        if path.suffix.lower() != ".md":
            yield from markdown_below(path, depth - 1) if depth else ()
        elif path.stem not in ("README", "CLAUDE", "AGENTS"):
            yield path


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
        fields = _field_by_field(front)
    plain = {re.sub("[-_]", "", key.lower()): value for key, value in fields.items()}
    return MarkdownFile(plain, text[closing.end() :].strip())


def _field_by_field(front: str) -> dict[str, Any]:
    """Reads what is no YAML as text, as other agents do, unless that could hide a restriction.

    Many published files have `description: Use when: …`, or whole dialogues in a description.
    """
    before, *parts = _FIELD.split(front)
    fields = _yaml(before)
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        try:
            fields |= _yaml(f"{key}: {value}")
        except ValueError:
            rest = value.partition("\n")[2].strip()
            is_exact = key == "name" or _RESTRICTION.match(f"{key}:")
            if rest and (is_exact or _RESTRICTION.search(rest)):
                raise
            fields[key] = value.strip()
    return fields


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
