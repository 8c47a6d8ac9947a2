"""Codex's patch format: reading a patch, and applying its hunks to a file's bytes. No I/O."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence

from msgspec import Struct

from treadle.core.errors import ToolError
from treadle.core.regex import lazy_compile
from treadle.workspace import text

BEGIN, END = "*** Begin Patch", "*** End Patch"
END_OF_FILE = "*** End of File"
MOVE = "*** Move to:"
SECTION = lazy_compile(r"\*\*\* (Add|Update|Delete) File:\s*(\S.*)")
# What a unified diff has after its `@@`. The numbers are not to be trusted.
LINE_NUMBERS = lazy_compile(r"^-\d+(,\d+)? \+\d+(,\d+)? @@")
# Models type plain dashes, quotes and spaces for the typographic ones in a file.
PLAIN = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2018\u2019\u201c\u201d\u00a0", "-----''\"\" "
)
# How lines are compared, strictest first. Indentation always counts.
COMPARISONS: Sequence[Callable[[str], str]] = (str, lambda line: line.translate(PLAIN).rstrip())


class Hunk(Struct):
    # The text after each `@@`: lines, such as a class's and a method's first, that lead to it.
    anchors: list[str] = []
    # Each begins with a space, a minus or a plus.
    lines: list[str] = []
    at_end: bool = False


class Section(Struct):
    verb: str
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = []


def parse(patch: str) -> list[Section]:
    lines = patch.replace("\r\n", "\n").strip().split("\n")
    if lines[0].strip() != BEGIN or lines[-1].strip() != END:
        raise ToolError(f"A patch begins with the line `{BEGIN}` and ends with `{END}`.")
    bodies: list[tuple[Section, list[str]]] = []
    for line in lines[1:-1]:
        if header := SECTION.fullmatch(line.rstrip()):
            bodies.append((Section(header[1], header[2]), []))
        elif bodies:
            bodies[-1][1].append(line)
        elif line.strip():
            raise ToolError(f"Expected `*** Add File:`, Update or Delete, not {line[:200]!r}.")
    if not bodies:
        raise ToolError("The patch names no file.")
    for section, body in bodies:
        _read_body(section, body)
    return [section for section, _ in bodies]


def _read_body(section: Section, body: list[str]) -> None:
    while body and not body[-1]:
        body.pop()
    updates, hunks = section.verb == "Update", section.hunks
    if updates and body and body[0].startswith(MOVE):
        section.move_to = body.pop(0).removeprefix(MOVE).strip()
    marks = {"Add": "+", "Update": " -+", "Delete": ""}[section.verb]
    for line in body:
        if not hunks or (updates and line.startswith("@@") and hunks[-1].lines):
            hunks.append(Hunk())
        # An empty line is one whose mark was trimmed away.
        line = line or marks[:1]
        if updates and line.startswith("@@"):
            if anchor := LINE_NUMBERS.sub("", line[2:].strip()).strip():
                hunks[-1].anchors.append(anchor)
        elif updates and line.rstrip() == END_OF_FILE:
            hunks[-1].at_end = True
        elif line and line[0] in marks:
            hunks[-1].lines.append(line)
        else:
            wanted = f"begins with one of {list(marks)}" if marks else "is the next header"
            raise ToolError(f"Each line for {section.path} {wanted}, unlike {line[:200]!r}.")
    if updates and not (section.move_to or any(hunk.lines for hunk in hunks)):
        raise ToolError(f"The update of {section.path} has no changes.")


def apply(data: bytes, hunks: Sequence[Hunk]) -> bytes:
    """Applies the hunks. The lines that they keep, and the file's last ending, keep their bytes."""
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    body, ending = data.removeprefix(mark), text.usual_ending(data)
    unended = bool(body) and not body.endswith(b"\n")
    raw = [line + b"\n" for line in (body + ending if unended else body).split(b"\n")[:-1]]
    lines = [text.shown(line, from_start=False)[:-1] for line in raw]
    result: list[bytes] = []
    done = 0
    for number, hunk in enumerate(hunks, 1):
        start = _locate(lines, hunk, done, f"Hunk {number}")
        result += raw[done:start]
        done = start
        for line in hunk.lines:
            if line[0] != "-":
                result.append(raw[done] if line[0] == " " else line[1:].encode() + ending)
            done += line[0] != "+"
    new = b"".join([*result, *raw[done:]])
    return mark + (new.removesuffix(b"\n").removesuffix(ending[:-1]) if unended else new)


def _locate(lines: list[str], hunk: Hunk, start: int, label: str) -> int:
    """Finds where the hunk begins: after the hunk before it, and not above its anchors."""
    anchor = _anchor(lines, hunk, start, label)
    wanted = [line[1:] for line in hunk.lines if line[0] != "+"]
    if not wanted:
        return len(lines) if anchor is None or hunk.at_end else anchor + 1
    last = len(lines) - len(wanted)
    starts = range(max(anchor or start, last if hunk.at_end else 0), last + 1)
    for plain in COMPARISONS:
        have, want = list(map(plain, lines)), list(map(plain, wanted))
        found = [at for at in starts if have[at] == want[0] and have[at : at + len(want)] == want]
        if len(found) > 1 and anchor is None:
            numbers = ", ".join(str(at + 1) for at in found[: text.MAX_MATCHES_NAMED])
            raise ToolError(f"{label} matches at lines {numbers}. Add context, or an @@ line.")
        if found:
            return found[0]
    where = "at the end of the file" if hunk.at_end else f"from line {starts.start + 1} on"
    near = text.near_match("\n".join(lines).encode(), "\n".join(wanted).encode())
    raise ToolError(f"{label}: its context and removed lines are not {where}. {near}")


def _anchor(lines: list[str], hunk: Hunk, start: int, label: str) -> int | None:
    """Finds the line of the last anchor. One that an earlier hunk has passed leads nowhere new."""
    found = None
    for anchor in hunk.anchors:
        named = [at for at, line in enumerate(lines) if line.strip() == anchor]
        named = named or [at for at, line in enumerate(lines) if line.strip().startswith(anchor)]
        if not named:
            raise ToolError(f"{label}: the line after its @@, {anchor!r}, is not in the file.")
        if ahead := [at for at in named if at >= start]:
            found, start = ahead[0], ahead[0] + 1
    return found
