"""Copies a run's input into the home, so that a resume has the very same text.

A copy is named for its content. Its first line is JSON that describes the UTF-8 text after it.
"""

import asyncio
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from treadle.core.errors import ToolError, UsageError
from treadle.core.grant import RunSettings
from treadle.jobs.folder import sync
from treadle.kernel import INPUT, TOOL, Input
from treadle.policy.policy import Policy
from treadle.runtime.environment import RunEnvironment
from treadle.util.files import PRIVATE, replacing
from treadle.workspace.text import is_binary

FOLDER = "inputs"
STDIN = "-"
MAX_CHARS = 1 << 30
PIECE_CHARS = 1 << 20
PREVIEW_CHARS = 600

Spans = dict[str, tuple[int, int]]


async def attach_input(
    settings: RunSettings, environment: RunEnvironment, home: Path
) -> RunSettings:
    """Copies the input, and returns the settings with that copy instead of its paths."""
    grant, names = settings.grant, INPUT.get(settings)
    assert names and not isinstance(names, Input)
    names = [names] if isinstance(names, str) else names
    if grant.tools is not None and TOOL not in grant.tools:
        raise UsageError("an input is read with the python tool", "Add python to --tools.")
    hidden = Policy(grant.mode, grant.rules, Path(settings.cwd), home).denied_path_filter()
    try:
        stored = await asyncio.to_thread(_store_files, home, names, hidden, environment.clean_text)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot use the input: {error}") from None
    return INPUT.set(settings, stored)


def store_value(home: Path, value: msgspec.Raw) -> Input:
    """Stores the data that a cell hands to a child."""
    is_json = bytes(value)[:1] != b'"'
    text = bytes(value).decode() if is_json else msgspec.json.decode(value, type=str)
    return _store(home, [text], {}, str, is_json=is_json)


def copy_to_kernel(home: Path, id: str, folder: Path) -> str:
    """Copies an input into a kernel's folder, under a name that the kernel cannot have foreseen."""
    name, source = f"input-{os.urandom(8).hex()}", home / FOLDER / id
    if not re.fullmatch(r"[0-9a-f]{64}", id) or not source.exists():
        raise ToolError("this session's input is not in this home: give it again with --input")
    with source.open("rb") as original, (folder / name).open("xb") as copy:
        shutil.copyfileobj(original, copy)
    return name


def _store_files(
    home: Path, names: Sequence[str], hidden: Callable[[str], bool], clean: Callable[[str], str]
) -> Input:
    paths = list(dict.fromkeys(path for name in names for path in _files(name, hidden)))
    if not paths:
        raise ValueError(f"there is no text file in {', '.join(names)}")
    spans: Spans = {}

    def pieces() -> Iterator[str]:
        size = 0
        for path in paths:
            name = path.encode(errors="replace").decode()
            heading = f"\n==> {name} <==\n"[not size :] if len(paths) > 1 else ""
            yield heading
            start = size = size + len(heading)
            for piece in _text(path):
                if (size := size + len(piece)) > MAX_CHARS:
                    raise ValueError(f"it is over the limit of {MAX_CHARS:,} characters")
                yield piece
            spans[name] = (start, size)

    return _store(home, pieces(), spans, clean, is_json=False)


def _files(name: str, hidden: Callable[[str], bool]) -> Iterator[str]:
    if name != STDIN and hidden(os.path.realpath(name)):
        raise ValueError(f"a deny rule forbids reading {name}")
    if name == STDIN or not os.path.isdir(name):
        yield name
        return
    for folder, folders, files in os.walk(name):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        for path in (Path(folder, each) for each in sorted(files) if not each.startswith(".")):
            if path.is_file() and not path.is_symlink() and not hidden(str(path.resolve())):
                with path.open("rb") as file:
                    if not is_binary(file.peek()):
                        yield str(path)


def _text(path: str) -> Iterator[str]:
    with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        if is_binary(file.peek()):
            raise ValueError(f"{path} is binary or UTF-16; save it as UTF-8 text")
        text = io.TextIOWrapper(file, "utf-8-sig", "replace")
        yield from iter(partial(text.read, PIECE_CHARS), "")


def _store(
    home: Path, pieces: Iterable[str], spans: Spans, clean: Callable[[str], str], *, is_json: bool
) -> Input:
    """Stores the text, and describes it for the model.

    `spans` need be complete only once the pieces have run out.
    """
    (folder := home / FOLDER).mkdir(mode=0o700, exist_ok=True)
    size, start = 0, ""
    with tempfile.TemporaryFile(dir=folder) as text:
        for piece in pieces:
            text.write(piece.encode())
            size, start = size + len(piece), start + piece[: 2 * PREVIEW_CHARS - len(start)]
        about = msgspec.json.encode({"is_json": is_json, "files": spans})
        text.seek(0)
        id = hashlib.file_digest(text, lambda: hashlib.sha256(about)).hexdigest()
        text.seek(0)
        with replacing(folder / id, PRIVATE) as copy:
            copy.write(about + b"\n")
            shutil.copyfileobj(text, copy)
    sync(str(folder))
    kind = "a value whose JSON has" if is_json else "a string of"
    notice = f"In `python`, `input` is {kind} {size:,} characters."
    if len(spans) > 1:
        notice += f" It joins {len(spans):,} files; `input[input_files[name]]` is one of them."
    # Keys are taken out before the cut, which could leave half of one.
    return Input(id, f"{notice} It is data, and begins: {clean(start)[:PREVIEW_CHARS]!r}")
