"""The `hooks` of Claude Code's settings, and the scripts that they run."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import msgspec

from treadle.core.errors import UsageError
from treadle.core.text import one_line, path_text
from treadle.settings import claude_rules
from treadle.settings.claude_rules import Anchors
from treadle.settings.project import CLAUDE_HOOKS, MAX_ENTRIES, claude_home, hashes
from treadle.settings.tables import Target
from treadle.util.untrusted import open_regular

AT_CALLS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
# The matcher of any other event is ignored.
MATCHED = (
    *AT_CALLS,
    *("SessionStart", "SessionEnd", "SubagentStop", "Notification", "PreCompact", "PostCompact"),
)
EVENTS = (*MATCHED, "UserPromptSubmit", "Stop")
TIMEOUT_SECONDS = 600
SHORTER_TIMEOUTS = {"UserPromptSubmit": 30, "SessionEnd": 1.5}
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"

# Hooks keep their records, sounds and packages beside their scripts. Those are not the scripts.
_DATA_FOLDERS = {"node_modules", ".venv", "logs", "log", "state", "cache", ".cache", "tmp"}
_DATA_FILES = {".log", ".jsonl", ".txt", ".md", ".lock", ".pid", ".db", ".mp3", ".wav", ".aiff"}
_SCRIPT_ENDING = re.compile(r"\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|php)")
_TOP = re.compile(
    rf"\$({PROJECT_VARIABLE}|PWD\b|\{{({PROJECT_VARIABLE}|PWD)[^}}]*\}}|\((pwd|[^()]*-toplevel[^()]*)\))"
)
_WORD = re.compile(r"(?<![\w.@+/$-])[\w.@+/-]{1,255}(?![\w.@+/-])")
_LIST_OF_NAMES = re.compile(r"[\w\s,|-]*")


class ClaudeHook(Target, frozen=True, kw_only=True):
    event: str
    matcher: str = ""
    # Its `if`, as rules of ours.
    conditions: tuple[str, ...] = ()
    # Nothing waits for it, or hears it.
    background: bool = False
    # It is from the user's own file, and so needs trust only for a project's scripts.
    is_users: bool = False

    def matches(self, name: str) -> bool:
        if self.matcher in ("", "*"):
            return True
        if _LIST_OF_NAMES.fullmatch(self.matcher):
            return name.lower() in re.split(r"\s*[,|]\s*", self.matcher.lower())
        return re.search(self.matcher, name) is not None


class _Handler(msgspec.Struct, rename={"condition": "if", "background": "async"}):
    type: str = "command"
    command: str | None = None
    args: list[str] | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    timeout: float | None = None
    condition: str | None = None
    background: bool = False
    asyncRewake: bool = False
    shell: str = "bash"


class _Group(msgspec.Struct):
    hooks: list[Any]
    matcher: str | None = None


def read_hooks(table: Any, anchors: Anchors) -> tuple[list[ClaudeHook], list[str]]:
    """The hooks that can run here, and a phrase for each that cannot."""
    if not isinstance(table, dict):
        return [], ["`hooks` is not used, since it is not an object of events"]
    known = {event.lower(): event for event in EVENTS}
    hooks, problems = [], []
    if others := [name for name, groups in table.items() if groups and name.lower() not in known]:
        problems.append(f"the hooks for {', '.join(others)} never run: Treadle has no such moment")
    for name, groups in table.items():
        if not (event := known.get(name.lower())):
            continue
        for group in groups if isinstance(groups, list) else [groups]:
            try:
                checked = msgspec.convert(group, _Group)
            except ValueError as error:
                problems.append(f"a {event} hook does not run: {error}")
                continue
            for handler in checked.hooks:
                try:
                    hooks.append(_hook(event, checked.matcher or "", handler, anchors))
                except (ValueError, re.error) as error:
                    problems.append(f"a {event} hook does not run: {one_line(str(error))}")
    return hooks, problems


def _hook(event: str, matcher: str, given: Any, anchors: Anchors) -> ClaudeHook:
    handler = msgspec.convert(given, _Handler, strict=False)
    if handler.type.lower() not in ("command", "http"):
        raise ValueError(f"its type is {handler.type}, and only command and http hooks run here")
    if handler.shell != "bash" and handler.args is None:
        raise ValueError(f"it is written for {handler.shell}")
    if any("$" in value for value in handler.headers.values()):
        raise ValueError("its headers name variables")
    if handler.condition and event not in AT_CALLS:
        raise ValueError("`if` goes only with the events of a call")
    command = handler.command
    if command and handler.args is not None:
        command = " ".join(["exec", *map(_quoted, [command, *handler.args])])
    hook = ClaudeHook(
        event=event,
        matcher=matcher.strip() if event in MATCHED else "",
        command=command,
        url=handler.url,
        headers=handler.headers,
        timeout=handler.timeout or SHORTER_TIMEOUTS.get(event, TIMEOUT_SECONDS),
        conditions=tuple(
            claude_rules.condition(handler.condition, anchors) if handler.condition else ()
        ),
        background=handler.background or handler.asyncRewake,
    )
    try:
        hook.matches("")
    except re.error as error:
        raise ValueError(f"its matcher {matcher} is not a regular expression: {error}") from None
    return hook


def _quoted(word: str) -> str:
    pieces = word.split(f"${{{PROJECT_VARIABLE}}}")
    return f'"${PROJECT_VARIABLE}"'.join(map(shlex.quote, pieces))


def scripts(root: Path, hooks: Iterable[ClaudeHook]) -> dict[str, str]:
    """The hashes of the project's files that these hooks may run."""
    try:
        places = {place for hook in hooks for place in _places(root, hook)}
        found = {path for at in places for path in (_in_folder(at) if at.is_dir() else [at])}
        return hashes(root, sorted(found))
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None


def has_scripts(root: Path, hook: ClaudeHook, trusted: Mapping[str, str]) -> bool:
    """Whether this hook's scripts are the trusted ones. Those of other hooks may have changed."""
    starts = tuple(f"{_name(root, place)}/" for place in _places(root, hook))
    named = {_name(root, path) for path in _paths(root, hook)}
    own = {at: id for at, id in trusted.items() if at in named or f"{at}/".startswith(starts)}
    return scripts(root, [hook]) == own


def names_a_script(root: Path, hook: ClaudeHook) -> bool:
    return any(map(os.path.isfile, _named(root, hook)))


def runs_from_project(root: Path, hook: ClaudeHook) -> bool:
    """Whether it names a script of the project, which may not exist yet."""
    return any(_named(root, hook))


def _name(root: Path, path: Path) -> str:
    return path_text(str(path.relative_to(root)))


def _places(root: Path, hook: ClaudeHook) -> Iterator[Path]:
    """Yields the files and folders whose scripts a hook may run.

    A script in a folder of `.claude` stands for that folder, from which it may import.
    """
    if hook.command and not hook.is_users:
        yield root / CLAUDE_HOOKS
    for path in _named(root, hook):
        parts = path.relative_to(root).parts
        yield root.joinpath(*parts[:2]) if parts[0] == ".claude" else path


def _in_folder(top: Path) -> Iterator[Path]:
    count = 0
    for folder, folders, names in os.walk(top, followlinks=True):
        folders[:] = [name for name in folders if name not in _DATA_FOLDERS]
        count += len(folders) + len(names)
        if count > MAX_ENTRIES:
            raise UsageError(f"{top} has over {MAX_ENTRIES:,} files, too many to check")
        paths = (Path(folder, name) for name in names)
        yield from (path for path in paths if path.suffix not in _DATA_FILES)


def _named(root: Path, hook: ClaudeHook) -> Iterator[Path]:
    for path in _paths(root, hook):
        if not path.is_dir() and (_SCRIPT_ENDING.fullmatch(path.suffix) or _is_program(path)):
            yield path


def _is_program(path: Path) -> bool:
    with suppress(OSError), open_regular(path) as file:
        return os.access(path, os.X_OK) or file.read(2) == b"#!"
    return False


def _paths(root: Path, hook: ClaudeHook) -> Iterator[Path]:
    """What the words of its command would name in the project."""
    plain = (hook.command or "").replace(f"{root}/", "./")
    plain = _TOP.sub(".", plain)
    words = _WORD.findall(re.sub(r"[\"']", "", plain))
    with suppress(ValueError):
        # These may have spaces.
        words += [word for word in shlex.split(plain) if re.fullmatch(r"[\w.@+/ -]{1,255}", word)]
    entered = [os.path.normpath(each) for word, each in pairwise(words) if word == "cd"]
    own = claude_home()
    for start, word in product([".", *entered], words):
        path = Path(os.path.normpath(root / start / word))
        is_data = not _DATA_FOLDERS.isdisjoint(word.split("/"))
        # A hook for every project may only mention a name such as `setup.py`.
        is_meant = not hook.is_users or (("/" in word or start != ".") and own not in path.parents)
        if root in path.parents and is_meant and not is_data:
            yield path
