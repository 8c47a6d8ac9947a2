"""Makes a session from a file. The file gives the conversation, and the importer all else."""

import os
from pathlib import Path

from msgspec.structs import replace

from treadle.app.arguments import checked_id, working_directory
from treadle.app.records import claude_code, jsonl, pi
from treadle.app.records.branches import check_unused, detach
from treadle.app.records.jsonl import Log
from treadle.app.records.lines import Damaged, read_lines
from treadle.app.resolving import settings_for
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.core.state import State, apply
from treadle.runtime.place import Place
from treadle.runtime.runtime import Runtime
from treadle.settings import options as opt
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow


async def import_session(
    runtime: Runtime,
    data: bytes,
    source: str,
    id: str | None = None,
    cwd: str | os.PathLike[str] = ".",
    options: opt.Options | None = None,
) -> SessionRow:
    """Stores all of the file or none of it. `source` is what to call the file."""
    new, directory = checked_id(id), working_directory(cwd)
    place = runtime.place(directory)
    source = place.clean_text(source)
    try:
        logs = _read(data)
    except UsageError as error:
        raise UsageError(f"cannot import {source}: {error.message}", error.hint) from None
    settings = await _settings(runtime, place, directory, options or opt.Options())

    def store(tx: Tx) -> SessionRow:
        check_unused(tx, new)
        for each in logs:
            own = new + each.id.removeprefix(logs[0].id)
            records = [replace(r, event=_adopted(r.event, place, settings)) for r in each.records]
            kind = "chat" if own == new else "agent"
            sessions.create(tx, own, kind, place.clean_text(each.title))
            log.restore(tx, own, records)
            detach(tx, own, source, settings)
        return sessions.find(tx, new)

    return await runtime.db.write(store)


def _read(data: bytes) -> list[Log]:
    lines = read_lines(data)
    first = lines[0].fields.get("type") if lines else None
    if first == jsonl.TYPE:
        logs = jsonl.read(lines)
    elif first == "session":
        logs = [pi.read(lines)]
    elif claude_code.recognises(lines):
        logs = [claude_code.read(lines)]
    else:
        raise UsageError(
            "it is not a session of Treadle, pi or Claude Code" if lines else "it is empty",
            "`treadle export SESSION` writes one.",
        )
    for each in logs:
        _check(each)
    return logs


def _check(found: Log) -> None:
    """Refuses a log that cannot be folded, or whose history no provider would take."""
    state = State()
    for line, record in zip(found.lines, found.records, strict=True):
        event = record.event
        if state.latest is None and not isinstance(event, ev.RunStarted):
            raise Damaged(line, "a session has to begin with `run_started`")
        if state.calls and isinstance(event, ev.Message | ev.PromptChanged | ev.Reply | ev.Rewound):
            raise Damaged(line, f"the call {next(iter(state.calls))!r} before it has no result")
        try:
            apply(state, record)
        except (LookupError, ValueError):
            raise Damaged(line, f"this `{record.type}` refers to nothing before it") from None
        if isinstance(event, ev.Reply) and len(event.calls) != len(state.calls):
            raise Damaged(line, "two of its calls have the same id")
        if isinstance(event, ev.Compacted | ev.Rewound) and not _paired(state):
            raise Damaged(line, "it parts a call from its result")


def _paired(state: State) -> bool:
    due: list[str] = []
    for turn in state.history:
        if isinstance(turn, ev.ToolResult):
            if not due or due.pop(0) != turn.call:
                return False
        elif due:
            return False
        elif isinstance(turn, ev.Reply):
            due = [call.id for call in turn.calls]
    return due == list(state.calls)


async def _settings(runtime: Runtime, place: Place, cwd: Path, given: opt.Options) -> RunSettings:
    """What a new session would get here. With no model or key yet, it can still be read."""
    try:
        return await settings_for(runtime.home, place, cwd, given, None)
    except UsageError:
        if "model" in given:
            raise
    options = opt.merged(place.config.options, opt.from_environment(place.env), given)
    settings = opt.settings_from(options, str(cwd), options.get("model") or "")
    return replace(settings, grant=replace(settings.grant, rules=place.config.permissions))


def _adopted(event: ev.Event, place: Place, settings: RunSettings) -> ev.Event:
    """Nothing can ever go back to the file's settings or system prompt: they are not stored."""
    if isinstance(event, ev.RunStarted | ev.SettingsChanged):
        return replace(event, settings=settings)
    if isinstance(event, ev.ContextStarted):
        # No model has this name, so the next request starts a context of the importer's own.
        return ev.ContextStarted(model="", sections=event.sections)
    if isinstance(event, ev.Rewound):
        return replace(event, context=None)
    return place.clean(event)
