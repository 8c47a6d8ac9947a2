"""`ls`: the entries of one folder."""

import asyncio
import os

from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments, Limit
from treadle.tools.search_base import listing, look, printable
from treadle.workspace import files


class LsArguments(Arguments):
    path: str | None = None
    limit: Limit = 0


class Ls(Tool[LsArguments]):
    name = "ls"
    description = "List a folder. Folders end in / and links in @."
    arguments = LsArguments
    read_only = True

    async def plan(self, args: LsArguments, context: Context) -> Action:
        return look(self.name, context, args.path)

    async def run(self, args: LsArguments, intent: Intent, context: Context) -> Outcome:
        (folder,) = intent.action.reads
        with files.explained("list", args.path or "."):
            rows = await asyncio.to_thread(_entries, folder)
        rest = "Use find with a glob."
        return listing(rows, empty="The folder is empty.", rest=rest, limit=args.limit)


def _entries(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(printable(entry.name) + _mark(entry) for entry in entries)


def _mark(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return "@"
    return "/" if entry.is_dir() else ""
