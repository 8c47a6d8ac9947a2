"""`grep`: the lines that match a regular expression."""

import os
from bisect import bisect_left
from functools import cache
from typing import Annotated, Literal

from msgspec import Meta

from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.locating import spelt
from treadle.tools.schema import UNLISTED, Arguments, Limit, NonEmpty
from treadle.tools.search_base import listing, look, printable, relative
from treadle.workspace import files, search, text
from treadle.workspace.globs import Glob

MAX_LINE_CHARS = 400
MAX_CONTEXT_LINES = 100


class GrepArguments(Arguments):
    pattern: NonEmpty
    path: str | None = None
    glob: str | None = None
    context: Annotated[int, Meta(ge=0, description="Lines around each match")] = 0
    output: Annotated[Literal["lines", "files", "counts"], UNLISTED] = "lines"
    limit: Limit = 0


class Grep(Tool[GrepArguments]):
    name = "grep"
    description = (
        "Search a file or folder for a regular expression; (?i) ignores case. "
        "glob, such as *.{c,h}, picks the files. Skips ignored files."
    )
    arguments = GrepArguments
    read_only = True

    async def plan(self, args: GrepArguments, context: Context) -> Action:
        return look(self.name, context, args.path, args.pattern)

    async def run(self, args: GrepArguments, intent: Intent, context: Context) -> Outcome:
        (root,) = intent.action.reads
        cwd = files.resolve(context.cwd, ".")
        folder = root if os.path.isdir(root) else os.path.dirname(root)
        glob = Glob(args.glob or "*", spelt(context, folder), cwd)

        @cache
        def wanted(path: str) -> bool:
            return glob.matches(spelt(context, path)) and not context.hidden(path)

        with files.explained("search", args.path or "."):
            if root != folder:
                files.inspect(root)
            around = min(args.context, MAX_CONTEXT_LINES)
            found = await search.lines(
                root, args.pattern, wanted, context.env, around, count=args.output != "lines"
            )
        rows = [
            _row(printable(relative(context, hit.path, cwd)), hit, args.output)
            for hit in found.hits
        ]
        # The limit counts matches, and each comes with its context.
        matches = [place for place, hit in enumerate(found.hits) if hit.matches]
        limit = 0
        if 0 < args.limit < len(matches):
            last = found.hits[matches[args.limit - 1]]
            limit = bisect_left(found.hits, (last.path, last.line + around + 1))
        empty = "No matches. Ignored and binary files are not searched."
        return listing(
            rows, empty=empty, rest="Narrow the search.", caveat=found.caveat, limit=limit
        )


def _row(name: str, hit: search.Hit, output: str) -> str:
    if output != "lines":
        return name if output == "files" else f"{name}:{hit.matches}"
    mark = ":" if hit.matches else "-"
    return f"{name}{mark}{hit.line}{mark}{_excerpt(hit.content)}"


def _excerpt(content: bytes) -> str:
    line = text.shown(content).removesuffix("\r")
    return line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]} [cut: use read]"
