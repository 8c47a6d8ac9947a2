"""A Jupyter notebook as text that can be read and edited, and the way back to its JSON. No I/O.

    [cell 1: markdown]
    # Sales
    [cell 2: code]
    print(total)
    [out] 42

Going back rewrites only the sources that differ, so the rest of the file keeps its bytes.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from treadle.core.errors import ToolError, TreadleError
from treadle.util.files import digest

KINDS = ("code", "markdown", "raw")
OUTPUT = "[out] "
# Of one cell's outputs. Half is their beginning, and half their end.
MAX_OUTPUT_CHARS = 2000
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
TEXT_TYPES = ("text/markdown", "text/plain", "text/latex")
HOW_TO_EDIT = (
    "Change a notebook as this text. A line `[cell: code]` or `[cell: markdown]` begins a new "
    "cell. To delete a cell, remove its heading and its source. [out] lines cannot be changed."
)
EMPTY = b'{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'

_HEADING = re.compile(r"\[cell(?: (\d{1,9}))?: (\w+)\]\s*")
_LIKE_HEADING = r"\[cell(?: \d+)?(?::[^\]\n]*)?\]\s*?$"
# A line of source that looks like one of ours is shown with one more backslash before it.
_OURS = rf"\\*(?:{_LIKE_HEADING}|\[out\](?: |\r?$))"
_DATA_URL = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}|(?:[A-Za-z0-9+/]{76}\\n){3,}")
_LABEL = re.compile(r"\[[\d,]+ characters of data, [0-9a-f]{8}\]")
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_REDRAWN_LINE = re.compile(r"^[^\r\n]*+\r.*", re.MULTILINE)
_SPACE = re.compile(r"[ \t\r\n]*")


class BadNotebook(TreadleError):
    """The file is no notebook that can be shown by cell. The message begins with "it"."""


class Cell(NamedTuple):
    kind: str
    # The source's lines as they are shown, each with its ending.
    body: str
    # From 1. In an edited text, it is what the heading says, or 0.
    number: int


class Notebook:
    def __init__(self, data: bytes) -> None:
        try:
            self._text = data.decode()
            whole = json.loads(self._text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise BadNotebook(f"it is not valid JSON in UTF-8 ({error})") from None
        if not isinstance(whole, dict) or whole.get("nbformat") != 4:
            raise BadNotebook("it is not in nbformat 4, to which `jupyter nbconvert` converts")
        self._stored: list[dict[str, Any]] = whole.get("cells")  # type: ignore[assignment]
        if not isinstance(self._stored, list) or not all(map(_is_cell, self._stored)):
            raise BadNotebook("it has no list of cells that each have a type and a source")
        minor = whole.get("nbformat_minor")
        self._has_ids = isinstance(minor, int) and minor >= 5
        # What each label in a source stands for.
        self._data: dict[str, str] = {}
        self.cells = [
            Cell(cell["cell_type"], self._body(_joined(cell["source"])), number)
            for number, cell in enumerate(self._stored, 1)
        ]
        # In base64, by their lines in the text. `shown` fills it in.
        self.images: dict[str, str] = {}

    def shown(self, mask: Callable[[str], str] = str, *, outputs: bool = True) -> bytes:
        parts = []
        for cell, stored in zip(self.cells, self._stored, strict=True):
            parts.append(f"[cell {cell.number}: {cell.kind}]\n{cell.body}")
            if outputs and (said := "\n".join(self._outputs(stored, cell.number))):
                # Secrets are taken out before the cut, which could leave half of one.
                parts += (f"{OUTPUT}{line}\n" for line in _bounded(mask(said)).split("\n"))
        return "".join(parts).encode(errors="replace")

    def revised(self, shown: bytes) -> bytes:
        """Returns the file whose cells are those of this text."""
        wanted = _cells_in(shown.decode(errors="replace"))
        top = _spans(self._text, self._text.index("{"))
        start, end = top["cells"]
        spans = list(_spans(self._text, start).values())
        style = _Style.of(self._text)
        pieces: list[str] = []
        for cell, old in zip(wanted, self._origins(wanted), strict=True):
            was = self._text[slice(*spans[old.number - 1])] if old else ""
            pieces.append(self._json(cell, old, was, style, len(pieces)))
        if spans and pieces:
            before, after = self._text[start : spans[0][0]], self._text[spans[-1][1] : end]
        else:
            before, after = (f"[{style.line(2)}", f"{style.line(1)}]") if pieces else ("[", "]")
        comma = self._text[spans[0][1] : spans[1][0]] if spans[1:] else f",{style.line(2)}"
        return f"{self._text[:start]}{before}{comma.join(pieces)}{after}{self._text[end:]}".encode()

    def remarks_on(self, new: "Notebook") -> list[str]:
        """What the model would not expect of a change."""
        pairs = list(zip(new.cells, self._origins(new.cells), strict=True))
        stale = [
            str(cell.number)
            for cell, old in pairs
            if old and old.body != cell.body and new._stored[cell.number - 1].get("outputs")
        ]
        said = [f"The outputs of cell {', '.join(stale)} are from before."] if stale else []
        if any(old is None or old.number != cell.number for cell, old in pairs):
            said.append(f"Its cells are now numbered from 1 to {len(pairs)}.")
        return said

    def _origins(self, wanted: list[Cell]) -> list[Cell | None]:
        """Which cell each one was: the same text counts before the number, which can be stale."""
        free = {cell.number: cell for cell in self.cells}
        found = [free.pop(it.number) if free.get(it.number) == it else None for it in wanted]
        alike: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
        for cell in free.values():
            alike[cell[:2]].append(cell.number)
        for at, cell in enumerate(wanted):
            if not found[at] and cell.number and (numbers := alike[cell[:2]]):
                found[at] = free.pop(numbers.popleft())
        return [old or free.pop(it.number, None) for old, it in zip(found, wanted, strict=True)]

    def _json(self, cell: Cell, old: Cell | None, was: str, style: "_Style", place: int) -> str:
        if old and old[:2] == cell[:2]:
            return was
        source = self._source(cell.body)
        lines = re.findall(r".*\n|.+", source)
        stored = self._stored[old.number - 1] if old else {}
        if old and old.kind == cell.kind:
            start, end = _spans(was, 0)["source"]
            value = source if isinstance(stored["source"], str) else lines
            return was[:start] + style.dump(value, 3) + was[end:]
        if cell.kind not in KINDS:
            raise ToolError(f"A cell is code, markdown or raw, not {cell.kind}.")
        made: dict[str, Any] = {"cell_type": cell.kind, "metadata": {}, "source": lines}
        if self._has_ids:
            # The plan and the change have to make the same one.
            made["id"] = digest(f"{place} {source} {self._digest}".encode())[:8]
        kept = ("id", "metadata") if cell.kind == "code" else ("id", "metadata", "attachments")
        made |= {key: stored[key] for key in kept if key in stored}
        if cell.kind == "code":
            made |= {"execution_count": None, "outputs": []}
        return style.dump(dict(sorted(made.items())), 2)

    @cached_property
    def _digest(self) -> str:
        return digest(self._text.encode())

    def _body(self, source: str) -> str:
        def label(found: re.Match[str]) -> str:
            self._data[said := _label(found)] = found[0]
            return said

        source = re.sub(rf"(?m)^(?={_OURS})", r"\\", _DATA_URL.sub(label, source))
        return f"{source}\n".encode(errors="replace").decode() if source else ""

    def _source(self, body: str) -> str:
        source = re.sub(rf"(?m)^\\(?={_OURS})", "", body.removesuffix("\n"))
        return _LABEL.sub(lambda found: self._data.get(found[0], found[0]), source)

    def _outputs(self, cell: dict[str, Any], number: int) -> Iterator[str]:
        outputs = cell.get("outputs")
        for place, output in enumerate(outputs if isinstance(outputs, list) else (), 1):
            if not isinstance(output, dict):
                continue
            if not isinstance(data := output.get("data"), dict):
                error = f"{output.get('ename')}: {output.get('evalue')}" * ("ename" in output)
                trace = _joined(output.get("traceback"), "\n")
                yield _plain(_joined(output.get("text")) or f"{trace}\n{error}".lstrip("\n"))
            elif kind := next((each for each in IMAGE_TYPES if each in data), None):
                encoded = _joined(data[kind])
                label = f"[image {number}.{place}: {kind}, {len(encoded) * 3 // 4:,} bytes]"
                self.images[label] = encoded
                yield label
            elif kind := next((each for each in TEXT_TYPES if each in data), None):
                yield _plain(_joined(data[kind]))
            elif data:
                yield f"[{', '.join(data)}]"


class _Style(NamedTuple):
    """How a file's JSON is laid out."""

    ending: str
    indent: str | None
    is_ascii: bool

    @classmethod
    def of(cls, text: str) -> "_Style":
        first = re.match(r"[^{]*\{(\r?\n)([ \t]*)", text)
        is_ascii = text.isascii() and bool(re.search(r"(?<!\\)\\u(?!00[0-7])", text))
        return cls(first[1], first[2], is_ascii) if first else cls("", None, is_ascii)

    def line(self, depth: int) -> str:
        return self.ending + (self.indent or "") * depth

    def dump(self, value: object, depth: int) -> str:
        commas = None if self.ending else (",", ":")
        text = json.dumps(value, indent=self.indent, separators=commas, ensure_ascii=self.is_ascii)
        return text.replace("\n", self.line(depth)).encode(errors="backslashreplace").decode()


def is_json(data: bytes) -> bool:
    return data.removeprefix("\ufeff".encode()).lstrip().startswith(b"{")


def without_base64(text: str) -> str:
    return _BASE64.sub(_label, text)


def _label(found: re.Match[str]) -> str:
    return f"[{len(found[0]):,} characters of data, {digest(found[0].encode())[:8]}]"


def _is_cell(cell: object) -> bool:
    if not isinstance(cell, dict) or not re.fullmatch(r"\w+", str(cell.get("cell_type", ""))):
        return False
    lines = source if isinstance(source := cell.get("source"), list) else [source]
    return all(isinstance(each, str) for each in (cell["cell_type"], *lines))


def _joined(value: object, between: str = "") -> str:
    return between.join(map(str, value)) if isinstance(value, list) else str(value or "")


def _plain(output: str) -> str:
    """An output as a terminal leaves it: no colours, and only a progress bar's last state."""
    text = without_base64(_COLOUR.sub("", output)).rstrip("\n")
    return _REDRAWN_LINE.sub(lambda line: line[0].rstrip("\r").rpartition("\r")[2], text)


def _bounded(text: str) -> str:
    if (surplus := len(text) - MAX_OUTPUT_CHARS) <= 0:
        return text
    half = MAX_OUTPUT_CHARS // 2
    return f"{text[:half]}\n[{surplus:,} characters are left out]\n{text[-half:]}"


def _cells_in(text: str) -> list[Cell]:
    found: list[tuple[re.Match[str], list[str]]] = []
    for line in text.removesuffix("\n").split("\n"):
        if heading := _HEADING.fullmatch(line):
            found.append((heading, []))
        elif re.match(_LIKE_HEADING, line):
            raise ToolError(f"{line[:100]!r} is no cell's heading. {HOW_TO_EDIT}")
        elif re.match(r"\[out\]( |\r?$)", line):
            continue
        elif found:
            found[-1][1].append(f"{line}\n")
        elif line.strip():
            raise ToolError(f"{line[:100]!r} would be in no cell. {HOW_TO_EDIT}")
    return [Cell(heading[2], "".join(lines), int(heading[1] or 0)) for heading, lines in found]


def _spans(text: str, start: int) -> dict[Any, tuple[int, int]]:
    """Where each value of the object or list at `start` begins and ends, by its key or index."""

    def skip(at: int) -> int:
        space = _SPACE.match(text, at)
        return space.end() if space else at

    decode = json.JSONDecoder().raw_decode
    spans: dict[Any, tuple[int, int]] = {}
    at = skip(start + 1)
    while text[at] not in "]}":
        key = len(spans)
        if text[start] == "{":
            key, at = decode(text, at)
            at = skip(skip(at) + 1)
        spans[key] = at, decode(text, at)[1]
        at = skip(spans[key][1])
        at = skip(at + 1) if text[at] == "," else at
    return spans
