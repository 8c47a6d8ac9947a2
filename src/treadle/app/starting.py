"""Starting a run and resuming one. Whatever can be refused is refused before anything is stored."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from treadle.app.features import check_tool_names
from treadle.app.prompts import ImageSource, expand, images_from
from treadle.app.timeline import refuse_in_mid_undo
from treadle.core import events as ev
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.grant import RunSettings
from treadle.core.mail import Say
from treadle.runtime import budget
from treadle.runtime.driver import Driver
from treadle.runtime.place import Place
from treadle.runtime.questions import RETRY
from treadle.runtime.runtime import Runtime
from treadle.runtime.turns import with_model
from treadle.runtime.worktrees import moved_to_worktree
from treadle.settings import options as opt
from treadle.settings.mcp import McpServer
from treadle.settings.roles import SCOPE, SETTINGS, Role, list_roles, role_named, with_role
from treadle.store import fleet, log, mailbox, questions, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow
from treadle.tools.base import Tool

MAX_TEXT_BYTES = 2_000_000
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,63}")


class Supplies(NamedTuple):
    """What the caller gives a run, and has to give again to resume it."""

    extra_tools: Sequence[Tool[Any]] = ()
    env: Mapping[str, str] | None = None
    attended: bool = False
    output_type: Any = None
    # An editor's servers. One of the config's with the same name wins.
    mcp: Mapping[str, McpServer] = {}
    # The daemon carries the run on from here.
    detached: bool = False


class Occasion(NamedTuple):
    """For a run that comes of something other than a person's prompt."""

    # These two describe a new session.
    kind: str = "chat"
    title: str = ""
    amend: Callable[[RunSettings], RunSettings] = lambda settings: settings
    # Joins the commit that starts the run, and may refuse it.
    also: Callable[[Tx], object] = lambda tx: None
    # The commit that a new worktree starts from.
    start: str = "HEAD"


def text_fault(text: str) -> str | None:
    """Why this cannot be a prompt or a message."""
    if not text.strip():
        return "the text is empty"
    if len(text) > MAX_TEXT_BYTES or len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        return f"the text is over {MAX_TEXT_BYTES:,} bytes; put it in a file and name that"
    return None


def new_id() -> str:
    return os.urandom(4).hex()


def checked_id(wanted: str | None) -> str:
    """The id of a new session."""
    if wanted is not None and not NAME.fullmatch(wanted):
        raise UsageError(
            f"{wanted!r} cannot name a session", "Use up to 64 letters, digits, dots, - and _."
        )
    return wanted or new_id()


async def start(
    runtime: Runtime,
    prompt: str | ev.Message,
    session: str | None,
    cwd: str | os.PathLike[str] | None,
    options: opt.Options,
    supplies: Supplies,
    images: Sequence[ImageSource] = (),
    preface: Sequence[Say] = (),
    occasion: Occasion | None = None,
) -> Driver:
    """A string is expanded as typed text is. A `Message` is taken as it is."""
    typed = prompt if isinstance(prompt, str) else prompt.text
    if fault := text_fault(typed):
        raise UsageError(f"cannot use this prompt: {fault}")
    before = await runtime.db.read(sessions.called, session) if session else None
    id = before.id if before and not before.parent else checked_id(session)
    # A fleet session may have been submitted from another machine's directory.
    usual = before.settings.project if before and not before.fleet else "."
    directory = working_directory(cwd or usual)
    place = _place(runtime, directory, supplies)
    occasion = occasion or Occasion()
    settings = occasion.amend(await settings_for(runtime.home, place, directory, options, before))
    if isinstance(prompt, str):
        prompt = expand(prompt, runtime.home, directory, settings.grant)
        if fault := text_fault(prompt.text):
            raise UsageError(f"cannot use this prompt once it is expanded: {fault}")
    message = place.clean(replace(prompt, images=prompt.images + images_from(images, directory)))
    for_fleet = _for_fleet(settings.options, options, before)
    if settings.options.get("input") and not for_fleet:
        from treadle.kernel.inputs import attached

        settings = await attached(settings, place, runtime.home)
    if for_fleet:
        from treadle.runtime.moving import for_the_fleet

        last = before.settings if before else None
        settings = await for_the_fleet(id, settings, last, occasion.start)
    else:
        settings = await _placed(runtime.home, id, settings, options, before, occasion.start)
    holder = runtime.db.holder

    def claim(tx: Tx) -> Lease:
        occasion.also(tx)
        row = sessions.get(tx, id)
        if row is None:
            sessions.create(tx, id, occasion.kind, place.clean_text(occasion.title or typed))
        elif not row.finished:
            raise SessionBusy(
                f"session {id} has an unfinished run ({row.status})",
                f"Carry it on with `treadle resume {id}`, or end it with `treadle stop {id}`.",
            )
        lease = sessions.acquire(tx, id, holder)
        if row:
            refuse_in_mid_undo(tx, row)
        sessions.set_detached(tx, id, supplies.detached)
        if for_fleet:
            fleet.enlist(tx, id)
        for say in preface:
            mailbox.post(tx, id, say)
        log.open_run(tx, lease, ev.RunStarted(settings), message)
        return lease

    driver = await runtime.drive(claim, place, resumed=False)
    assert driver
    return driver


def _for_fleet(options: Mapping[str, Any], given: opt.Options, before: SessionRow | None) -> bool:
    """A session stays on the fleet, or off it."""
    wanted = before.fleet if before else bool(options.get("fleet"))
    if before and given.get("fleet") and not wanted:
        raise UsageError(f"session {before.id} began off the fleet", "Start a new session for it.")
    if not wanted and given.keys() & {"remote", "ref", "fleet_queue"}:
        raise UsageError("--remote, --ref and --queue are for a run on the fleet", "Add --fleet.")
    return wanted


def _place(runtime: Runtime, directory: Path, supplies: Supplies) -> Place:
    place = runtime.place(directory, supplies.env, supplies.extra_tools, supplies.attended)
    config = replace(place.config, mcp={**supplies.mcp, **place.config.mcp})
    return dataclasses.replace(place, config=config, output_type=supplies.output_type)


async def _placed(
    home: Path,
    id: str,
    settings: RunSettings,
    given: opt.Options,
    before: SessionRow | None,
    start: str,
) -> RunSettings:
    """A session stays in the worktree that it began in, or out of any."""
    if before is None:
        wanted = settings.options.get("worktree")
        return await moved_to_worktree(home, id, settings, start) if wanted else settings
    last = before.settings
    if last.checkout and settings.cwd not in (last.checkout, last.cwd):
        raise UsageError(f"session {id} works in a worktree of {last.checkout}", "Leave out -C.")
    if given.get("worktree") and not last.checkout:
        raise UsageError(f"session {id} began without a worktree", "Start a new session for one.")
    return replace(settings, cwd=last.cwd, checkout=last.checkout) if last.checkout else settings


async def settings_for(
    home: Path, place: Place, cwd: Path, given: opt.Options, before: SessionRow | None
) -> RunSettings:
    last = opt.carried_over(before.settings) if before else opt.Options()
    options = opt.merged(place.config.options, last, opt.from_environment(place.env), given)
    check_tool_names(given.get("tools") or place.config.options.get("tools") or (), place)
    # A session that goes on has the role's settings already, with whatever flags overrode them.
    name = given.get("role") if before else options.get("role")
    role = _under_flags(role_named(list_roles(home, cwd), name), given) if name else None
    model = options.get("model") or (role.model if role and role.trusted else None)
    settings = opt.settings_from(options, str(cwd), model or place.models.default())
    if role:
        settings = with_role(settings, role, may_widen=True)
        flagged = {key: options.get(key) for key in given.keys() & {"base_url", "context_window"}}
        settings = replace(settings, **flagged)
    elif before:
        lasting = ("role", opt.ROLE_PROMPT, SCOPE)
        kept = {k: v for k, v in before.settings.options.items() if k in lasting}
        settings = replace(settings, options=settings.options | kept)
    extra = tuple(tool.name for tool in place.extra_tools)
    grant = replace(settings.grant, rules=place.config.permissions)
    settings = replace(settings, grant=grant, budget=os.urandom(8).hex(), extra_tools=extra)
    _check_goals(settings)
    # It is the workers that need the keys.
    if not _for_fleet(options, given, before):
        await _check_models(place, settings)
    return settings


def _check_goals(settings: RunSettings) -> None:
    if settings.options.keys() & opt.GOAL_OPTIONS:
        from treadle.goals.terms import check_terms

        check_terms(settings.options, Path(settings.cwd))
    if "schema" in settings.options:
        from treadle.runtime.schemas import check_schema

        check_schema(settings.options["schema"])


def _under_flags(role: Role, given: opt.Options) -> Role:
    overridden: dict[str, Any] = dict.fromkeys(given.keys() & set(SETTINGS))
    return role._replace(**overridden)


async def resume(
    runtime: Runtime, row: SessionRow, limits: opt.LimitOptions, supplies: Supplies
) -> Driver | None:
    """None means that the run is over and nothing is left to do."""
    if row.parent:
        raise UsageError(f"{row.id} is a child session", f"Resume its root, {row.root}.")
    if not await runtime.db.read(_has_work, row.id):
        return None
    place = await place_to_resume(runtime, row, limits, supplies)
    holder = runtime.db.holder

    def claim(tx: Tx) -> Lease | None:
        if not _has_work(tx, row.id):
            return None
        lease = sessions.acquire(tx, row.id, holder)
        sessions.set_detached(tx, row.id, supplies.detached)
        go_on(tx, lease, limits)
        return lease

    return await runtime.drive(claim, place, resumed=not row.finished)


async def place_to_resume(
    runtime: Runtime, row: SessionRow, limits: opt.LimitOptions, supplies: Supplies
) -> Place:
    """Raises `UsageError` if the session lacks something that it needs to go on."""
    if row.fleet:
        return runtime.place(None)
    place = _place(runtime, working_directory(row.settings.project), supplies)
    await _check_models(place, _with_limits(row.settings, limits))
    await _check_tools(runtime, row, place)
    return place


def _has_work(tx: Tx, id: str) -> bool:
    row = sessions.find(tx, id)
    unread = any(isinstance(m.body, Say) and m.body.needs_reply for m in mailbox.pending(tx, id))
    return not row.finished or row.resumable or unread


def go_on(tx: Tx, lease: Lease, limits: opt.LimitOptions) -> None:
    row = sessions.find(tx, lease.session)
    refuse_in_mid_undo(tx, row)
    settings = _with_limits(row.settings, limits)
    if row.resumable:
        log.open_run(tx, lease, ev.RunStarted(settings, continues=True))
    elif row.finished:
        log.open_run(tx, lease, ev.RunStarted(replace(settings, budget=os.urandom(8).hex())))
    elif settings != row.settings:
        # The time since the crash must not count.
        resumed = [ev.Resumed()] if row.status == "running" else []
        log.append(tx, lease, [*resumed, ev.SettingsChanged(settings)])
    for asked in questions.open_under(tx, row.id):
        if asked.question.limit:
            questions.answer(tx, asked, RETRY)


def _with_limits(settings: RunSettings, given: opt.LimitOptions) -> RunSettings:
    limits = opt.limits_from(given, settings.grant.limits)
    return replace(settings, grant=replace(settings.grant, limits=limits))


async def _check_models(place: Place, settings: RunSettings) -> None:
    for name in (settings.model, *settings.fallbacks):
        await budget.check_model(place, with_model(settings, name))


async def _check_tools(runtime: Runtime, row: SessionRow, place: Place) -> None:
    """A run goes on without its program's tools, unless that would lose a call to one."""
    missing = set(row.settings.extra_tools) - {tool.name for tool in place.extra_tools}
    if not missing:
        return
    for call in (await runtime.db.read(log.load, row.id)).calls.values():
        if call.call.name in missing and not call.result and not call.intent:
            raise UsageError(
                f"session {row.id} is about to call {call.call.name}, which a program supplied",
                "Resume it from that program, with the same `extra_tools`.",
            )


def working_directory(path: str | os.PathLike[str]) -> Path:
    try:
        directory = Path(path).expanduser().resolve(strict=True)
        str(directory).encode()
    except (OSError, ValueError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "its name cannot be used"
        raise UsageError(f"cannot work in {os.fspath(path)!r}: {reason}") from None
    if not directory.is_dir():
        raise UsageError(f"cannot work in {os.fspath(path)!r}: it is not a directory")
    return directory
