"""Has a session follow its workspace to another directory."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.state import MOVED
from treadle.runtime import variables
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease
from treadle.sessions.validation import working_directory
from treadle.sessions.variables import stored_for
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.workspace import relocation
from treadle.workspace.folder_scan import folder_identity
from treadle.workspace.worktrees.working_copy import translate


async def follow(runtime: Runtime, session: str, directory: str) -> SessionRow:
    """Moves a session to its moved workspace. The log changes last, so it can be repeated."""
    home, row = runtime.home, await runtime.db.read(sessions.find, session)
    if row.parent or row.fleet:
        raise UsageError(f"{row.id} is a child's or the fleet's session", "Leave out -C.")
    old, new = Path(row.settings.project), working_directory(directory)
    record = stored_for(home, row)
    is_lost = not old.is_dir() or bool(record and record.workspace_fault)
    if not is_lost and new == old:
        return row
    if not is_lost and not (record and record.workspace == str(new)):
        raise UsageError(
            f"session {row.id} works in {old}, which is still there",
            "-C follows a workspace that has moved. Leave it out.",
        )
    if row.held:
        raise SessionBusy(f"session {row.id} still has a runner", "End that, or wait for it.")
    if row.settings.checkout:
        new = await runtime.lifecycle.on_move(row, old, new)
    elif new != old:
        identity = record.identity if record else folder_identity(str(new))
        await asyncio.to_thread(relocation.move, home, old, identity or "", new)
    if record:
        moves = {str(old): str(new)}
        values = {name: translate(value, moves) for name, value in record.values.items()}
        record = replace(record, values=values).bound_to(str(new))
        variables.save(variables.path_of(home, row.id), record)
    if new != old:
        await runtime.db.write(_record_move, row.id, old, new)
    return await runtime.db.read(sessions.find, row.id)


def _record_move(tx: Tx, id: str, old: Path, new: Path) -> None:
    def moved(path: str) -> str:
        return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

    for row in sessions.tree(tx, id):
        checkout = row.settings.checkout and moved(row.settings.checkout)
        settings = replace(row.settings, cwd=moved(row.settings.cwd), checkout=checkout)
        if settings == row.settings:
            continue
        events: list[ev.Event] = [ev.SettingsChanged(settings, MOVED)]
        # A write that was cut off would otherwise be finished in the old directory.
        for call in log.load(tx, row.id).calls.values():
            if (intent := call.intent) and intent.action.changes and not call.result:
                changes = tuple(replace(c, path=moved(c.path)) for c in intent.action.changes)
                events.append(replace(intent, action=replace(intent.action, changes=changes)))
        lease.append(tx, row.id, *events)
