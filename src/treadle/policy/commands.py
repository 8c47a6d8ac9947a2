"""One simple command of a shell line, and the commands that it would run in its turn."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish"}
SYSTEM_FOLDERS = {"/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"}
GIT_OPTIONS_WITH_VALUES = "-C -c --git-dir --work-tree --namespace --config-env"


class Unclear(Exception):
    """What the line would run cannot be told from its text. The message says why."""


class Word(NamedTuple):
    # Without its quoting. A part that the shell has yet to expand stands as it was typed.
    text: str
    known: bool = True


@dataclass
class ShellCommand:
    # With any assignments that come first.
    words: list[Word]
    # The folder that it runs in, where that is known.
    cwd: str | None
    assignments: int = 0
    # The commands whose output it is given, through a pipe or a substitution.
    sources: list["ShellCommand"] = field(default_factory=list)
    # The text of its here-document or here-string.
    stdin: Word | None = None
    inner: list["ShellCommand"] = field(default_factory=list)

    @property
    def program(self) -> str:
        name = self.words[self.assignments : self.assignments + 1]
        return os.path.basename(name[0].text).casefold() if name else ""

    @property
    def arguments(self) -> list[Word]:
        return self.words[self.assignments + 1 :]

    @property
    def text(self) -> str:
        """What an allow rule has to match: `./git` and `PATH=. git` are not `git`."""
        first, *rest = (word.text for word in self.words)
        if os.path.dirname(first) in SYSTEM_FOLDERS:
            first = os.path.basename(first)
        return " ".join([f"'{first}'" if " " in first else first, *rest])

    @property
    def essence(self) -> list[Word]:
        """The program's name and its arguments, without git's options before the subcommand."""
        arguments = self.arguments
        if self.program == "git":
            arguments = after_options(arguments, GIT_OPTIONS_WITH_VALUES)
        return [Word(self.program), *arguments]

    @property
    def only_wraps(self) -> bool:
        """Whether it adds nothing to the commands inside it that a rule would have to allow."""
        plain = self.program in SHELLS or WRAPPERS.get(self.program, Wrapper()).plain
        return plain and bool(self.inner) and self.text.partition(" ")[0] == self.program

    def tree(self) -> list["ShellCommand"]:
        return [self, *(each for inner in self.inner for each in inner.tree())]


class Wrapper(NamedTuple):
    options_with_values: str = ""
    # How many of its own arguments come between its options and the command.
    operands: int = 0
    plain: bool = False


WRAPPERS = {
    "builtin": Wrapper(plain=True),
    "busybox": Wrapper(),
    "chroot": Wrapper("--userspec --groups", 1),
    "command": Wrapper(plain=True),
    "coproc": Wrapper(),
    "doas": Wrapper("-u -C"),
    "env": Wrapper("-u --unset -C --chdir -P", plain=True),
    "exec": Wrapper("-a", plain=True),
    "flock": Wrapper("-w --timeout -E", 1),
    "ionice": Wrapper("-c -n --class --classdata", plain=True),
    "nice": Wrapper("-n --adjustment", plain=True),
    "nohup": Wrapper(plain=True),
    "setsid": Wrapper(),
    "stdbuf": Wrapper("-i -o -e", plain=True),
    "sudo": Wrapper("-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir"),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-s -k --signal --kill-after", 1, plain=True),
    "xargs": Wrapper("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
}


def joined(words: Sequence[Word]) -> Word:
    return Word(" ".join(word.text for word in words), all(word.known for word in words))


def after_options(words: list[Word], with_values: str) -> list[Word]:
    takes_value, at = with_values.split(), 0
    while at < len(words) and (option := words[at].text).startswith(("-", "+")):
        at += 1
        if option == "--":
            break
        # In a cluster, the first letter that takes a value takes the rest, or else the next word.
        letters = "" if option.startswith("--") else option[1:]
        valued = [n for n, letter in enumerate(letters, 1) if f"-{letter}" in takes_value]
        at += option in takes_value or valued[:1] == [len(letters)]
    return words[at:]


def has_flag(words: Sequence[Word], letters: str, *long: str) -> str:
    """The first of these flags among the words, as it is spelt there."""
    for text, _ in words:
        cluster = text[1:] if text.startswith("-") and text[1:].isalnum() else ""
        if text.partition("=")[0] in long or set(cluster) & set(letters):
            return text
    return ""


def wrapped(command: ShellCommand) -> list[list[Word]]:
    """The words of each command that this one starts."""
    program, arguments = command.program, command.arguments
    if program == "find":
        return _found(arguments)
    if program not in WRAPPERS:
        return []
    wrapper = WRAPPERS[program]
    rest = after_options(arguments, wrapper.options_with_values)
    options, rest = arguments[: len(arguments) - len(rest)], rest[wrapper.operands :]
    if program == "env" and any(word.text.startswith(("-S", "--split")) for word in options):
        raise Unclear("env -S splits its own command")
    if not rest or (program == "command" and has_flag(options, "vV")):
        return []
    if program == "flock" and rest[0].text in ("-c", "--command"):
        return [[Word("sh"), Word("-c"), *rest[1:]]]
    return [[*rest, Word("", known=False)] if program == "xargs" else rest]


def script_of(command: ShellCommand) -> Word | None:
    """The shell code that a command is handed as text."""
    program, arguments = command.program, command.arguments
    if program == "eval":
        return joined(arguments)
    if program == "watch":
        return joined(after_options(arguments, "-n --interval"))
    if program == "trap":
        return next(iter(after_options(arguments, "")), None)
    if program not in SHELLS:
        return None
    rest = after_options(arguments, "-o -O --rcfile --init-file")
    options = arguments[: len(arguments) - len(rest)]
    if has_flag(options, "c"):
        return rest[0] if rest else None
    if rest and rest[0].text != "/dev/stdin" and not has_flag(options, "s"):
        return None
    # With no pipe, a shell in the background still runs the lines that the `job` tool sends.
    if command.stdin is None and not has_flag(options, "", "--version", "--help"):
        raise Unclear(f"{program} runs whatever is piped to it")
    return command.stdin


def _found(arguments: list[Word]) -> list[list[Word]]:
    commands: list[list[Word]] = []
    collecting = False
    for word in arguments:
        if word.text in ("-exec", "-execdir", "-ok", "-okdir") and not collecting:
            commands.append([])
            collecting = True
        elif word.text in (";", "+"):
            collecting = False
        elif collecting:
            commands[-1].append(Word(word.text, known=False) if word.text == "{}" else word)
    return [words for words in commands if words]
