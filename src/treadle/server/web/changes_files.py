"""Renders files' diffs, and serves what a reader then asks for: more lines, colours and images.

Any page can show files: it passes `file_views(...)` to the macro `files` of changes_files.html, and
has that template's `assets()` in its head. Those requests name git's objects, so they give the
same answer however the work has moved on. The names are signed, since the stores also hold files
that are ignored or that a rule closes: only what a page has shown can be asked for.
"""

import asyncio
import hmac
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import quote

from aiohttp import web
from markupsafe import Markup, escape
from msgspec import Meta

from treadle.client.annotated_diff import AnnotatedFile, object_store
from treadle.core.errors import NotFound, UsageError
from treadle.core.text import one_line
from treadle.daemon.discovery import token_of
from treadle.server.routing import Body, HttpCall, Route
from treadle.server.web.rendering import HEADERS, Handler, change
from treadle.transcript import code
from treadle.util.files import digest
from treadle.work.diffs import hunks
from treadle.work.diffs.blame import Step
from treadle.work.diffs.hunks import FileDiff, Hunk
from treadle.workspace.git import EXECUTABLE, LINK, SUBMODULE, Blob, Git

# The browser lays out only the blocks that are near the screen. changes.css knows this size.
BLOCK_ROWS = 100
SHOWN_STEPS = 3
# What an arrow brings. changes_files.js knows this too.
MORE_LINES = 20
KINDS = {LINK: "symbolic link", SUBMODULE: "submodule", EXECUTABLE: "executable"}
# No SVG, which is text and can hold a script.
IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}

# A mode, an id and their signature, or nothing for no file.
BlobName = Annotated[str, Meta(pattern=r"\A([0-7]{6}-([0-9a-f]{40}|[0-9a-f]{64})-[0-9a-f]{24})?\Z")]
Line = Annotated[int, Meta(ge=0, le=2**31)]


class FileView(NamedTuple):
    """A file as the templates take it."""

    diff: FileDiff
    anchor: str
    # Plain text, with all that is invisible spelt out.
    path: str
    old_path: str
    old: str
    new: str
    labels: list[str]
    generated: str
    # It has characters that reorder text.
    reorders: bool
    image: str
    # The steps of a file that has no hunks.
    steps: Markup
    body: Markup


class Folder(NamedTuple):
    name: str
    folders: "list[Folder]"
    files: list[FileView]


class BlobNames:
    """Names blobs for a page, and finds them again. The names outlast a restart."""

    def __init__(self, home: Path) -> None:
        self._key = token_of(home).encode()

    def name_of(self, blob: Blob | None) -> str:
        if not blob:
            return ""
        name = "-".join(blob)
        return f"{name}-{hmac.digest(self._key, name.encode(), 'sha256').hex()[:24]}"

    def blob_of(self, name: str) -> Blob | None:
        blob = Blob(*name.split("-")[:2]) if name else None
        if not hmac.compare_digest(name, self.name_of(blob)):
            raise UsageError("that is no file of these changes", "Reload the page.")
        return blob


def file_views(home: Path, files: Iterable[AnnotatedFile]) -> list[FileView]:
    """Renders the rows of each file. With many, call it in a thread."""
    names = BlobNames(home)
    return [_view(names, *each) for each in files]


def _view(names: BlobNames, diff: FileDiff, steps: list[list[Step]], generated: str) -> FileView:
    added = "".join([line for hunk in diff.hunks for line in hunk.lines if line[0] == "+"])
    return FileView(
        diff=diff,
        anchor=f"file-{digest(os.fsencode(diff.path), 10)}",
        path=code.spelt(diff.path),
        old_path=code.spelt(diff.old_path),
        old=names.name_of(diff.old),
        new=names.name_of(diff.new),
        labels=list(_labels(diff)),
        generated=generated,
        reorders=code.reorders(diff.path + added),
        image=IMAGES.get(os.path.splitext(diff.path)[1].lower(), "") if diff.binary else "",
        steps=Markup("" if diff.hunks else _links(steps[0] if steps else [])),
        body=Markup(_body(diff, steps)),
    )


def _labels(diff: FileDiff) -> Iterator[str]:
    was, now = (blob and KINDS.get(blob.mode, "plain file") for blob in (diff.old, diff.new))
    if was and now and was != now:
        yield f"{was} → {now}"
    elif (kind := now or was) in (KINDS[LINK], KINDS[SUBMODULE]) or (
        not was and now != "plain file"
    ):
        yield kind or ""
    if diff.binary:
        yield "binary"


def tree_of(views: Sequence[FileView]) -> Folder:
    """Nests files that are in a tree's order. A folder that holds just another shares its row."""
    top = Folder("", [], [])
    for view in views:
        folder = top
        for name in view.path.split("/")[:-1]:
            if not folder.folders or folder.folders[-1].name != name:
                folder.folders.append(Folder(name, [], []))
            folder = folder.folders[-1]
        folder.files.append(view)

    def joined(folder: Folder) -> Folder:
        while len(folder.folders) == 1 and not folder.files:
            folder = folder.folders[0]._replace(name=f"{folder.name}/{folder.folders[0].name}")
        return folder._replace(folders=[joined(each) for each in folder.folders])

    return top._replace(folders=[joined(each) for each in top.folders])


def _body(diff: FileDiff, steps: list[list[Step]]) -> str:
    rows, shown, shift = [], 0, 0
    links = {each: _links(each) for each in set(map(tuple, steps))}
    for at, hunk in enumerate(diff.hunks):
        own = links[tuple(steps[at])] if at < len(steps) else ""
        rows.append(_gap(shown + 1, hunk.new - 1, hunk.old - hunk.new, hunk, own))
        rows += _rows(hunk)
        shown = hunk.new + hunk.new_count - 1
        shift = hunk.old + hunk.old_count - 1 - shown
    if diff.hunks and shown < diff.length:
        rows.append(_gap(shown + 1, diff.length, shift))
    return _in_blocks(rows)


def _gap(first: int, last: int, shift: int, hunk: Hunk | None = None, links: str = "") -> str:
    """Renders the bar above a hunk, or below the last. It stands for the lines left out."""
    count, buttons = last - first + 1, ""
    if count > 0:
        below = '<button data-more="down" aria-label="More lines below" tabindex="-1">↓</button>'
        above = '<button data-more="up" aria-label="More lines above" tabindex="-1">↑</button>'
        every = f'<button data-more="all">{count:,} line{"s" * (count > 1)}</button>'
        buttons = (below * (first > 1) + above * bool(hunk)) * (count > MORE_LINES) + every
    heading = code.escaped(hunk.heading) if hunk else ""
    return (
        f'<div class="gap" data-first="{first}" data-last="{last}" data-shift="{shift}">'
        f'<span class="more">{buttons}</span><code>{heading}</code>{links}</div>\n'
    )


def _links(steps: Sequence[Step]) -> str:
    def link(step: Step) -> str:
        session = quote(step.session)
        if step.seq is None:
            address, text = f"/teams/{session}/steps/{quote(step.name, '')}", f"step {step.name}"
        else:
            address = f"/sessions/{session}?at={step.seq}#event-{step.seq}"
            said = f": {one_line(step.summary, 28)}" if step.name == "bash" else ""
            text = f"{step.name}{said} #{step.seq}"
        title = escape(one_line(f"Written by {step.name} {step.summary}", 200))
        return f'<a href="{address}" title="{title}">{escape(one_line(text))}</a>'

    shown, earlier = steps[-SHOWN_STEPS:], steps[:-SHOWN_STEPS]
    more = f"<details><summary>{len(earlier)} earlier</summary>" if earlier else ""
    more += "".join(map(link, earlier)) + "</details>" * bool(earlier)
    return f'<div class="steps">{more}{"".join(map(link, shown))}</div>' if steps else ""


def _rows(hunk: Hunk) -> list[str]:
    rows, old, new = [], hunk.old, hunk.new
    for line in code.escaped_lines(hunk.lines):
        sign, text = line[0], line[1:]
        if sign == " ":
            row = f'<div class="line" data-old="{old}" data-new="{new}"><code>{text}</code></div>\n'
            old, new = old + 1, new + 1
        elif sign == "+":
            row, new = f'<ins class="line" data-new="{new}"><code>{text}</code></ins>\n', new + 1
        elif sign == "-":
            row, old = f'<del class="line" data-old="{old}"><code>{text}</code></del>\n', old + 1
        else:
            row = '<div class="unended">No line break at the end of the file</div>\n'
        rows.append(row)
    return rows


def _in_blocks(rows: list[str]) -> str:
    blocks = (rows[at : at + BLOCK_ROWS] for at in range(0, len(rows), BLOCK_ROWS))
    return "".join(f'<div class="rows r{(len(it) + 5) // 10}">{"".join(it)}</div>' for it in blocks)


def _read(home: Path, git: Git, names: Iterable[str]) -> dict[str, bytes]:
    """Reads blobs by their names. One that is too large for a page is refused."""
    blob_of = BlobNames(home).blob_of
    blobs = {name: blob_of(name) for name in names}
    sizes = hunks.sizes_of(git, (blob.id for blob in blobs.values() if blob))
    if sum(sizes.values()) > 2 * hunks.MAX_LOADED_BYTES:
        raise NotFound("that is too much to read for a page")
    contents = hunks.read_contents(git, blobs.values())
    return {name: contents[blob] for name, blob in blobs.items()}


async def whole_file(
    call: HttpCall, id: str, old: BlobName = "", new: BlobName = "", text: bool = False
) -> dict[str, object]:
    """The hunks of a file that was left out for its size or, as `text`, of a binary one."""

    def render(git: Git) -> dict[str, object]:
        blob_of = BlobNames(call.runtime.home).blob_of
        diff = hunks.read_whole(git, FileDiff("", "", blob_of(old), blob_of(new)), as_text=text)
        return {"html": _body(diff, []), "binary": diff.binary}

    return await asyncio.to_thread(render, await object_store(call.runtime, id))


async def more_lines(
    call: HttpCall, id: str, new: BlobName, first: Line, last: Line, shift: int
) -> dict[str, str]:
    """Unchanged lines. `shift` is how much higher their numbers were before."""

    def render(git: Git) -> dict[str, str]:
        content = _read(call.runtime.home, git, [new])[new]
        lines = [f" {line}" for line in hunks.lines_of(content)[first - 1 : last]]
        hunk = Hunk(first + shift, first, len(lines), len(lines), "", lines)
        return {"html": _in_blocks(_rows(hunk))}

    return await asyncio.to_thread(render, await object_store(call.runtime, id))


class Rows(Body, frozen=True):
    path: str
    old: BlobName
    new: BlobName
    rows: list[tuple[Line, Line]]


class Uncoloured(Body, frozen=True):
    files: list[Rows]


async def colours(call: HttpCall, id: str, body: Uncoloured) -> dict[str, list[list[str]]]:
    """The code of those rows, with its syntax and its changed words marked."""

    def render(git: Git) -> dict[str, list[list[str]]]:
        names = (name for each in body.files for name in (each.old, each.new))
        found = _read(call.runtime.home, git, names)
        excerpts = [
            code.Excerpt(os.path.basename(each.path), found[each.old], found[each.new], each.rows)
            for each in body.files
        ]
        return {"files": code.coloured(excerpts)}

    return await asyncio.to_thread(render, await object_store(call.runtime, id))


async def image(call: HttpCall, id: str, blob: BlobName, type: str) -> web.Response:
    if type not in IMAGES.values():
        raise NotFound("there is no such image")
    git = await object_store(call.runtime, id)
    found = await asyncio.to_thread(_read, call.runtime.home, git, [blob])
    return web.Response(body=found[blob], content_type=f"image/{type}", headers=HEADERS)


_READERS: dict[str, Handler] = {"file": whole_file, "lines": more_lines, "image": image}
ROUTES = [
    *(
        Route("GET", f"/web/sessions/{{id}}/changes/{name}", handler, documented=False)
        for name, handler in _READERS.items()
    ),
    change("/sessions/{id}/changes/colours", colours),
]
