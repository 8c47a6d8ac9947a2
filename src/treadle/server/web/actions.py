"""The buttons of a session's page that ask first: Undo and Delete."""

from pathlib import Path

from treadle import slash
from treadle.cleanup import delete as deleting
from treadle.client import queries
from treadle.core.errors import Settled
from treadle.core.text import one_line
from treadle.runtime.runtime import Runtime
from treadle.server.routing import Body, HttpCall
from treadle.server.web.rendering import PageUpdate, change, fragment
from treadle.server.web.submit import DETACHED, Key, Send, Sends
from treadle.server.web.work_status import read_work_status
from treadle.slash.undo import take_back
from treadle.undo.operations import diff

MAX_LISTED_FILES = 20
NOTHING_DONE = PageUpdate(html="")


class Keyed(Body, frozen=True):
    key: Key


class UndoForm(Keyed, frozen=True):
    run: int


async def undo(call: HttpCall, id: str, body: UndoForm) -> PageUpdate:
    runtime = call.runtime
    return await runtime.shared(Sends).once(body.key, lambda it: _undo(runtime, it, id, body.run))


async def _undo(runtime: Runtime, send: Send, id: str, run: int) -> PageUpdate:
    row = await _while_undoable(runtime, id, run)
    found = await diff(runtime, row.id, 1)
    files = [f"• {path}, which it {change.kind}" for path, change in found.files.items()]
    if more := files[MAX_LISTED_FILES:]:
        files[MAX_LISTED_FILES:] = [f"and {len(more):,} more"]
    question = (
        f"Undo the run “{one_line(found.runs[-1].prompt)}”?",
        f"This takes back what was said in it{', and these files:' if files else '.'}",
    )
    if not await send.confirm("\n".join([*question, *files]), ""):
        return NOTHING_DONE
    await _while_undoable(runtime, id, run)
    context = slash.CommandContext(runtime, Path(), caller=DETACHED, confirm=send.confirm)
    context.go_to(row)
    try:
        outcome = await take_back(context, run=run)
    finally:
        runtime.nudge(row.root)
    return PageUpdate(html=fragment("outcome", outcome), draft=outcome.draft)


async def _while_undoable(runtime: Runtime, id: str, run: int) -> queries.SessionRow:
    row = await queries.find(runtime, id)
    work, undoable = await read_work_status(runtime, row)
    if work and work.state == "merged":
        hint = "Nothing was undone. To take a merge back, revert it with git."
        raise Settled(f"the work has been {work.text}", hint)
    if undoable != run:
        raise Settled("the session has changed since you looked", "Nothing was undone.")
    return row


async def delete(call: HttpCall, id: str, body: Keyed) -> PageUpdate:
    runtime = call.runtime
    return await runtime.shared(Sends).once(body.key, lambda send: _delete(runtime, send, id))


async def _delete(runtime: Runtime, send: Send, id: str) -> PageUpdate:
    planned = await deleting.plan(runtime, id)
    loss = f"\nThis would drop {', and '.join(planned.unmerged)}." if planned.unmerged else ""
    if not await send.confirm(f"Delete the session “{planned.rows[0].title}” for good?{loss}", ""):
        return NOTHING_DONE
    # The plan itself is refused if the log has grown, but a worktree can change with no event.
    if (await deleting.plan(runtime, id)).unmerged != planned.unmerged:
        raise Settled("the session's work has changed since you looked", "Nothing was deleted.")
    await deleting.delete(runtime, planned)
    return PageUpdate(go="/sessions")


ROUTES = [change("/sessions/{id}/undo", undo), change("/sessions/{id}/delete", delete)]
