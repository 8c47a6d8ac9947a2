"""`find`: the files whose paths match a glob."""

from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.locating import spelt
from treadle.tools.schema import Arguments, Limit, NonEmpty
from treadle.tools.search_base import listing, look, printable, relative
from treadle.workspace import files, search
from treadle.workspace.globs import Glob


class FindArguments(Arguments):
    pattern: NonEmpty
    path: str | None = None
    limit: Limit = 0


class Find(Tool[FindArguments]):
    name = "find"
    description = "Find files by glob, such as *.py or src/**/test_*. Skips ignored files."
    arguments = FindArguments
    read_only = True

    async def plan(self, args: FindArguments, context: Context) -> Action:
        return look(self.name, context, args.path, args.pattern)

    async def run(self, args: FindArguments, intent: Intent, context: Context) -> Outcome:
        (root,) = intent.action.reads
        cwd = files.resolve(context.cwd, ".")
        glob = Glob(args.pattern, spelt(context, root), cwd)

        def wanted(path: str) -> bool:
            return glob.matches(spelt(context, path)) and not context.why_closed(path)

        with files.explained("search", args.path or "."):
            found = await search.names(root, wanted, context.env)
        rows = [printable(relative(context, hit.path, cwd)) for hit in found.hits]
        empty = "No files match. Ignored files are not listed."
        rest = "Narrow the search."
        return listing(rows, empty=empty, rest=rest, caveat=found.caveat, limit=args.limit)
