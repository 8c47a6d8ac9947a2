"""What the tools that look through a folder share: their plan, and the form of their results."""

import os
from collections.abc import Sequence

from treadle.core.grant import Action
from treadle.tools.base import Context, Outcome
from treadle.tools.bounds import head
from treadle.tools.locating import locate, spelt


def look(tool: str, context: Context, path: str | None, pattern: str = "") -> Action:
    summary = " in ".join(part for part in (pattern, path) if part) or "."
    return Action(
        tool, summary, read_only=True, reads=(locate(context, path or ".", reading=True),)
    )


def relative(context: Context, path: str, folder: str) -> str:
    """The path from `folder`, or the whole of it if it lies outside."""
    return spelt(context, path).removeprefix(os.path.join(folder, ""))


def printable(name: str) -> str:
    """A file's name as one line of valid text."""
    return os.fsencode(name).decode(errors="backslashreplace").replace("\n", "\\n")


def listing(
    rows: Sequence[str], *, empty: str, rest: str, caveat: str = "", limit: int = 0
) -> Outcome:
    """As many rows as fit. `rest` says how to get those that do not."""
    kept = head("".join(f"{row}\n" for row in rows[: limit or None]))
    shown = kept.count("\n")
    notes = [caveat] if caveat else []
    if shown < len(rows):
        notes.insert(0, f"Only {shown} of {len(rows)} are shown. {rest}")
    elif not rows and not caveat:
        notes.append(empty)
    return Outcome(kept + "\n".join(f"[{note}]" for note in notes))
