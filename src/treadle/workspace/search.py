"""Searching a tree with `rg`, or with `git grep` where there is none.

Both include dotfiles, and skip `.git`, links and whatever the ignore files name.
"""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from treadle.core.errors import ToolError
from treadle.core.regex import lazy_compile

MAX_HITS = 500
MAX_SECONDS = 30.0
# Room for the longest path and for more of a line than anyone is shown.
MAX_RECORD_BYTES = 10_000
MAX_COMPLAINT_BYTES = 1000

# A repository's configuration must neither start a program nor change the output's form.
GIT = ("-c", "core.fsmonitor=false", "grep", "--no-index", "--null", "--no-color", "--no-full-name")
# A line break in a name would make one file's lines look like another's.
BROKEN_NAME = "*\n*"
# A name, a line's number, a mark if the line matches, and its text. Git's mark is the column.
RG_LINE = lazy_compile(rb"([^\0]+)\0(\d+)(?:(:)|-)(.*)", re.DOTALL)
GIT_LINE = lazy_compile(rb"([^\0]+)\0(\d+)\0(\d+\0)?(.*)", re.DOTALL)
COUNT = lazy_compile(rb"([^\0]+)\0(\d+)\r?")


class Hit(NamedTuple):
    # Resolved.
    path: str
    line: int = 0
    content: bytes = b""
    # How many matching lines it stands for: none if it is a line of context.
    matches: int = 1


class Found(NamedTuple):
    hits: list[Hit]
    # Why there may be more.
    caveat: str


Wanted = Callable[[str], bool]
Parse = Callable[[IO[bytes]], Iterator[Hit]]


async def names(folder: str, wanted: Wanted, env: Mapping[str, str]) -> Found:
    """Finds the wanted files under a folder."""
    if rg := _rg(folder, env):
        command = [*rg, "--files"]
    else:
        # `ls-files` needs a repository. The files that lack an impossible text are all of them.
        command = [_git(env), *GIT, "--exclude-standard", "--files-without-match", "-E", "-e", "a^"]

    def hits(output: IO[bytes]) -> Iterator[Hit]:
        return (Hit(_joined(folder, name)) for name in _records(output, b"\0"))

    return await _run(command, folder, env, hits, wanted)


async def lines(
    path: str,
    pattern: str,
    wanted: Wanted,
    env: Mapping[str, str],
    around: int = 0,
    *,
    count: bool = False,
) -> Found:
    """Finds the lines that match a regular expression, in a file or the wanted ones in a folder.

    Each comes with so many lines `around` it. With `count`, there is one hit for each file instead.
    """
    if "\0" in pattern or "\n" in pattern:
        raise ToolError("The pattern has a NUL or a line break. A match lies within one line.")
    folder, name = (path, "") if os.path.isdir(path) else os.path.split(path)
    shown = "--count" if count else f"--context={around}"
    if rg := _rg(folder, env):
        command = [*rg, "--line-number", "--with-filename", "--crlf", f"--glob=!{BROKEN_NAME}"]
        command += [shown, "-e", pattern, "--", f"./{name}"]
    else:
        # (*ANYCRLF) lets `$` match before a CRLF.
        command = [_git(env), *GIT, "-nIP", "--column", shown, "-e", f"(*ANYCRLF){pattern}"]
        if name:
            command += ["--", f":(literal){name}"]
        else:
            command += ["--exclude-standard", "--", ".", f":(exclude){BROKEN_NAME}"]

    def hits(output: IO[bytes]) -> Iterator[Hit]:
        for record in _records(output, b"\n"):
            if found := (COUNT if count else RG_LINE if rg else GIT_LINE).fullmatch(record):
                file, number = path if name else _joined(folder, found[1]), int(found[2])
                if count:
                    yield Hit(file, matches=number)
                else:
                    yield Hit(file, number, found[4], matches=int(bool(found[3])))

    return await _run(command, folder, env, hits, wanted)


def _which(program: str, env: Mapping[str, str]) -> str | None:
    found = shutil.which(program, path=env.get("PATH", os.defpath))
    # The program starts in the searched folder, which must not get to supply it.
    return found and os.path.abspath(found)


def _rg(folder: str, env: Mapping[str, str]) -> list[str] | None:
    if not (rg := _which("rg", env)):
        return None
    command = [rg, "--no-config", "--null", "--hidden", "--glob=!.git"]
    if any(os.path.exists(above / ".git") for above in Path(folder, ".git").parents):
        return command
    # Alone, --no-require-git obeys every .gitignore above, such as a `*` in the home folder.
    return [*command, "--no-require-git", "--no-ignore-parent"]


def _git(env: Mapping[str, str]) -> str:
    if git := _which("git", env):
        return git
    raise ToolError("Searching needs rg or git, and neither is on PATH. Use bash.")


def _joined(folder: str, name: bytes) -> str:
    return os.path.join(folder, os.fsdecode(name.removeprefix(b"./")))


def _records(output: IO[bytes], separator: bytes) -> Iterator[bytes]:
    """Splits a stream in bounded memory: a very long record loses its end."""
    rest = b""
    while chunk := output.read(1 << 16):
        *whole, rest = (rest + chunk).split(separator)
        rest = rest[:MAX_RECORD_BYTES]
        yield from (record[:MAX_RECORD_BYTES] for record in whole)


def _collect(process: subprocess.Popen[bytes], found: Iterator[Hit], hits: list[Hit]) -> str:
    """Fills the caller's list, so that a search that runs out of time keeps what it has found."""
    with process:
        hits.extend(islice(found, MAX_HITS))
        if next(found, None) is None:
            return ""
        process.kill()
    return f"There are more than these {MAX_HITS}. Narrow the search."


async def _run(
    command: list[str], folder: str, env: Mapping[str, str], parse: Parse, wanted: Wanted
) -> Found:
    import tempfile

    hits: list[Hit] = []
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            bufsize=0,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
        )
        assert process.stdout
        found = (hit for hit in parse(process.stdout) if wanted(hit.path))
        try:
            async with asyncio.timeout(MAX_SECONDS):
                caveat = await asyncio.to_thread(_collect, process, found, hits)
        except TimeoutError:
            caveat = f"The search was stopped after {MAX_SECONDS:g} seconds. Narrow it."
        finally:
            process.kill()
        errors.seek(0)
        complaint = errors.read(MAX_COMPLAINT_BYTES).decode(errors="replace").strip()
    # Status 1 only means that nothing matched.
    if not caveat and process.returncode not in (0, 1):
        if not hits:
            raise ToolError(f"The search failed: {complaint}")
        caveat = f"Part of the search failed: {complaint}"
    return Found(sorted(hits), caveat)
