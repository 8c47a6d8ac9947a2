"""Finds and reads the instruction files: Treadle's, Claude Code's, Codex's, pi's and Cursor's."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from os.path import realpath
from pathlib import Path
from typing import NamedTuple, Self

from treadle.core.credentials import is_env_file
from treadle.core.errors import UsageError
from treadle.settings.documents import file_named, users_own
from treadle.settings.project import levels
from treadle.settings.validation import read_text
from treadle.util.files import list_folder

FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
# For Codex and pi, it replaces the AGENTS.md beside it.
OVERRIDE = "AGENTS.override.md"
LOCAL = "CLAUDE.local.md"
# Every request carries them.
MAX_FILE_CHARS = 40_000
# For the imports and the rules that always apply, of which there can be any number.
MAX_ADDED_CHARS = 120_000
# As in Claude Code.
MAX_HOPS = 4
UNREAD_NAMES = ("GEMINI.md", ".windsurfrules", ".clinerules", ".github/copilot-instructions.md")


class Source(NamedTuple):
    """A file that is about to be read, and how it was come upon."""

    path: Path
    # The user's own, which no repository chose.
    is_users: bool
    importer: Path | None = None

    def __str__(self) -> str:
        return f"{self.path}, which {self.importer} imports," if self.importer else str(self.path)


class Passage(NamedTuple):
    source: Source
    text: str


class Rule(NamedTuple):
    """Instructions that wait: for a file that fits, for the model to choose them, or for @name."""

    source: Source
    text: str
    # Where its globs start.
    folder: Path
    globs: tuple[str, ...]
    description: str


class Instructions(NamedTuple):
    texts: dict[Path, str]
    problems: list[str]


class InstructionReader:
    """Gathers instructions, the weakest first. No file and no text is gathered twice."""

    def __init__(self, root: Path, objection: Callable[[Source], str] = lambda source: "") -> None:
        """`objection` says why a run may not have a file, if it may not."""
        self.root, self._objection = root, objection
        self.passages: list[Passage] = []
        self.rules: list[Rule] = []
        self.problems: list[str] = []
        # Those that `objection` raised.
        self.refusals: list[str] = []
        # Resolved paths, and texts with their spaces made plain.
        self.known_paths: set[str] = set()
        self._known_texts: set[str] = set()
        self._room = MAX_ADDED_CHARS

    def sequel(self, objection: Callable[[Source], str] | None = None) -> Self:
        """A reader of further instructions, which repeats nothing that this one has."""
        other = copy(self)
        other.passages, other.rules, other.problems, other.refusals = [], [], [], []
        other.known_paths, other._known_texts = {*self.known_paths}, {*self._known_texts}
        other._objection, other._room = objection or self._objection, MAX_ADDED_CHARS
        return other

    def read_users(self, home: Path, env: Mapping[str, str]) -> None:
        *others, claude = (users_own(name, env) for name in (".pi", ".codex", ".claude"))
        if os.path.isdir(cursors := os.path.expanduser("~/.cursor/rules")):
            self._read_rules(Path(cursors), self.root, True)
        for folder in others:
            self._read_named(_files_in(folder), True)
        self._read_claudes(claude, self.root, True)
        self._read_named(_files_in(home), True)

    def read_folder(self, folder: Path, original: Path | None = None) -> None:
        """`original` is the same folder in the user's checkout, if this one is in a worktree."""
        present = _files_in(folder)
        if path := present.get(".cursorrules"):
            self._read(Source(path, False))
        if ".cursor" in present and (path := _files_in(present[".cursor"]).get("rules")):
            self._read_rules(path, folder, False)
        self._read_named(present, False)
        if path := present.get(".claude"):
            self._read_claudes(path, folder, False)
        if path := present.get(LOCAL.lower()):
            self._read(Source(path, False))
        # A worktree lacks it if git neither tracks nor ignores it.
        elif original and (path := file_named(original, LOCAL)):
            self._read_instead(path, folder / path.name)

    def apply(self, rule: Rule) -> None:
        """Gathers a rule's text, and what that imports."""
        self.known_paths.add(realpath(rule.source.path))
        self._add(rule.source, rule.text, MAX_HOPS)

    def _read_instead(self, original: Path, missing: Path) -> None:
        """Reads a file as if it were in the worktree, whose rules and files its imports meet."""
        source = Source(missing, False)
        if not (os.path.islink(original) or self._objection(source)):
            self._add(source, self._text_of(Source(original, False)), MAX_HOPS)

    def _read_named(self, present: dict[str, Path], is_users: bool) -> None:
        agents, claude = (present.get(name.lower()) for name in FILE_NAMES)
        override = present.get(OVERRIDE.lower())
        # An empty one replaces nothing.
        if override and self._read(Source(override, is_users)) and agents:
            if realpath(agents) not in self.known_paths:
                self.problems.append(f"{agents} is replaced by the {override.name} beside it.")
            self.known_paths.add(realpath(agents))
        for path in filter(None, (agents, claude)):
            self._read(Source(path, is_users))

    def _read_claudes(self, claude: Path, folder: Path, is_users: bool) -> None:
        present = _files_in(claude)
        if path := present.get("claude.md"):
            self._read(Source(path, is_users))
        if path := present.get("rules"):
            self._read_rules(path, folder, is_users)

    def _read_rules(self, top: Path, folder: Path, is_users: bool) -> None:
        from treadle.settings.instruction_rules import parse_rule, rule_files

        is_cursors = top.parent.name.lower() == ".cursor"
        for path in rule_files(top, None if is_users else self.root, self.problems):
            source = Source(path, is_users)
            if is_cursors and path.suffix.lower() != ".mdc":
                self.problems.append(f"{path} is no rule to Cursor, whose rules end in .mdc.")
                continue
            if not (text := self._text_of(source)):
                continue
            try:
                parsed = parse_rule(text, is_cursors=is_cursors)
            except ValueError as error:
                self.problems.append(f"{path}: {error}.")
                continue
            rule = Rule(source, parsed.body, folder, parsed.globs, parsed.description)
            if not parsed.always:
                self.rules += [rule] if rule.text else []
            elif self._has_room(source, rule.text):
                self.apply(rule)

    def _read(self, source: Source, hops: int = MAX_HOPS) -> bool:
        """Gathers a file. Returns whether it had a text."""
        text = self._text_of(source)
        if text and (not source.importer or self._has_room(source, text)):
            self.known_paths.add(realpath(source.path))
            self._add(source, text, hops)
        return bool(text)

    def _text_of(self, source: Source) -> str:
        if (target := realpath(source.path)) in self.known_paths:
            return ""
        if why := self._why_unfit(source, target):
            self.problems.append(f"{source} {why}.")
        elif why := self._objection(source):
            self.refusals.append(f"{source} is not used: {why}.")
        else:
            try:
                return read_text(source.path).strip()
            except UsageError as error:
                self.problems.append(error.as_line)
        return ""

    def _why_unfit(self, source: Source, target: str) -> str:
        """Says why a file must not be read as instructions, or returns "".

        A repository could otherwise name a private key, and have it sent out unasked.
        """
        is_link = os.path.islink(source.path)
        it = f"links to {target}, which " if is_link else ""
        if is_env_file(target):
            return f"{it}holds secrets, to go by its name"
        if is_markdown(target) or (source.is_users and source.importer):
            return ""
        bound = realpath(source.path.parent if source.is_users else self.root)
        if not Path(target).is_relative_to(bound):
            return f"{it}is {'elsewhere' if is_link else 'outside the project'} and is not Markdown"
        names = target.removeprefix(bound).lower().split("/")
        return f"{it}is git's own" if ".git" in names else ""

    def _has_room(self, source: Source, text: str) -> bool:
        if (size := min(len(text), MAX_FILE_CHARS)) > self._room:
            limit = f"{MAX_ADDED_CHARS:,} characters that imports and rules may take together"
            self.problems.append(f"{source} is past the {limit}.")
            return False
        self._room -= size
        return True

    def _add(self, source: Source, text: str, hops: int) -> None:
        path, is_prose = source.path, not source.importer or is_markdown(str(source.path))
        if is_prose and "<!--" in text:
            from treadle.settings.instruction_markdown import without_comments

            text = without_comments(text)
        if len(text) > MAX_FILE_CHARS:
            text = f"{text[:MAX_FILE_CHARS]}\n[Cut here. The rest is in the file.]"
            self.problems.append(f"{path} after its first {MAX_FILE_CHARS:,} characters.")
        # To Cursor, @name only tells the model where to look.
        if is_prose and "@" in text and not path.name.lower().endswith((".mdc", ".cursorrules")):
            from treadle.settings.instruction_markdown import imports_in, only_imports

            starts = (Path(realpath(path)).parent, path.parent)
            found, missing = imports_in(text, starts)
            self.problems += [f"{path} imports @{name}, which does not exist." for name in missing]
            for each in (Source(at, source.is_users, path) for at in found):
                if hops:
                    self._read(each, hops - 1)
                elif realpath(each.path) not in self.known_paths:
                    self.problems.append(f"{each} is more than {MAX_HOPS} imports deep.")
            if found and only_imports(text):
                return
        if (plain := " ".join(text.split())) and plain not in self._known_texts:
            self._known_texts.add(plain)
            self.passages.append(Passage(source, text))


def is_markdown(path: str) -> bool:
    return path.lower().endswith((".md", ".mdc", ".mdx", ".markdown"))


def _files_in(folder: Path) -> dict[str, Path]:
    """What could hold instructions there, by its name in lower case."""
    starts = ("agents.", "claude.", ".claude", ".cursor", "rules")
    names = sorted((entry.name for entry in list_folder(folder)), reverse=True)
    return {name.lower(): folder / name for name in names if name.lower().startswith(starts)}


def read_instructions(home: Path, cwd: Path) -> Instructions:
    """What a run that starts in `cwd` is told, if no permission rule objects."""
    return summary_of(first_reader(home, cwd, lambda source: ""), home)


def first_reader(home: Path, cwd: Path, objection: Callable[[Source], str]) -> InstructionReader:
    folders = levels(cwd)
    reader = InstructionReader(folders[0], objection)
    reader.read_users(home, os.environ)
    for folder in folders:
        reader.read_folder(folder)
    return reader


def summary_of(
    first: InstructionReader, home: Path, later: Iterable[InstructionReader] = ()
) -> Instructions:
    """The texts of the first reader, and what it and those of subfolders leave out."""
    problems = []
    for reader in (first, *later):
        problems += [*reader.refusals, *reader.problems]
        for rule in reader.rules:
            if not (rule.globs or rule.description):
                path = rule.source.path
                lacks = "has no alwaysApply, globs or description"
                problems.append(f"{path} {lacks}, so it waits for @{path.stem} in a prompt.")
            applied = reader.sequel()
            applied.apply(rule)
            problems += [*applied.refusals, *applied.problems]
    texts = {passage.source.path: passage.text for passage in first.passages}
    return Instructions(texts, [*dict.fromkeys([*problems, *_passed_over(first, home)])])


def _passed_over(reader: InstructionReader, home: Path) -> Iterator[str]:
    """Names what other agents would read, and Treadle does not."""
    root = reader.root
    # What is above a worktree is Treadle's own.
    for folder in () if root.is_relative_to(home) else root.parents:
        for path in (folder / name for name in FILE_NAMES):
            if os.path.isfile(path) and realpath(path) not in reader.known_paths:
                yield f"{path} is above the project. To use it, put @{path} in CLAUDE.local.md."
    # Beside instructions that are read, these mostly say the same.
    if all(passage.source.is_users for passage in reader.passages):
        for name in UNREAD_NAMES:
            if os.path.isfile(root / name):
                yield f"{root / name} is another agent's. To use it, put @{name} in AGENTS.md."


def main_file(root: Path) -> Path:
    """The file that a project's new instructions belong in, which may be still to come."""
    override = file_named(root, OVERRIDE)
    if override and os.path.isfile(override) and read_text(override).strip():
        return override
    found = file_named(root, *FILE_NAMES) or file_named(root / ".claude", "CLAUDE.md")
    return found or root / FILE_NAMES[0]
