"""`read`: a page of a text file, or an image."""

import asyncio
import io
import os
import re
import shlex
from typing import Annotated, BinaryIO

from msgspec import Meta

from treadle.core.errors import ToolError
from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools import images
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bounds import MAX_BYTES, MAX_LINES, head
from treadle.tools.paths import locate
from treadle.tools.schema import Arguments, NonEmpty
from treadle.util.files import digest
from treadle.workspace import files, text

# Up to this size, reading takes less time than handing the work to a thread.
INLINE_BYTES = 128_000
# It divides the next, so that the limit falls between two chunks.
CHUNK_BYTES = 1_000_000
# In place of the hash of a file too large to read through. It equals no later version.
UNHASHED = "unhashed"
# How far into a file `offset` can reach.
MAX_SKIPPED_BYTES = 256_000_000


class ReadArguments(Arguments):
    path: NonEmpty
    offset: Annotated[int, Meta(ge=0, description="First line, from 1")] | None = None
    limit: Annotated[int, Meta(ge=1, description="Number of lines")] | None = None


class Read(Tool[ReadArguments]):
    name = "read"
    description = (
        f"Read a text file (up to {MAX_LINES} lines or {MAX_BYTES // 1000} KB a call) "
        "or view a png, jpeg, gif or webp image."
    )
    arguments = ReadArguments
    read_only = True

    async def plan(self, args: ReadArguments, context: Context) -> Action:
        path = locate(context, args.path, reading=True)
        return Action(self.name, args.path, read_only=True, reads=(path,))

    async def run(self, args: ReadArguments, intent: Intent, context: Context) -> Outcome:
        (path,) = intent.action.reads
        with files.explained("read", args.path):
            status = files.inspect(path)
            # A small file can hold a large image.
            if status.st_size <= INLINE_BYTES and not path.lower().endswith(images.SUFFIXES):
                return _read(args, path, status)
            return await asyncio.to_thread(_read, args, path, status)


def _read(args: ReadArguments, path: str, status: os.stat_result) -> Outcome:
    if status.st_size > files.MAX_FILE_BYTES:
        with open(path, "rb", opener=files.opener) as file:
            return _present(args, file, status.st_size, {path: UNHASHED})
    data = files.contents(path)
    return _present(args, io.BytesIO(data), len(data), {path: digest(data)})


def _present(args: ReadArguments, file: BinaryIO, size: int, seen: dict[str, str]) -> Outcome:
    start = file.read(text.SNIFF_BYTES)
    file.seek(0)
    if images.SIGNATURE.match(start):
        try:
            image, scaling = images.prepare(file.read(images.MAX_FILE_BYTES + 1))
        except images.BadImage as error:
            raise ToolError(f"Cannot show {args.path}: {error.message}.") from None
        return Outcome(f"{args.path} is an image{scaling}.", images=(image,), seen=seen)
    if text.is_binary(start):
        said = (
            f"[{args.path} is binary, or text in UTF-16: {size:,} bytes. "
            "Look into it with bash: file, xxd, strings or iconv.]"
        )
        return Outcome(said, is_error=True, seen=seen)
    return Outcome(_page(args, file, size) if size else "[The file is empty.]", seen=seen)


def _page(args: ReadArguments, file: BinaryIO, size: int) -> str:
    first = args.offset or 1
    _skip_lines(file, first - 1, size)
    position = file.tell()
    # A CRLF is shown as one byte, so a full page can take more than MAX_BYTES of the file.
    rest = text.shown(file.read(2 * MAX_BYTES), from_start=position == 0)
    page = head(rest, max_lines=min(args.limit or MAX_LINES, MAX_LINES))
    remarks = []
    if text.UNDECODED in page:
        remarks.append(text.UNDECODED_NOTE)
    if page != rest and page.endswith("\n"):
        following = first + page.count("\n")
        remarks.append(
            f"Lines {first}-{following - 1} of a file of {size:,} bytes. "
            f"Continue with offset={following}."
        )
    elif page != rest:
        # An undecoded byte counts as one, so that the command skips nothing.
        end = position + len(page.replace(text.UNDECODED, "?").encode())
        remarks.append(
            f"Line {first} is cut. For more of it, use bash: "
            f"tail -c +{end + 1} {_for_shell(args.path)} | head -c {MAX_BYTES}. "
            f"For the next line, use offset={first + 1}."
        )
    return f"{page}\n[{' '.join(remarks)}]" if remarks else page


def _for_shell(path: str) -> str:
    if found := re.match(r"\$(TMPDIR|\{TMPDIR\})/", path):
        return f'"$TMPDIR"/{shlex.quote(path[found.end() :])}'
    return shlex.quote(os.path.join(".", os.path.expanduser(path)))


def _skip_lines(file: BinaryIO, count: int, size: int) -> None:
    """Moves to the start of line `count + 1`, which has to exist."""
    passed, chunk = 0, b""
    while passed < count and (more := file.read(CHUNK_BYTES)):
        chunk = more
        if file.tell() > MAX_SKIPPED_BYTES:
            raise ToolError(
                f"Line {count + 1} is not in the first {MAX_SKIPPED_BYTES:,} bytes. "
                "Reach further with bash: tail or sed."
            )
        found = chunk.count(b"\n")
        if passed + found >= count:
            file.seek(-len(chunk.split(b"\n", count - passed)[-1]), os.SEEK_CUR)
        passed += found
    if file.tell() >= size:
        total = passed + (not chunk.endswith(b"\n"))
        raise ToolError(f"The offset is past the end: the last line is {total}.")
