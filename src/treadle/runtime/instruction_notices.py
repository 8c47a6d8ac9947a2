"""Instructions that wait until they are needed: those of subfolders, and rules for some files.

The history is the only record of what the model has been told. So whatever takes a notice away, or
copies it, such as a compaction, an undo or a fork, needs no code here.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from treadle.core import events as ev
from treadle.core.errors import ToolError
from treadle.core.grant import Action
from treadle.core.text import path_text
from treadle.runtime.instruction_access import is_ignored, objection_to, shown
from treadle.runtime.session import Session
from treadle.settings.instructions import MAX_ADDED_CHARS, InstructionReader, Passage, Rule
from treadle.settings.project import PROJECT_FOLDER
from treadle.util.files import digest
from treadle.workspace import disposable
from treadle.workspace.globs import Glob

# A command's words that are looked for on the disk.
MAX_OPERANDS = 50
# A folder that one of these names is only looked through.
LOOKERS = frozenset({"ls", "find", "fd", "tree", "du", "grep", "rg", "git", "echo", "cd", "test"})
NOT_THE_PROJECTS = disposable.TOOLS_FOLDERS | disposable.NOT_SOURCE | {".venv"}
VENDORED = ("vendor", "deps", "Pods")
# A skill that is installed in one of these may come with an AGENTS.md of its own.
AGENTS_FOLDERS = (".agents", ".claude", ".cursor", PROJECT_FOLDER)
CHECK_CHANGES = "If you have already changed something there, check that it follows them."

_HEADER = re.compile(r'<instructions version="(\w+)" from=("(?:[^"\\\n]|\\.)*")>')
_ATTACHED = re.compile(r'^<file path="(.+)">$', re.MULTILINE)
_MENTION = re.compile(r"(?<!\S)@([\w./-]*\w)")


class Notice(NamedTuple):
    # The file, from the working directory, so that it is the same in every checkout.
    name: str
    version: str
    text: str


def header_of(turn: ev.Turn) -> tuple[str, str] | None:
    """The name and the version of the file that a turn brings, if it is such a notice."""
    if isinstance(turn, ev.Message) and turn.source == "runtime":
        with suppress(ValueError):
            if found := _HEADER.match(turn.text):
                return json.loads(found[2]), found[1]
    return None


class WaitingInstructions:
    """Reads each folder once, when the model first works there, and says what it lacks."""

    def __init__(self, session: Session, first: InstructionReader) -> None:
        self._session, self._first = session, first
        self._cwd, self.root = Path(os.path.realpath(session.cwd)), first.root.resolve()
        self._start = os.path.join(self.root, "")
        # None stands for a folder that is not the project's own.
        self._folders: dict[str, InstructionReader | None] = {}
        self._applied: dict[Path, InstructionReader] = {}
        self._globs: dict[tuple[Path, str], Glob | None] = {}
        self._history: list[ev.Turn] = []
        self._scanned = 0
        self._told: dict[str, str] = {}
        # What was found on the way and is not used.
        self.problems: set[str] = set()

    def places_of(self, action: Action) -> list[str]:
        """Where a call works, from the project's root. A search of a folder works nowhere."""
        # What the model has just written is not handed back to it as an order.
        self._first.known_paths.update(each.path for each in action.changes if each.before is None)
        paths = [change.path for change in action.changes]
        paths += filter(os.path.isfile, action.reads)
        if action.command:
            paths += map(os.path.realpath, _named_by(action.command, self._cwd))
        return self.places(paths)

    def places(self, paths: Iterable[str]) -> list[str]:
        inner = (path.removeprefix(self._start) for path in paths if path.startswith(self._start))
        return [path for path in dict.fromkeys(inner) if path_text(path) == path]

    def for_places(self, places: Iterable[str]) -> list[Notice]:
        """The notices that the model lacks for working there, the weakest first."""
        return self._untold(each for place in places for each in self._for_place(place))

    def for_prompt(self, text: str) -> list[Notice]:
        """Those for the files that a prompt attaches, and for the rules that it names."""
        attached = (os.path.realpath(self._cwd / name) for name in _ATTACHED.findall(text))
        names = {name.lower() for name in _MENTION.findall(text)}
        named = (
            notice
            for rule in self._first.rules
            if names & {rule.source.path.stem.lower(), rule.source.path.name.lower()}
            for notice in self._of_rule(rule, "the work that the user has named them for")
        )
        return [*self.for_places(self.places(attached)), *self._untold(named)]

    def _untold(self, notices: Iterable[Notice]) -> list[Notice]:
        history = self._session.state.history
        # The fold adds to the list in place, and makes a new one for any other change.
        if history is not self._history:
            self._history, self._scanned, self._told = history, 0, {}
        self._told.update(filter(None, map(header_of, history[self._scanned :])))
        self._scanned = len(history)
        unique = {notice.name: notice for notice in notices}
        return [each for each in unique.values() if self._told.get(each.name) != each.version]

    def _for_place(self, place: str) -> list[Notice]:
        notices: list[Notice] = []
        rules, folder, path = [*self._first.rules], self._start, self._start + place
        names = place.split("/")
        for name in names if os.path.isdir(path) else names[:-1]:
            folder += f"{name}/"
            if f"{self._cwd}/".startswith(folder):
                continue
            if name in AGENTS_FOLDERS:
                break
            if folder not in self._folders:
                self._folders[folder] = self._read(Path(folder))
            if (reader := self._folders[folder]) is None:
                return notices
            if reader.passages:
                scope = f"{self._name(Path(folder))}/ and all below it"
                notices += [self._notice(passage, scope) for passage in reader.passages]
            notices += [self._offer(r) for r in reader.rules if r.description and not r.globs]
            rules += reader.rules
        return [*notices, *self._fitting(rules, Path(path))] if rules else notices

    def _fitting(self, rules: list[Rule], path: Path) -> Iterator[Notice]:
        room = MAX_ADDED_CHARS
        for rule in (each for each in rules if self._fits(each, path)):
            notices = self._of_rule(rule, f"the files that match {', '.join(rule.globs)}")
            if (size := sum(len(notice.text) for notice in notices)) <= room:
                room -= size
                yield from notices
            else:
                limit = f"{MAX_ADDED_CHARS:,} characters that the rules for one file may take"
                self.problems.add(f"{rule.source.path} is past the {limit}.")

    def _read(self, folder: Path) -> InstructionReader | None:
        reader = read_subfolder(self._first.sequel(partial(objection_to, self._session)), folder)
        if reader:
            self.problems.update(reader.problems, reader.refusals)
        return reader

    def _fits(self, rule: Rule, path: Path) -> bool:
        def matches(pattern: str) -> bool:
            if (key := (rule.folder, pattern)) not in self._globs:
                self._globs[key] = self._glob(rule, pattern)
            # A pattern that names a folder covers what is in it.
            return bool((glob := self._globs[key]) and any(map(glob.matches, spellings)))

        if not rule.globs:
            return False
        spellings = [str(each) for each in (path, *path.parents)]
        wanted = [glob for glob in rule.globs if not glob.startswith("!")]
        excepted = [glob[1:] for glob in rule.globs if glob.startswith("!")]
        return (any(map(matches, wanted)) or not wanted) and not any(map(matches, excepted))

    def _glob(self, rule: Rule, pattern: str) -> Glob | None:
        try:
            return Glob(pattern, os.path.realpath(rule.folder), str(self.root))
        except ToolError as error:
            self.problems.add(f"{rule.source.path}: {error}")
            return None

    def _of_rule(self, rule: Rule, scope: str) -> list[Notice]:
        if (path := rule.source.path) not in self._applied:
            reader = self._applied[path] = self._first.sequel(partial(objection_to, self._session))
            reader.apply(rule)
            self.problems.update(reader.refusals)
        return [self._notice(passage, scope) for passage in self._applied[path].passages]

    def _offer(self, rule: Rule) -> Notice:
        text = f"Read this file, and follow it, when your task fits this: {rule.description}"
        return self._quoted(rule.source.path, text, "")

    def _notice(self, passage: Passage, scope: str) -> Notice:
        if importer := passage.source.importer:
            remark = f"These hold wherever an instruction file, such as {self._name(importer)}, "
            remark += "names them with @."
        else:
            remark = (
                f"These standing instructions hold for {scope}. There they beat more general "
                f"ones, and any earlier version of this file. {CHECK_CHANGES}"
            )
        return self._quoted(passage.source.path, shown(self._session, passage), remark)

    def _quoted(self, path: Path, text: str, remark: str) -> Notice:
        name, version = self._name(path), digest(text, 8)
        header = f'<instructions version="{version}" from={json.dumps(name, ensure_ascii=False)}>'
        return Notice(name, version, f"{header}\n{text}\n</instructions>\n{remark}".strip())

    def _name(self, path: Path) -> str:
        for root, cwd in ((self.root, self._cwd), (self._first.root, self._session.cwd)):
            if path.is_relative_to(root):
                path = Path(os.path.relpath(path, cwd))
        return self._session.environment.clean_text(path_text(str(path)))


def read_subfolder(reader: InstructionReader, folder: Path) -> InstructionReader | None:
    """Has a new reader read a folder. None means that the folder is not the project's own."""
    if is_foreign(folder, root := reader.root.resolve()):
        return None
    reader.read_folder(folder)
    # Git is asked only about the few folders that have something to say.
    has_say = reader.passages or reader.rules or reader.problems or reader.refusals
    return None if has_say and is_ignored(folder, root) else reader


def is_foreign(folder: Path, root: Path) -> bool:
    """Whether it holds dependencies, or is another repository that was cloned into the project."""
    if folder.name in NOT_THE_PROJECTS or disposable.holds_dependencies(folder):
        return True
    if folder.name in VENDORED:
        return any(os.path.exists(folder.parent / name) for name in disposable.MANIFESTS)
    # A submodule's is a file.
    return os.path.isdir(folder / ".git") and os.path.exists(root / ".git")


def _named_by(command: str, cwd: Path) -> Iterator[str]:
    """The folders in which a command runs, and the files and folders that it is given."""
    from treadle.policy import shell

    line = shell.parse(command, str(cwd))
    for each in line.redirections:
        if path := shell.path_of(each.target, each.cwd):
            yield path
    left = MAX_OPERANDS
    for one in line.every_command:
        counts = os.path.isfile if one.program in LOOKERS else os.path.exists
        if one.cwd and one.program not in LOOKERS:
            yield one.cwd
        words, left = one.arguments[:left], max(left - len(one.arguments), 0)
        yield from filter(counts, filter(None, (shell.path_of(word, one.cwd) for word in words)))
