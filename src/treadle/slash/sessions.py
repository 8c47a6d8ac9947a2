"""The session as a record: /fork, /tree, /name, /delete, /stats, /export and /share."""

from pathlib import Path
from typing import get_args

from treadle.cleanup.delete import delete as delete_planned
from treadle.cleanup.delete import plan
from treadle.client import queries
from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.export import exporter
from treadle.sessions import statistics
from treadle.sessions.change import rename
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.table import one_of
from treadle.transcript import markdown as md
from treadle.workspace import files


async def fork(context: CommandContext, arguments: str) -> SlashResult:
    session = await context.handle()
    forked = await session.fork(id=arguments or None)
    context.go_to(await queries.find(context.runtime, forked.id))
    here, back = md.code(forked.id), md.code(f"/resume {session.id}")
    return SlashResult(f"This is the fork {here}. It shares the files. {back} goes back.")


async def delete(context: CommandContext, arguments: str) -> SlashResult:
    planned = await plan(context.runtime, arguments)
    id, here = planned.rows[0].id, await context.stored()
    if here and here.root == id:
        raise UsageError("this is the session that you are in", "Leave it with /new first.")
    loss = f" This would drop {', and '.join(planned.unmerged)}." if planned.unmerged else ""
    if not await context.confirm(f"Delete the session {id} for good?{loss}", ""):
        return SlashResult("Nothing was deleted.")
    await delete_planned(context.runtime, planned)
    return SlashResult(f"Deleted {md.code(id)}.")


async def tree(context: CommandContext, arguments: str) -> SlashResult:
    here = await context.row()
    lines = [
        f"{'*' if row.id == here.id else ' '} {'  ' * depth}{row.id}  {row.shown_status}  "
        + one_line(row.title, 50)
        for depth, row in await queries.family(context.runtime, here.root)
    ]
    return SlashResult(md.joined(md.block("\n".join(lines)), "`/resume SESSION` goes to one."))


async def name(context: CommandContext, arguments: str) -> SlashResult:
    row = await context.row()
    if arguments:
        row = await rename(context.runtime, row.id, arguments)
    return SlashResult(f"Session {md.code(row.id)} is called {md.code(row.title)}.")


async def stats(context: CommandContext, arguments: str) -> SlashResult:
    rows = []
    if row := await context.stored():
        here = await queries.status(context.runtime, row.id)
        rows.append(["This session", *statistics.cells(here.spent)])
    for label, days in (("Today", 1), ("30 days", 30), ("All time", None)):
        total, _ = await statistics.stats(context.runtime, (), statistics.last_days(days))
        rows.append([label, *statistics.cells(total)])
    return SlashResult(md.table(["When", "Input", "Cached", "Output", "Cost"], rows))


async def export(context: CommandContext, arguments: str) -> SlashResult:
    id = (await context.row()).id
    typed = arguments.strip("\"'") or f"{id}.html"
    format = one_of(exporter.ending_of(typed) or typed, get_args(exporter.Format))
    path = files.resolve(context.cwd, typed)
    made = await exporter.export(context.runtime, id, format, Path(path))
    if Path(path).is_file() and not await context.confirm(f"Overwrite {path}?", ""):
        return SlashResult("Nothing was written.")
    files.save_for_user(path, made.content)
    made.save_images(Path(path))
    said = f"Wrote {md.code(path)}. Secrets redacted: {made.redactions}."
    return SlashResult(said, exported=format)


async def share(context: CommandContext, arguments: str) -> SlashResult:
    made = await exporter.export(context.runtime, (await context.row()).id, "md")
    question = (
        f"Upload this session ({len(made.content):,} bytes) to GitHub as a secret gist? "
        "Anyone with the link can read its code and output."
    )
    if not await context.confirm(question, ""):
        return SlashResult("Nothing was shared.")
    return SlashResult(f"Shared at {md.code(await exporter.share(context.runtime, made))}.")
