"""Turns changed files and MCP notifications into firings."""

import asyncio
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from treadle.core.errors import UsageError
from treadle.loops import queue
from treadle.loops.definition import Loop, Mcp, Watch
from treadle.loops.tables import Cause
from treadle.mcp.catalog import Notification
from treadle.runtime.environment import Place
from treadle.runtime.runtime import Runtime
from treadle.workspace.globs import Glob

# Changes make one firing until the files have been still for this long.
STILL_MILLISECONDS = 300
CHATTER = ("/message", "/progress", "/cancelled", "/list_changed", "/acknowledged")


async def watch_files(runtime: Runtime, watching: Sequence[Loop]) -> None:
    """Until cancelled. One watcher serves all the loops, since each watcher needs a thread."""
    from watchfiles import awatch

    async for changes in awatch(
        *{loop.cwd for loop in watching}, step=STILL_MILLISECONDS, ignore_permission_denied=True
    ):
        paths = sorted({path for _, path in changes if not Path(path).is_relative_to(runtime.home)})
        for loop in watching:
            if changed := _concerning(loop, paths):
                names = "\n".join(os.path.relpath(path, loop.cwd) for path in changed)
                await _fire(runtime, loop, "files", repr(list(map(_version, changed))), names)


def _concerning(loop: Loop, paths: Sequence[str]) -> list[str]:
    assert isinstance(loop.trigger, Watch)
    globs = [Glob(glob, loop.cwd) for glob in loop.trigger.globs]
    inside = (path for path in paths if Path(path).is_relative_to(loop.cwd))
    return [path for path in inside if any(glob.matches(path) for glob in globs)]


def _version(path: str) -> tuple[str, int]:
    """Daemons that see the same change come to the same key. A removal changes the folder."""
    for each in (Path(path), *Path(path).parents):
        with suppress(OSError):
            return path, os.lstat(each).st_ctime_ns
    return path, 0


async def watch_server(runtime: Runtime, loop: Loop, place: Place) -> None:
    """Until cancelled."""
    from treadle.mcp.pool import Pool

    trigger = loop.trigger
    assert isinstance(trigger, Mcp)
    if trigger.server not in place.config.mcp:
        raise UsageError(f"there is no MCP server {trigger.server!r} in {loop.cwd}")

    def heard(notification: Notification) -> None:
        if _counts(trigger, notification):
            text = server.clean(msgspec.json.encode(notification).decode())
            # A notification has no id, so the same words within one second are one firing.
            runtime.spawn(_fire(runtime, loop, "mcp", f"{int(time.time())} {text}", text))

    with runtime.shared(Pool).use(trigger.server, place, Path(loop.cwd)) as server:
        await server.watch(heard, trigger.resources)


def _counts(trigger: Mcp, notification: Notification) -> bool:
    if trigger.resources:
        return str(notification.params.get("uri")).startswith(trigger.resources)
    return not notification.method.endswith(CHATTER)


async def _fire(runtime: Runtime, loop: Loop, cause: Cause, identity: str, data: str) -> None:
    key = hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    data = runtime.place(None).clean_text(data)
    firing = queue.new_firing(loop.name, cause, key, time.time(), data)
    # The loop may have been removed this moment.
    with suppress(UsageError):
        await asyncio.shield(runtime.db.write(queue.arrive, loop, firing))
