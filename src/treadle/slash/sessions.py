"""The session as a record: /fork, /tree, /name, /delete, /stats, /export and /share."""

from pathlib import Path
from typing import get_args

from treadle.cleanup import delete as deleting
from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.export import exporter
from treadle.sessions import fork as branches
from treadle.sessions import statistics
from treadle.slash import instruction_edits
from treadle.slash.context import Desk, Outcome
from treadle.slash.table import one_of
from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.transcript import markdown as md
from treadle.workspace import files


async def fork(desk: Desk, arguments: str) -> Outcome:
    origin = await desk.row()
    desk.go_to(row := await branches.fork(desk.runtime, origin.id, id=arguments or None))
    back = md.code(f"/resume {origin.id}")
    return Outcome(f"This is the fork {md.code(row.id)}. It shares the files. {back} goes back.")


async def delete(desk: Desk, arguments: str) -> Outcome:
    planned = await deleting.plan(desk.runtime, arguments)
    if (id := planned.rows[0].id) == sessions.root_of(desk.session or ""):
        raise UsageError("this is the session that you are in", "Leave it with /new first.")
    loss = f" This would drop {', and '.join(planned.unmerged)}." if planned.unmerged else ""
    if not await desk.confirm(f"Delete the session {id} for good?{loss}", ""):
        return Outcome("Nothing was deleted.")
    await deleting.delete(desk.runtime, planned)
    return Outcome(f"Deleted {md.code(id)}.")


async def tree(desk: Desk, arguments: str) -> Outcome:
    here = await desk.row()
    lines = [
        f"{'*' if row.id == here.id else ' '} {'  ' * depth}{row.id}  {row.status}  "
        + one_line(row.title, 50)
        for depth, row in await desk.runtime.db.read(_family, here.root)
    ]
    return Outcome(md.joined(md.block("\n".join(lines)), "`/resume SESSION` goes to one."))


def _family(tx: Tx, root: str) -> list[tuple[int, SessionRow]]:
    """The forks that share an origin with `root`, and its own sub-agents."""
    lineage = branches.lineage(sessions.roots(tx))
    at = next(n for n, (_, row) in enumerate(lineage) if row.id == root)
    tops = [n for n, (depth, _) in enumerate(lineage) if depth == 0]
    first = max(n for n in tops if n <= at)
    end = min((n for n in tops if n > at), default=len(lineage))
    below = sorted(sessions.tree(tx, root), key=lambda row: row.id.split(sessions.CHILD_MARK))
    own = [(lineage[at][0] + row.depth, row) for row in below]
    return [*lineage[first:at], *own, *lineage[at + 1 : end]]


async def name(desk: Desk, arguments: str) -> Outcome:
    row = await desk.row()
    if arguments:
        row = await branches.name(desk.runtime, row.id, arguments)
    return Outcome(f"Session {md.code(row.id)} is called {md.code(row.title)}.")


async def stats(desk: Desk, arguments: str) -> Outcome:
    rows = []
    if row := await desk.stored():
        used = await desk.runtime.db.read(spend.total_under, row.id)
        rows.append(["This session", *statistics.cells(used)])
    for label, days in (("Today", 1), ("30 days", 30), ("All time", None)):
        total, _ = await statistics.stats(desk.runtime, (), days)
        rows.append([label, *statistics.cells(total)])
    return Outcome(md.table(["When", "Input", "Cached", "Output", "Cost"], rows))


async def export(desk: Desk, arguments: str) -> Outcome:
    id = (await desk.row()).id
    typed = arguments.strip("\"'") or f"{id}.html"
    format = one_of(Path(typed).suffix[1:] or typed, get_args(exporter.Format))
    made, path = await exporter.export(desk.runtime, id, format), files.resolve(desk.cwd, typed)
    if Path(path).is_file() and not await desk.confirm(f"Overwrite {path}?", ""):
        return Outcome("Nothing was written.")
    instruction_edits.write(path, made.content)
    return Outcome(f"Wrote {md.code(path)}. Secrets redacted: {made.redactions}.")


async def share(desk: Desk, arguments: str) -> Outcome:
    made = await exporter.export(desk.runtime, (await desk.row()).id, "md")
    question = (
        f"Upload this session ({len(made.content):,} bytes) to GitHub as a secret gist? "
        "Anyone with the link can read its code and output."
    )
    if not await desk.confirm(question, ""):
        return Outcome("Nothing was shared.")
    return Outcome(f"Shared at {md.code(await exporter.share(desk.runtime, made))}.")
