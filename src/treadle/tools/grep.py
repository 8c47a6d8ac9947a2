"""`grep`: the lines that match a regular expression."""

import os
from functools import cache

from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.locating import spelt
from treadle.tools.looking import listing, look, printable, relative
from treadle.tools.schema import Arguments, NonEmpty
from treadle.workspace import files, search, text
from treadle.workspace.globs import Glob

MAX_LINE_CHARS = 400


class GrepArguments(Arguments):
    pattern: NonEmpty
    path: str | None = None
    glob: str | None = None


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
            found = await search.lines(root, args.pattern, wanted, context.env)
        rows = [
            f"{printable(relative(context, hit.path, cwd))}:{hit.line}:{_excerpt(hit.content)}"
            for hit in found.hits
        ]
        empty = "No matches. Ignored and binary files are not searched."
        return listing(rows, empty=empty, rest="Narrow the search.", caveat=found.caveat)


def _excerpt(content: bytes) -> str:
    line = text.shown(content).removesuffix("\r")
    return line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]} [cut: use read]"
