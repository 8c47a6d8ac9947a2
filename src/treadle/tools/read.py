"""`read`: a page of a text file or a notebook, some pages of a PDF, or an image."""

import asyncio
import io
import os
import re
import shlex
from typing import Annotated, BinaryIO

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools import images
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bounds import MAX_BYTES, MAX_LINES, head
from treadle.tools.file_text import FileText
from treadle.tools.paths import check_exists, locate_existing
from treadle.tools.schema import Arguments, NonEmpty
from treadle.util import encodings
from treadle.util.encodings import UTF8, BadEncoding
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
MAX_NOTEBOOK_BYTES = 100_000_000
PDF_MARK = b"%PDF-"


class ReadArguments(Arguments):
    path: NonEmpty
    offset: Annotated[int, Meta(ge=0, description="First line, from 1")] | None = None
    limit: Annotated[int, Meta(ge=1, description="Number of lines")] | None = None
    encoding: Annotated[str, Meta(description="If not UTF-8")] | None = None


class Read(Tool[ReadArguments]):
    name = "read"
    description = (
        f"Read a text file (up to {MAX_LINES} lines or {MAX_BYTES // 1000} KB a call), "
        "a notebook's cells (edit them as shown), a PDF (offset and limit count pages), "
        "or a png, jpeg, gif or webp image."
    )
    arguments = ReadArguments
    read_only = True

    async def plan(self, args: ReadArguments, context: Context) -> Action:
        path = locate_existing(context, args.path)
        return Action(self.name, args.path, read_only=True, reads=(path,))

    async def run(self, args: ReadArguments, intent: Intent, context: Context) -> Outcome:
        (path,) = intent.action.reads
        await check_exists(context, "read", args.path, path)
        form = FileText.of(args.path, args.encoding, context)
        try:
            with files.explained("read", args.path):
                if (size := files.inspect(path).st_size) > INLINE_BYTES:
                    return await asyncio.to_thread(_read, args, form, path, size)
                if _is_slow(form, data := files.contents(path)):
                    return await asyncio.to_thread(_present_whole, args, form, path, data)
                return _present_whole(args, form, path, data)
        except (BadEncoding, images.BadImage) as error:
            raise ToolError(f"Cannot show {args.path}: {error.message}.") from None


def _is_slow(form: FileText, data: bytes) -> bool:
    """A small file can hold a large image, and a PDF takes a process."""
    start = data[: encodings.SNIFF_BYTES]
    return form.is_notebook or PDF_MARK in start or bool(images.SIGNATURE.match(start))


def _read(args: ReadArguments, form: FileText, path: str, size: int) -> Outcome:
    if size > files.MAX_FILE_BYTES:
        with open(path, "rb", opener=files.opener) as file:
            return replace(_present(args, form, file, size), seen={path: UNHASHED})
    return _present_whole(args, form, path, files.contents(path))


def _present_whole(args: ReadArguments, form: FileText, path: str, data: bytes) -> Outcome:
    return replace(_present(args, form, io.BytesIO(data), len(data)), seen={path: digest(data)})


def _present(args: ReadArguments, form: FileText, file: BinaryIO, size: int) -> Outcome:
    start = file.read(encodings.SNIFF_BYTES)
    file.seek(0)
    if images.SIGNATURE.match(start):
        image, scaling = images.prepare(file.read(images.MAX_FILE_BYTES + 1))
        return Outcome(f"{args.path} is an image{scaling}.", images=(image,))
    if PDF_MARK in start and (pages := _pdf(args, file, start)):
        return pages
    if not size:
        return Outcome("[The file is empty.]")
    if form.is_notebook:
        return _notebook(args, form, file, size)
    encoding = UTF8
    if size <= files.MAX_FILE_BYTES:
        start, encoding = form.decoded(file.read())
        file = io.BytesIO(start)
    elif (other := encodings.choose(start, form.named, None, whole=False)) != UTF8:
        raise BadEncoding(f"it is too large to decode here. Use bash: iconv -f {other} -t utf-8")
    if text.is_binary(start):
        said = (
            f"[{args.path} is binary: {size:,} bytes. Look into it with bash: file, xxd or "
            "strings. If it is UTF-16 with no byte-order mark, give `encoding`.]"
        )
        return Outcome(said, is_error=True)
    if encoding == UTF8:
        return Outcome(_remarked(*_page(args, file, size)))
    page, remarks = _page(args, file, len(start), is_converted=True)
    again = " Give that `encoding` to change it too." if form.named else ""
    return Outcome(_remarked(page, [f"Read as {encoding}.{again}", *remarks]))


def _pdf(args: ReadArguments, file: BinaryIO, start: bytes) -> Outcome | None:
    """Returns the pages asked for, or None for a file that only mentions the mark."""
    from treadle.tools import pdf
    from treadle.tools.read_documents import pdf_pages

    if not pdf.is_pdf(start):
        return None
    try:
        return pdf_pages(file.read(pdf.MAX_FILE_BYTES + 1), args.offset or 1, args.limit)
    except pdf.BadPdf as error:
        raise ToolError(f"Cannot show {args.path}: {error.message}.") from None


def _notebook(args: ReadArguments, form: FileText, file: BinaryIO, size: int) -> Outcome:
    from treadle.tools.read_documents import notebook_images
    from treadle.workspace import notebook

    if size > MAX_NOTEBOOK_BYTES:
        raise ToolError(f"{args.path} is over {MAX_NOTEBOOK_BYTES:,} bytes. Use bash: jq.")
    data, _ = form.decoded(file.read())
    try:
        book = notebook.Notebook(data)
    except notebook.BadNotebook as error:
        data = notebook.without_base64(form.mask(data.decode(errors="replace"))).encode()
        page, remarks = _page(args, io.BytesIO(data), len(data), is_converted=True)
        return Outcome(_remarked(page, [f"Not shown by cell: {error.message}.", *remarks]))
    if not (data := book.shown(form.mask)):
        return Outcome(f"[The notebook has no cells. {notebook.HOW_TO_EDIT}]")
    page, remarks = _page(args, io.BytesIO(data), len(data), is_converted=True)
    pictures, attached = notebook_images(page, book.images)
    return Outcome(_remarked(page, [notebook.HOW_TO_EDIT, attached, *remarks]), images=pictures)


def _page(
    args: ReadArguments, file: BinaryIO, size: int, *, is_converted: bool = False
) -> tuple[str, list[str]]:
    """The lines asked for, and remarks. Positions in a converted text are not the file's."""
    first = args.offset or 1
    _skip_lines(file, first - 1, size)
    position = file.tell()
    # A CRLF is shown as one byte, so a full page can take more than MAX_BYTES of the file.
    data = file.read(2 * MAX_BYTES)
    rest = text.shown(data, from_start=position == 0)
    page = head(rest, max_lines=min(args.limit or MAX_LINES, MAX_LINES))
    remarks = []
    if text.UNDECODED in page and not encodings.is_utf8(data, whole=file.tell() == size):
        remarks.append(text.UNDECODED_NOTE)
    if page != rest and page.endswith("\n"):
        following = first + page.count("\n")
        whole = "" if is_converted else f" of a file of {size:,} bytes"
        remarks.append(f"Lines {first}-{following - 1}{whole}. Continue with offset={following}.")
    elif page != rest:
        # An undecoded byte counts as one, so that the command skips nothing.
        end = position + len(page.replace(text.UNDECODED, "?").encode())
        command = f": tail -c +{end + 1} {_for_shell(args.path)} | head -c {MAX_BYTES}"
        remarks.append(
            f"Line {first} is cut. For more of it, use bash{'' if is_converted else command}. "
            f"For the next line, use offset={first + 1}."
        )
    return page, remarks


def _remarked(page: str, remarks: list[str]) -> str:
    return f"{page}\n[{' '.join(filter(None, remarks))}]" if remarks else page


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
