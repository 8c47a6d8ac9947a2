"""Makes a session from a file. The file gives the conversation, and the importer all else."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.core.state import State, apply
from treadle.export import claude_code, jsonl, pi
from treadle.export.jsonl import DamagedLine, JsonLine, SessionFile, read_lines
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.sessions.fork import check_unused, detach
from treadle.sessions.settings import settings_for
from treadle.sessions.validation import checked_id, working_directory
from treadle.settings import options as opt
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.salvage import BETWEEN_STEPS, well_paired
from treadle.store.sessions import SessionRow

# Our own file says within this many bytes that it is ours.
MARK_WITHIN_BYTES = 1_000_000
# Claude Code's has a turn within this many lines. Any other file is refused without reading on.
TURN_WITHIN_LINES = 1000
# Of another agent's file, which is read whole. Ours are read line by line, and have no limit.
MAX_FILE_BYTES = 256_000_000


async def import_session(
    runtime: Runtime,
    file: IO[bytes],
    source: str,
    id: str | None = None,
    cwd: str | os.PathLike[str] = ".",
    options: opt.Options | None = None,
) -> SessionRow:
    """Stores all of the file or none of it. `source` is what to call the file."""
    new, directory = checked_id(id), working_directory(cwd)
    environment = runtime.environment(directory)
    source = environment.clean_text(source)
    with ExitStack() as scratch:

        def temporary() -> IO[bytes]:
            return scratch.enter_context(tempfile.TemporaryFile(dir=runtime.home))

        try:
            found = await asyncio.to_thread(_read, file, temporary)
        except UsageError as error:
            raise UsageError(f"cannot import {source}: {error.message}", error.hint) from None
        settings = await _settings(runtime, environment, directory, options or opt.Options())
        ids = {each.id: new + each.id.removeprefix(found.sessions[0].id) for each in found.sessions}

        def adopted(record: ev.Record) -> ev.Record:
            event = _adopted(record.event, environment, settings)
            return replace(record, session=ids[record.session], event=event)

        def store(tx: Tx) -> SessionRow:
            check_unused(tx, new)
            for each in found.sessions:
                kind = "chat" if ids[each.id] == new else "agent"
                sessions.create(tx, ids[each.id], kind, environment.clean_text(each.title))
            log.restore(tx, (adopted(record) for _, record in found.records()))
            for own in ids.values():
                detach(tx, own, source, settings)
            return sessions.find(tx, new)

        return await runtime.db.write(store)


def _read(file: IO[bytes], temporary: Callable[[], IO[bytes]]) -> SessionFile:
    """Checks all of the file, before the store is locked for it."""
    if not file.seekable():
        shutil.copyfileobj(file, file := temporary())
    file.seek(0)
    start = file.read(MARK_WITHIN_BYTES).replace(b"\0", b"")
    too_large = file.seek(0, os.SEEK_END) > MAX_FILE_BYTES
    # Without our mark it may be one endless line.
    readable = not too_large or jsonl.TYPE.encode() in start
    first = next(read_lines(file), None) if readable else None
    if first and first.fields.get("type") == jsonl.TYPE:
        reader = jsonl.JsonlReader(first, temporary())
        found = SessionFile(reader.listed, lambda: reader.records(read_lines(file)))
    elif too_large:
        raise UsageError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
    else:
        found = _of_another_agent(file, first)
    _check(found)
    return found


def _of_another_agent(file: IO[bytes], first: JsonLine | None) -> SessionFile:
    if first and first.fields.get("type") == "session":
        return pi.read([*read_lines(file)])
    if claude_code.recognises([*islice(read_lines(file), TURN_WITHIN_LINES)]):
        return claude_code.read([*read_lines(file)])
    raise UsageError(
        "it is not a session of Treadle, pi or Claude Code" if first else "it is empty",
        "`treadle export SESSION` writes one.",
    )


def _check(found: SessionFile) -> None:
    """Refuses a log that cannot be folded, or whose history no provider would take."""
    lengths = {each.id: each.events for each in found.sessions}
    states = {id: State() for id in lengths}
    for line, record in found.records():
        # Any event past the last is refused when the file ends.
        if state := states.get(record.session):
            _check_next(state, line, record)
        if record.seq == lengths[record.session]:
            del states[record.session]


def _check_next(state: State, line: int, record: ev.Record) -> None:
    event = record.event
    if state.latest is None and not isinstance(event, ev.RunStarted):
        raise DamagedLine(line, "a session has to begin with `run_started`")
    if state.calls and isinstance(event, BETWEEN_STEPS):
        raise DamagedLine(line, f"the call {next(iter(state.calls))!r} before it has no result")
    try:
        apply(state, record)
    except log.MISFITS:
        raise DamagedLine(line, f"this `{record.type}` refers to nothing before it") from None
    if isinstance(event, ev.Reply) and len(event.calls) != len(state.calls):
        raise DamagedLine(line, "two of its calls have the same id")
    if isinstance(event, ev.Compacted | ev.Rewound | ev.Adopted) and not well_paired(state):
        raise DamagedLine(line, "it parts a call from its result")


async def _settings(
    runtime: Runtime, environment: RunEnvironment, cwd: Path, given: opt.Options
) -> RunSettings:
    """Gives what a new session would get here. With no model or key, it can still be read."""
    try:
        return await settings_for(runtime, environment, cwd, given, None)
    except UsageError:
        if "model" in given:
            raise
    options = opt.merged(environment.config.options, opt.from_environment(environment.env), given)
    settings = opt.settings_from(options, str(cwd), options.get("model") or "")
    return replace(settings, grant=replace(settings.grant, rules=environment.config.permissions))


def _adopted(event: ev.Event, environment: RunEnvironment, settings: RunSettings) -> ev.Event:
    """Replaces the file's settings and system prompt, so that nothing can go back to them."""
    if isinstance(event, ev.RunStarted | ev.SettingsChanged):
        return replace(event, settings=settings)
    if isinstance(event, ev.ContextStarted):
        # No model has this name, so the next request starts a context of the importer's own.
        return ev.ContextStarted(model="", sections=event.sections)
    if isinstance(event, ev.Rewound):
        return replace(event, context=None)
    return environment.clean(event)
