"""Resumes a run with its recorded settings."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.grant import RunSettings
from treadle.core.mail import Change, Say
from treadle.core.next_action import CREDENTIALS
from treadle.models.provider import parse_base_url
from treadle.runtime import missing_workspace
from treadle.runtime.driver import Driver
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.questions import RETRY, answer_all
from treadle.runtime.repair import DAMAGE
from treadle.runtime.runtime import Runtime
from treadle.runtime.variables import StoredVariables, pass_to_loop
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.lease import for_one_commit
from treadle.sessions.settings import check_models, new_budget
from treadle.sessions.validation import refuse_evaluation, working_directory
from treadle.settings import options as opt
from treadle.store import alerts, log, mailbox, sessions, units
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow


async def resume(
    runtime: Runtime, row: SessionRow, limits: opt.LimitOptions, caller: CallerResources
) -> Driver | None:
    """Drives a session's run on, with any new limits. None means that nothing is left to do."""
    if row.parent:
        raise UsageError(f"{row.id} is a child session", f"Resume its root, {row.root}.")
    if not await runtime.db.read(_with_work, row.id):
        return None

    def requeue(tx: Tx) -> bool:
        if waits := runtime.lifecycle.requeue(tx, sessions.find(tx, row.id)):
            reopen_run(tx, for_one_commit(tx, row.id), limits)
        return waits

    is_managed = sessions.MANAGED.get(row.settings) is not None
    if is_managed and await runtime.db.write(requeue):
        return None
    environment = await environment_to_resume(runtime, row, limits, caller)

    def begin(tx: Tx, lease: Lease, now: SessionRow) -> None:
        sessions.set_detached(tx, row.id, caller.detached)
        alerts.resolve(tx, row.id, "obstacle")
        reopen_run(tx, lease, limits)

    return await runtime.drive(environment, lambda tx: _with_work(tx, row.id), begin)


async def change_address(runtime: Runtime, session: str, base_url: str) -> SessionRow:
    """Sends what is left of a run to another URL, with the children that share its provider."""
    parse_base_url(base_url)

    def post(tx: Tx) -> SessionRow:
        top = sessions.find(tx, session)
        refuse_evaluation(top, "given another address")
        if top.parent:
            raise UsageError(f"{top.id} is a child session", f"Resume its root, {top.root}.")
        for row in sessions.tree(tx, top.id) if _with_work(tx, top.id) else ():
            shares = opt.provider_of(row.settings.model) == opt.provider_of(top.settings.model)
            if shares and _with_work(tx, row.id):
                mailbox.post(tx, row.id, Change(base_url=base_url))
        return top

    return await runtime.db.write(post)


async def resume_if_unheld(
    runtime: Runtime, row: SessionRow, caller: CallerResources
) -> Driver | None:
    """Resumes a run if no runner holds it. A detached run stays so, for when this process ends."""
    if row.detached:
        caller = caller._replace(detached=True)
    with suppress(SessionBusy):
        return await resume(runtime, row, {}, caller)
    return None


async def resume_detached(
    runtime: Runtime,
    row: SessionRow,
    environment: RunEnvironment,
    also: Callable[[Tx, Lease, SessionRow], None] | None = None,
) -> Driver | None:
    """Drives the session if it still `needs_resume`. `also` is given the row as that found it."""

    def begin(tx: Tx, lease: Lease, now: SessionRow) -> None:
        sessions.set_obstacle(tx, row.id, None)
        alerts.resolve(tx, row.id, "obstacle")
        if now.finished:
            reopen_run(tx, lease, {})
        elif now.obstacle and now.status == "waiting":
            # Only the obstacle marked it as due. If this runner dies, it must count as abandoned.
            log.append(tx, lease, [ev.Resumed()])
        if also:
            also(tx, lease, now)

    return await runtime.drive(environment, lambda tx: needs_resume(tx, row.id), begin)


def needs_resume(tx: Tx, id: str) -> SessionRow | None:
    """Returns the session if it is detached, with a run to carry on or a message to start one."""
    row = sessions.find(tx, id)
    if row.held:
        raise SessionBusy(f"session {id} has a runner")
    if not row.detached:
        return None
    if row.parent:
        # Only its parent starts a child's run.
        return None if row.finished or units.halted(tx, [id]) else row
    # What was sent before a stop waits for the next run, and does not undo the stop.
    return row if not row.finished or _has_unread(tx, id, mailbox.last_stop(tx, id)) else None


async def environment_to_resume(
    runtime: Runtime, row: SessionRow, limits: opt.LimitOptions, caller: CallerResources
) -> RunEnvironment:
    """Restores the run's environment. Raises `UsageError` if it lacks something that it needs."""
    if row.fleet:
        return runtime.environment(None)
    record, project = variables.stored_for(runtime.home, row), row.settings.project
    if fault := (record or StoredVariables({}, {}, workspace=project)).workspace_fault:
        raise missing_workspace.error_for(fault, row.id)
    directory = working_directory(project)
    if record:
        environment = await variables.restore(runtime, record, directory, caller, row.id)
    else:
        environment = await variables.bind_to_workspace(
            caller.environment(runtime, directory), project
        )
    # An evaluation asks no model itself, and checks those of its runs.
    if row.kind != sessions.EVAL:
        await check_models(environment, _with_limits(row.settings, limits))
    await _check_tools(runtime, row, environment)
    if not row.held:
        await asyncio.to_thread(variables.save, runtime.home, row.id, environment)
        if record and record.refused:
            await asyncio.to_thread(
                pass_to_loop, runtime.home, record, record.refused, environment.env
            )
    return environment


def _with_work(tx: Tx, id: str) -> SessionRow | None:
    row = sessions.find(tx, id)
    return row if not row.finished or row.resumable or _has_unread(tx, id) else None


def _has_unread(tx: Tx, id: str, after: int = 0) -> bool:
    bodies = (item.body for item in mailbox.pending(tx, id) if item.id > after)
    return any(isinstance(body, Say) and body.needs_reply for body in bodies)


def reopen_run(tx: Tx, lease: Lease, limits: opt.LimitOptions) -> None:
    """Opens a run if the last has ended, applies `limits`, and has each limit tried again."""
    row = sessions.find(tx, lease.session)
    settings = _with_limits(row.settings, limits)
    if row.resumable:
        log.open_run(tx, lease, ev.RunStarted(settings, continues=True))
    elif row.finished:
        # A new run gets the default anew, and only if it is unattended too.
        fresh = settings.with_limits(replace(settings.grant.limits, default_cost_usd=None))
        log.open_run(tx, lease, ev.RunStarted(replace(fresh, budget=new_budget())))
    elif settings != row.settings:
        log.append_after_gap(tx, lease, [ev.SettingsChanged(settings)])
    # The driver itself withdraws the one about credentials, if it has them.
    answer_all(tx, row.id, RETRY, lambda asked: asked.limit not in (None, CREDENTIALS, DAMAGE))


def _with_limits(settings: RunSettings, given: opt.LimitOptions) -> RunSettings:
    return settings.with_limits(opt.limits_from(given, settings.grant.limits))


async def _check_tools(runtime: Runtime, row: SessionRow, environment: RunEnvironment) -> None:
    """Refuses to go on without the program's tools, if that would lose a call to one."""
    missing = set(row.settings.extra_tools) - {tool.name for tool in environment.extra_tools}
    if not missing:
        return
    for call in (await runtime.db.read(log.load, row.id)).calls.values():
        if call.call.name in missing and not call.result and not call.intent:
            raise UsageError(
                f"session {row.id} is about to call {call.call.name}, which a program supplied",
                "Resume it from that program, with the same `extra_tools`.",
            )
