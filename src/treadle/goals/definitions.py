"""Finds the files that say what a check's command does: Makefiles, scripts, tables of tasks.

It follows the command into them, and leaves out the code under test, which the model has to change.
"""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.goals import task_tools
from treadle.goals.scope import VENDORED, Ignored, Scope, joined
from treadle.goals.task_tools import JUST, LAUNCHERS, MAKE, NPM, Makefile, TaskTool
from treadle.policy import shell
from treadle.policy.commands import SHELLS, ShellCommand, Word, after_options, has_flag
from treadle.settings.project import levels, project_root
from treadle.settings.validation import MAX_FILE_BYTES

# The most command lines that are read for one run.
MAX_LINES = 500

_INTERPRETER = re.compile(r"(?:python|pypy|node|tsx|ts-node|bun|ruby|perl|php|lua|rscript)[\d.]*")
_INTERPRETER_VALUE_OPTIONS = "-W -X -I -r --require --import --loader"
_CHECK_WORD = re.compile(
    r"(?<![a-z])(?:(?:run|self|all)?(?:test|check)s?|specs?|verify|validate|lint|ci|e2e|smoke"
    r"|bench|benchmark|grade|grader|acceptance)(?![a-z])"
)
_RUNS_TESTS = re.compile(r"""pytest\.main|\.discover\(|["'](?:\./)?(?:tests?|spec)["'/]""")
_SHELL_SCRIPT = re.compile(r"#!.*\b(?:ba|da|z|k)?sh\b")
_OWN_FOLDER = re.compile(r'\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)')
# These pass a program's output on, and do not examine it.
_PAGERS = {"tee", "cat", "head", "tail"}

# By file, the tables that count. With none, all of it does.
Definitions = dict[Path, set[str]]


def find(directory: Path, commands: Iterable[str], ignored: Ignored) -> Definitions:
    """Returns the files that define the commands, and absent ones that would do so."""
    finder = _Finder(directory, ignored)
    for command in commands:
        finder.line(command, directory, typed=True)
    return {path: set() if "" in tables else tables for path, tables in finder.found.items()}


class _Finder:
    def __init__(self, directory: Path, ignored: Ignored) -> None:
        self.found: Definitions = {}
        self._root, self._ignored = project_root(directory), ignored
        self._read: set[tuple[str, Path]] = set()

    def line(self, text: str, cwd: Path, *, typed: bool = False) -> None:
        """Follows a command line. It is `typed` if the user wrote it as the check itself."""
        if (text, cwd) in self._read or len(self._read) >= MAX_LINES:
            return
        self._read.add((text, cwd))
        line = shell.parse(text.encode(errors="replace").decode().replace("\0", ""), str(cwd))
        examining = (each for each in line.every_command if each.program not in _PAGERS)
        examined = [source for each in examining for source in each.sources]
        for command in line.commands:
            self._command(command, cwd, typed and not any(command is each for each in examined))

    def _command(self, command: ShellCommand, cwd: Path, decides: bool) -> None:
        """Follows a command. It `decides` if the user named it, and its status is the check's."""
        if not command.inner:
            self._run(command.words[command.assignments :], Path(command.cwd or cwd), decides)
        for inner in command.inner:
            if command.program == "env":
                own = command.arguments[: -len(inner.words)]
                inner.cwd = str(_directory_after(Path(inner.cwd or cwd), own, "-C --chdir"))
            self._command(inner, cwd, decides)

    def _run(self, words: list[Word], cwd: Path, decides: bool) -> None:
        while words and shell.ASSIGNMENT.match(words[0].text):
            words = words[1:]
        if not words:
            return
        name, *arguments = words
        program = os.path.basename(name.text).casefold()
        if "/" in name.text:
            self._script(name, cwd, decides)
        if program in task_tools.NODE_MANAGERS:
            self._node_settings(levels(_directory_after(cwd, arguments, NPM.folder_options)))
        if tool := task_tools.TASK_TOOLS.get(program):
            self._tasks(tool, arguments, cwd)
        if program in LAUNCHERS:
            self._launch(LAUNCHERS[program], arguments, cwd, decides)
        elif program in (*SHELLS, "source", "."):
            for script in after_options(arguments, "-o -O")[:1]:
                self._script(script, cwd, decides, in_shell=True)
        elif _INTERPRETER.fullmatch(program):
            self._interpret(arguments, cwd)

    def _launch(self, verbs: Sequence[str], words: list[Word], cwd: Path, decides: bool) -> None:
        rest = after_options(words, task_tools.LAUNCHER_VALUE_OPTIONS)
        if verbs:
            if not (rest and rest[0].text in verbs):
                return
            rest = after_options(rest[1:], task_tools.LAUNCHER_VALUE_OPTIONS)
        options = words[: len(words) - len(rest)]
        cwd = _directory_after(cwd, options, task_tools.LAUNCHER_FOLDER_OPTIONS)
        if rest and rest[0].text.endswith((".py", ".js", ".ts")):
            self._interpret(rest, cwd)
        else:
            self._run(rest, cwd, decides)

    def _interpret(self, words: list[Word], cwd: Path) -> None:
        """Follows an interpreter's script, if it looks like a check and not like the program."""
        rest = after_options(words, _INTERPRETER_VALUE_OPTIONS)
        options = words[: len(words) - len(rest)]
        if not rest or has_flag(options, "ce"):
            return
        if has_flag(options, "m"):
            self._run(rest, cwd, decides=False)
            module = rest[0].text.replace(".", "/")
            for name in (f"{module}.py", f"{module}/__main__.py"):
                self._script(Word(name), cwd, decides=False)
        else:
            self._script(rest[0], cwd, decides=False)

    def _script(self, name: Word, cwd: Path, decides: bool, *, in_shell: bool = False) -> None:
        """Adds a script. One that is not there yet is the model's to write, or the build's."""
        if not (where := shell.path_of(name, str(cwd))):
            return
        path = Path(os.path.normpath(where))
        # An ignored one may be the very program that the check builds.
        if not self._is_own(path) or path in self._ignored or not (text := _text(path)):
            return
        named_so = _CHECK_WORD.search(str(path.relative_to(self._root)).casefold())
        if decides or named_so or _RUNS_TESTS.search(text):
            self._add(path)
            if in_shell or path.suffix == ".sh" or _SHELL_SCRIPT.match(text):
                self.line(_OWN_FOLDER.sub(lambda _: str(path.parent), text), cwd)

    def _tasks(self, tool: TaskTool, words: list[Word], cwd: Path) -> None:
        if Word("--") in words:
            words = words[: words.index(Word("--"))]
        cwd = _directory_after(cwd, words, tool.folder_options)
        names = _values(words, tool.file_options)
        files = self._look_up(tool._replace(files=tuple(names)) if names else tool, cwd)
        wanted = [word.text for word in words]
        if tool in (MAKE, JUST) and files:
            self._makefiles(files if names else files[:1], wanted, cwd, tool)
        elif "package.json" in (path.name for path in files):
            self._packages(files[0].parent, wanted)

    def _look_up(self, tool: TaskTool, cwd: Path) -> list[Path]:
        """Adds the tool's files and all that could come before them. Returns those that exist."""
        candidates: list[tuple[Path, str]] = []
        for folder in levels(cwd)[::-1] if tool.climbs else [cwd]:
            entries = (each.partition("#") for each in tool.files)
            here = [(joined(folder, name), table) for name, _, table in entries]
            candidates += here
            if existing := [path for path, _ in here if os.path.isfile(path)]:
                for path, table in candidates:
                    self._add(path, table)
                return existing
        return []

    def _makefiles(self, paths: list[Path], targets: list[str], cwd: Path, tool: TaskTool) -> None:
        makefile, included = Makefile(), dict[Path, str]()
        folder = cwd if tool is MAKE else paths[0].parent

        def read(path: Path) -> None:
            start = folder if tool is MAKE else path.parent
            for name in makefile.read(_text(path)):
                names = glob.glob(name, root_dir=start) if glob.has_magic(name) else [name]
                for each in (joined(start, each) for each in names):
                    # A compiler writes these.
                    if each not in included and each.suffix != ".d" and len(included) < MAX_LINES:
                        included[each] = name
                        read(each)

        for path in paths:
            read(path)
        for path, name in included.items():
            if not (makefile.makes(name) or self._ignored.would_cover(path)):
                self._add(path)
        for command in makefile.commands(targets):
            self.line(command, folder)

    def _packages(self, folder: Path, wanted: list[str]) -> None:
        """Follows a package's scripts, and those of its workspace's members, which it may run."""
        for path in (folder / "package.json", *_members(folder)):
            self._add(path, "scripts")
            self._node_settings([path.parent])
            scripts = _json(path).get("scripts")
            for word in ("test" if each == "t" else each for each in wanted):
                for name in (f"pre{word}", word, f"post{word}"):
                    if isinstance(scripts, dict) and isinstance(scripts.get(name), str):
                        self.line(scripts[name], path.parent)

    def _node_settings(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            for name, _, table in (each.partition("#") for each in task_tools.NODE_SETTINGS):
                self._add(folder / name, table)

    def _add(self, path: Path, table: str = "") -> None:
        if self._is_own(path):
            self.found.setdefault(path, set()).add(table)

    def _is_own(self, path: Path) -> bool:
        """Whether it is in the project, and not installed there."""
        if not path.is_relative_to(self._root):
            return False
        return VENDORED.isdisjoint(path.relative_to(self._root).parts)


def _values(words: Sequence[Word], options: str) -> list[str]:
    """Returns the options' values, as in `-C x`, `-Cx`, `-sC x` and `--directory=x`."""
    texts, values = [word.text for word in words], []
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        for option in options.split():
            spelt = f"{option}(?:=(.+))?" if option[1] == "-" else f"-[ks]*{option[1]}(.+)?"
            if found := re.fullmatch(spelt, text):
                values.append(found[1] or following)
    return [value for value in values if value]


def _directory_after(cwd: Path, words: Sequence[Word], options: str) -> Path:
    return joined(cwd, *_values(words, options))


def _members(folder: Path) -> list[Path]:
    listed = _json(folder / "package.json").get("workspaces")
    patterns = listed.get("packages") if isinstance(listed, dict) else listed
    if text := _text(folder / "pnpm-workspace.yaml"):
        import yaml

        with suppress(yaml.YAMLError, AttributeError, RecursionError):
            patterns = yaml.safe_load(text).get("packages")
    if isinstance(patterns, list):
        globs = [f"./{each}/package.json" for each in patterns if not str(each).startswith("!")]
        with suppress(UsageError):
            return sorted(Scope(folder, globs).walk(lambda link: False))
    return []


def _json(path: Path) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(_text(path)), dict):
            return value
    return {}


def _text(path: Path) -> str:
    """Returns how a text file begins, whatever its encoding. Empty for anything but text."""
    with suppress(OSError):
        if os.path.isfile(path):
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return "" if "\0" in (text := file.read(MAX_FILE_BYTES)) else text
    return ""
