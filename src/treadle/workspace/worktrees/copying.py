"""Copies large folders quickly, and rewrites the paths in them to fit where they now are.

`cp` does the copying, since it clones where the file system can. A survey cuts the work into
batches, which run side by side and give the progress.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from treadle.util.files import is_folder, replacing
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.working_copy import translate

CP = ("/bin/cp", "-c", "-pRP") if sys.platform == "darwin" else ("cp", "-a", "--reflink=auto")
BATCH_FILES = 1500
WORKERS = 4
MAX_REWRITTEN_BYTES = 20_000_000
# Linux reads no more of a script's first line, on a kernel before 5.1.
MAX_SHEBANG_BYTES = 127
# Package managers fill these, and write paths only at the top and in the scripts that they make.
INSTALLED = ("node_modules", "site-packages", "dist-packages")

# Is told how many more files have been copied. It stops the copying by raising.
Progress = Callable[[int], None]


class DiskFull(GitError):
    """A copy did not fit."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"the disk of {folder} is full", "Make room there, then resume.")


class Batch(NamedTuple):
    folder: str
    names: list[str]
    files: int


class Survey(Struct):
    """One file or folder with all that is in it. Every path is whole, and in the original."""

    path: str
    files: int = 0
    size: int = 0
    batches: list[Batch] = []
    links: list[str] = []
    # The files that may name a path.
    texts: list[str] = []
    skipped: list[str] = []


def survey(path: Path, skip: Container[str] = ()) -> Survey:
    found = Survey(str(path))
    if path.is_symlink():
        found.links.append(found.path)
    elif path.is_file():
        found.size = path.stat().st_size
        found.texts += [found.path] * (found.size <= MAX_REWRITTEN_BYTES)
    files, whole = _walk(found, found.path, False, skip) if is_folder(path) else (1, True)
    found.files = files
    if whole:
        found.batches.append(Batch(str(path.parent), [path.name], files))
    return found


def _walk(found: Survey, folder: str, installed: bool, skip: Container[str]) -> tuple[int, bool]:
    """Surveys a folder. Returns its count of files, and whether the caller must still batch it."""
    name = os.path.basename(folder)
    names_paths = not installed or name in (*INSTALLED, ".bin")
    installed = installed or name in INSTALLED
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return 1, True
    total, whole, parts = 1, True, []
    for entry in entries:
        files, to_batch = 1, True
        if entry.path in skip:
            files, to_batch = 0, False
            found.skipped.append(entry.path)
        elif entry.is_symlink():
            found.links.append(entry.path)
        elif entry.is_dir():
            files, to_batch = _walk(found, entry.path, installed, skip)
        elif entry.is_file():
            with suppress(OSError):
                found.size += (size := entry.stat().st_size)
                if (names_paths or entry.name == "direct_url.json") and size <= MAX_REWRITTEN_BYTES:
                    found.texts.append(entry.path)
        total, whole = total + files, whole and to_batch
        if to_batch:
            parts.append((entry.name, files))
    if whole and total <= BATCH_FILES:
        return total, True
    found.batches += _batches(folder, parts)
    return total, False


def _batches(folder: str, parts: list[tuple[str, int]]) -> Iterator[Batch]:
    names, count = [], 0
    for name, files in parts:
        names.append(name)
        if (count := count + files) >= BATCH_FILES:
            yield Batch(folder, names, count)
            names, count = [], 0
    if names:
        yield Batch(folder, names, count)


def copy(targets: Sequence[tuple[Survey, Path]], lock: int, progress: Progress) -> dict[str, str]:
    """Copies each to a new path of the same name. Returns what `cp` said of each failure.

    `cp` inherits the lock, so one that outlives us cannot disturb the next attempt.
    """
    # Small neighbours, such as object files, share one `cp`.
    small: dict[tuple[str, Path], list[tuple[str, int]]] = {}
    work = []
    for found, target in targets:
        for batch in found.batches:
            into = Path(os.path.normpath(target / os.path.relpath(batch.folder, found.path)))
            if into == target.parent:
                small.setdefault((batch.folder, into), []).append((target.name, batch.files))
            else:
                work.append((batch, into))
    work += [(each, to) for (of, to), parts in small.items() for each in _batches(of, parts)]

    def run(batch: Batch, into: Path) -> str:
        into.mkdir(parents=True, exist_ok=True)
        argv = [*CP, *(f"{batch.folder}/{name}" for name in batch.names), str(into)]
        done = subprocess.run(
            argv, capture_output=True, env=_plain_env(), pass_fds=[lock], start_new_session=True
        )
        said = done.stderr.decode(errors="replace")
        if "No space left" in said or "quota exceeded" in said:
            raise DiskFull(into)
        return (said.partition("\n")[0] or "cp was killed") if done.returncode else ""

    failures: dict[str, str] = {}
    pool = ThreadPoolExecutor(WORKERS)
    try:
        for (batch, _), said in zip(work, pool.map(lambda each: run(*each), work), strict=True):
            failures |= {batch.folder: said} if said else {}
            progress(batch.files)
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def relocate(copies: Sequence[tuple[Survey, Path]], top: Path, moves: Mapping[str, str]) -> None:
    """Makes the links and text files of the copies name the new paths.

    `top` moves as a whole, so relative links within it still hold.
    """
    texts = []
    for found, copied in copies:
        moved = top if Path(found.path).is_relative_to(top) else Path(found.path)
        for link in found.links:
            with suppress(OSError):
                _retarget(f"{copied}{link.removeprefix(found.path)}", link, moved, moves)
        texts += [f"{copied}{text.removeprefix(found.path)}" for text in found.texts]
    for path in _naming(texts, [old for old, new in moves.items() if old != new]):
        _rewrite(Path(path), moves)


def _retarget(link: str, original: str, top: Path, moves: Mapping[str, str]) -> None:
    target = os.readlink(link)
    whole = os.path.normpath(os.path.join(os.path.dirname(original), target))
    if not os.path.isabs(target) and f"{whole}/".startswith(f"{top}/"):
        return
    if (moved := translate(whole, moves)) == whole:
        # It may lead to what has moved by another spelling, or through other links.
        real = os.path.realpath(whole)
        moved = through if (through := translate(real, moves)) != real else whole
    if moved != target:
        os.unlink(link)
        os.symlink(moved, link)


def _plain_env() -> dict[str, str]:
    """Returns variables with which a program takes text as bytes, and words errors in English."""
    return {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}


def _naming(files: list[str], paths: list[str]) -> Iterator[str]:
    """Yields the files that are text, and hold one of the paths."""
    patterns = [part for path in paths for part in ("-e", path)]
    env = _plain_env()
    for start in range(0, len(files) if paths else 0, BATCH_FILES):
        argv = ["grep", "--null", "-lsIF", *patterns, "--", *files[start : start + BATCH_FILES]]
        found = subprocess.run(argv, capture_output=True, env=env, start_new_session=True)
        yield from os.fsdecode(found.stdout).split("\0")[:-1]


def _rewrite(path: Path, moves: Mapping[str, str]) -> None:
    """Translates the paths in a text file. It keeps its times, which build tools go by."""
    old = os.fsdecode(path.read_bytes())
    if "\0" in old or (new := translate(old, moves)) == old:
        return
    with suppress(PermissionError), replacing(path, sync=False) as file:
        file.write(os.fsencode(_startable(new, moves)))
        file.flush()
        shutil.copystat(path, file.name)


def _startable(script: str, moves: Mapping[str, str]) -> str:
    """Has a shell start Python where the `#!` line would be too long, or hold a space."""
    line, _, rest = script.partition("\n")
    folder = next((new for new in moves.values() if line.startswith(f"#!{new}/")), None)
    if folder is None or not (" " in folder or len(os.fsencode(line)) > MAX_SHEBANG_BYTES):
        return script
    program, _, flags = line.removeprefix(f"#!{folder}").partition(" ")
    if not os.path.basename(program).startswith(("python", "pypy")):
        return script
    # To Python, the second and third lines are one string.
    return (
        f"#!/bin/sh\n'''exec' {shlex.quote(folder + program)} {flags} \"$0\" \"$@\"\n' '''\n{rest}"
    )
