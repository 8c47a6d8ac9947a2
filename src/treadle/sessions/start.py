"""Starting a run: `draft` works it out and stores nothing, and `begin` stores it in one commit.

A team or a loop changes the draft between the two.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.grant import RunSettings
from treadle.core.mail import Say
from treadle.runtime.driver import Driver
from treadle.runtime.environment import Place
from treadle.runtime.runtime import Runtime
from treadle.sessions import variables
from treadle.sessions.caller import Supplies
from treadle.sessions.prompts import ImageSource, expand, images_from
from treadle.sessions.settings import on_fleet, settings_for
from treadle.sessions.validation import check_text, checked_id, working_directory
from treadle.settings import options as opt
from treadle.store import log, mailbox, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow
from treadle.undo.timeline import refuse_in_mid_undo
from treadle.worktrees.feature import moved_to_worktree


class Draft(NamedTuple):
    id: str
    # The session as its last run left it, unless it is new.
    before: SessionRow | None
    given: opt.Options
    settings: RunSettings
    message: ev.Message
    place: Place
    detached: bool
    # These three describe a new session. `base` is the commit that its worktree starts from.
    title: str
    kind: str = "chat"
    base: str = "HEAD"
    # What the model is to read besides the prompt.
    mail: Sequence[Say] = ()


async def start(
    runtime: Runtime,
    prompt: str | ev.Message,
    session: str | None,
    cwd: str | os.PathLike[str] | None,
    options: opt.Options,
    supplies: Supplies,
    images: Sequence[ImageSource] = (),
) -> Driver:
    run = await draft(runtime, prompt, session, cwd, options, supplies, images)
    return await begin(runtime, run)


async def draft(
    runtime: Runtime,
    prompt: str | ev.Message,
    session: str | None,
    cwd: str | os.PathLike[str] | None,
    options: opt.Options,
    supplies: Supplies,
    images: Sequence[ImageSource] = (),
) -> Draft:
    """A string is expanded as typed text is. A `Message` is taken as it is."""
    typed = prompt if isinstance(prompt, str) else prompt.text
    check_text(typed, "prompt")
    before = await runtime.db.read(sessions.called, session) if session else None
    id = before.id if before and not before.parent else checked_id(session)
    # A fleet session may have been submitted from another machine's directory.
    usual = before.settings.project if before and not before.fleet else "."
    directory = working_directory(cwd or usual)
    place = await variables.for_new_run(runtime, directory, supplies, before)
    settings = await settings_for(runtime.home, place, directory, options, before)
    if isinstance(prompt, str):
        prompt = expand(prompt, runtime.home, directory, settings.grant)
        check_text(prompt.text, "prompt once it is expanded")
    message = place.clean(replace(prompt, images=prompt.images + images_from(images, directory)))
    return Draft(id, before, options, settings, message, place, supplies.detached, title=typed)


async def begin(
    runtime: Runtime, run: Draft, also: Callable[[Tx], object] = lambda tx: None
) -> Driver:
    """`also` joins the commit that starts the run, and may refuse it."""
    id, holder = run.id, runtime.db.holder
    for_fleet = on_fleet(run.settings.options, run.given, run.before)
    settings = await (_for_workers(run) if for_fleet else _for_this_machine(runtime.home, run))
    place = run.place if for_fleet else await variables.bound(run.place, settings.project)

    def claim(tx: Tx) -> Lease:
        also(tx)
        row = sessions.get(tx, id)
        if row is None:
            sessions.create(tx, id, run.kind, run.place.clean_text(run.title))
        elif not row.finished:
            raise SessionBusy(
                f"session {id} has an unfinished run ({row.status})",
                f"Carry it on with `treadle resume {id}`, or end it with `treadle stop {id}`.",
            )
        lease = sessions.acquire(tx, id, holder)
        if row:
            refuse_in_mid_undo(tx, row)
        sessions.set_detached(tx, id, run.detached)
        if for_fleet:
            sessions.set_fleet(tx, id)
        for say in run.mail:
            mailbox.post(tx, id, say)
        log.open_run(tx, lease, ev.RunStarted(settings), run.message)
        if not for_fleet:
            variables.keep(runtime.home, id, place)
        return lease

    driver = await runtime.drive(claim, place, resumed=False)
    assert driver
    return driver


async def _for_workers(run: Draft) -> RunSettings:
    from treadle.fleet.workspace import for_the_fleet

    last = run.before.settings if run.before else None
    return await for_the_fleet(run.id, run.settings, last, run.base)


async def _for_this_machine(home: Path, run: Draft) -> RunSettings:
    """Attaches the inputs. A session stays in the worktree that it began in, or out of any."""
    id, settings = run.id, run.settings
    if settings.options.get("input"):
        from treadle.kernel.inputs import attached

        settings = await attached(settings, run.place, home)
    if run.before is None:
        wanted = settings.options.get("worktree")
        return await moved_to_worktree(home, id, settings, run.base) if wanted else settings
    last = run.before.settings
    if last.checkout and settings.cwd not in (last.checkout, last.cwd):
        raise UsageError(f"session {id} works in a worktree of {last.checkout}", "Leave out -C.")
    if run.given.get("worktree") and not last.checkout:
        raise UsageError(f"session {id} began without a worktree", "Start a new session for one.")
    return replace(settings, cwd=last.cwd, checkout=last.checkout) if last.checkout else settings
