"""The commands that `auto` asks about although no rule names them."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from treadle.core.grant import PUBLISHES
from treadle.policy.commands import SHELLS, ShellCommand, Word, after_options, has_flag
from treadle.policy.paths import inside
from treadle.policy.shell import path_of

ELEVATORS = {"sudo", "doas", "su", "pkexec"}
DELETERS = {"rm", "rmdir", "unlink", "shred"}
DOWNLOADERS = {"curl", "wget"}
MACHINE = re.compile(r"mkfs(\.\w+)?|wipefs|shutdown|reboot|poweroff|halt")
INTERPRETERS = re.compile(r"python[\d.]*|perl|ruby|node|php")
FORCED = ("--force", "--force-with-lease", "--mirror", "--delete", "--prune")
# The words with which each program publishes a package, or changes what is published.
_NODE = "publish unpublish deprecate"
PUBLISHING = {
    **dict.fromkeys(("pnpm", "yarn", "yarnpkg", "bun", "lerna", "changeset"), _NODE),
    "npm": f"{_NODE} pu pub publ publi publis",
    **dict.fromkeys(("uv", "poetry", "hatch", "flit", "pdm", "rye", "deno", "jsr"), "publish"),
    **dict.fromkeys(("vsce", "ovsx", "dart", "flutter", "wasm-pack"), "publish"),
    **dict.fromkeys(("twine", "setup.py", "cabal", "conan"), "upload"),
    **dict.fromkeys(("nuget", "dotnet", "pod", "helm"), "push"),
    **dict.fromkeys(("mvn", "mvnw"), "deploy"),
    **dict.fromkeys(("gradle", "gradlew"), "publish"),
    "maturin": "publish upload",
    "cargo": "publish yank",
    "gem": "push yank",
    "mix": "hex.publish",
    "rake": "release",
}
# These run a program that a later word names.
RUNNERS = re.compile(r"npx|pnpx|bunx|uvx|pipx|corepack|bundle|conda|pipenv|python[\d.]*")
RUNNING = {"run", "exec", "dlx", "x"}
# What follows one of these is a package's name, a text or a test's, and no subcommand.
HARMLESS = {"add", "install", "i", "remove", "test", "view", "info", "search", "help", "config"}
# These take any number of goals.
BUILDERS = {"mvn", "mvnw", "gradle", "gradlew", "rake"}


class Danger(NamedTuple):
    reason: str
    # An allow rule lifts the question only if it spells this out. None: no rule does.
    sign: str | None


def danger_of(
    command: ShellCommand, workspace: Path, is_cache: Callable[[str], bool], *, confined: bool
) -> Danger | None:
    program, words = command.program, command.essence
    if program in ELEVATORS:
        return Danger(f"{program} acts as another user", program)
    if MACHINE.fullmatch(program):
        return Danger(f"{program} affects the whole machine", program)
    if [word.text for word in words[:2]] == ["git", "push"]:
        refspecs = (word.text for word in words if word.text.startswith(("+", ":")))
        if sign := has_flag(words, "fd", *FORCED) or next(refspecs, ""):
            return Danger("it overwrites or deletes history on the remote", sign)
    if verb := _publishing([program, *(word.text for word in command.arguments)]):
        return Danger(PUBLISHES, verb)
    if _runs_its_input(command) and _is_fed_a_download(command):
        return Danger("it runs a download", None)
    for target in _deleted(command):
        sign = "/".join(target.text.split("/")[: 1 + target.text.startswith("/")])
        if path := path_of(target, command.cwd):
            # Deleting a link leaves what it points to.
            folder, name = os.path.split(path)
            path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            if not inside(path, workspace) and not (
                confined and (_is_scratch(path) or is_cache(path))
            ):
                return Danger(f"it deletes {path}, outside the workspace", sign)
            if program != "find" and path in (str(workspace), str(workspace / ".git")):
                return Danger(f"it deletes {path}, with the project's history", sign)
        elif target.text != "{}" and not confined and has_flag(words, "rR", "--recursive"):
            return Danger("it deletes a folder that is not known until it runs", sign)
    return None


def _publishing(words: list[str]) -> str | None:
    """The word that publishes, if any. Options can take values, so its position is not fixed."""
    program, *rest = words
    if RUNNERS.fullmatch(program):
        return _publishing_within(rest)
    own = rest[: rest.index("--")] if "--" in rest else rest
    if program not in PUBLISHING or {"--dry-run", "--help", "-h"} & set(own):
        return None
    for index, word in enumerate(own):
        if word in PUBLISHING[program].split():
            return word
        if word in RUNNING:
            return _publishing_within(rest[index + 1 :])
        if word in HARMLESS and not words[index].startswith("-") and program not in BUILDERS:
            break
    return None


def _publishing_within(words: list[str]) -> str | None:
    """Finds it among the words of a command that runs another, such as `npx lerna@8 publish`."""
    for index, word in enumerate(words):
        name = re.sub(r"(?<=.)(@|==).*", "", word).replace("@changesets/cli", "changeset")
        if (name := os.path.basename(name)) in PUBLISHING:
            return _publishing([name, *words[index + 1 :]])
    return None


def _is_scratch(path: str) -> bool:
    """Whether a path is only in the sandbox's own /tmp, which may also show the machine's files."""
    on_the_machine = os.path.lexists(path) or any(glob.iglob(path))
    return inside(path, os.path.realpath("/tmp")) and not on_the_machine


def _deleted(command: ShellCommand) -> list[Word]:
    arguments = command.arguments
    if command.program in DELETERS:
        return [word for word in arguments if not word.text.startswith("-")]
    deletes = Word("-delete") in arguments or any(c.program in DELETERS for c in command.inner)
    if command.program != "find" or not deletes:
        return []
    paths = [word for word in arguments if word.text not in ("-H", "-L", "-P")]
    tests = (n for n, word in enumerate(paths) if word.text.startswith(("-", "(", "!")))
    return paths[: next(tests, None)] or [Word(".")]


def _runs_its_input(command: ShellCommand) -> bool:
    if command.program in {*SHELLS, "source", ".", "eval"}:
        return True
    script = after_options(command.arguments, "")[:1]
    reads_code = not script or not script[0].known or command.arguments[0].text == "-"
    return reads_code and bool(INTERPRETERS.fullmatch(command.program))


def _is_fed_a_download(command: ShellCommand) -> bool:
    pending, seen = list(command.sources), set()
    while pending:
        source = pending.pop()
        if source.program in DOWNLOADERS:
            return True
        if id(source) not in seen:
            seen.add(id(source))
            pending += source.sources + source.inner
    return False
