"""Starting a run: `draft` works it out and stores nothing, and `begin` stores it in one commit.

A team or a loop changes the draft between the two.
"""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import SessionBusy
from treadle.core.grant import Ceiling
from treadle.runtime.driver import Driver
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.prompts import ImageSource, denied_by, expand, images_from
from treadle.sessions.settings import on_fleet, settings_for
from treadle.sessions.validation import PIPED, check_text, checked_id, working_directory
from treadle.settings import options as opt
from treadle.store import log, mailbox, sessions
from treadle.store.database import Tx
from treadle.store.sessions import Lease, SessionRow


async def start(
    runtime: Runtime,
    prompt: str | ev.Message,
    session: str | None,
    cwd: str | os.PathLike[str] | None,
    options: opt.Options,
    caller: CallerResources,
    images: Sequence[ImageSource] = (),
) -> Driver:
    run = await draft(runtime, prompt, session, cwd, options, caller, images)
    return await begin(runtime, run)


async def draft(
    runtime: Runtime,
    prompt: str | ev.Message,
    session: str | None,
    cwd: str | os.PathLike[str] | None,
    options: opt.Options,
    caller: CallerResources,
    images: Sequence[ImageSource] = (),
) -> Draft:
    """Works out a run. A string is expanded as typed text is, and a `Message` is taken as it is."""
    typed = prompt if isinstance(prompt, str) else prompt.text
    check_text(typed, "prompt")
    before = await runtime.db.read(sessions.by_id_or_name, session) if session else None
    id = before.id if before and not before.parent else checked_id(session)
    # A fleet session may have been submitted from another machine's directory.
    usual = before.settings.project if before and not before.fleet else "."
    directory = working_directory(cwd or usual)
    environment = await variables.for_new_run(runtime, directory, caller, before)
    settings = await settings_for(runtime, environment, directory, options, before)
    if isinstance(prompt, str):
        typed, mark, piped = prompt.partition(PIPED)
        encoding, mask = opt.ENCODING.get(settings), environment.clean_text
        prompt = expand(typed, runtime.home, directory, settings.grant, encoding, mask)
        if mark:
            prompt = ev.Message(prompt.text + mark + piped, prompt.images)
        check_text(prompt.text, "prompt once it is expanded")
        if denied := denied_by(typed, runtime.home, directory):
            settings = settings.narrow(Ceiling(run_deny=denied))
    message = environment.clean(
        replace(prompt, images=prompt.images + images_from(images, directory))
    )
    fleet = on_fleet(settings, options, before)
    return Draft(id, before, options, settings, message, environment, caller.detached, fleet, typed)


async def begin(
    runtime: Runtime, run: Draft, also: Callable[[Tx], object] = lambda tx: None
) -> Driver:
    """Stores the run and drives it. `also` joins that commit, and may refuse it."""
    id, environment = run.id, run.environment
    settings = await runtime.lifecycle.prepare_run(run)
    if not run.on_fleet:
        environment = await variables.bind_to_workspace(environment, settings.project)

    def find_or_create(tx: Tx) -> SessionRow:
        also(tx)
        row = sessions.get(tx, id)
        if row is None:
            sessions.create(tx, id, run.kind, run.environment.clean_text(run.title))
        elif not row.finished:
            raise SessionBusy(
                f"session {id} has an unfinished run ({row.status})",
                f"Carry it on with `treadle resume {id}`, or end it with `treadle stop {id}`.",
            )
        return row or sessions.find(tx, id)

    def open_run(tx: Tx, lease: Lease, row: SessionRow) -> None:
        sessions.set_detached(tx, id, run.detached)
        if run.on_fleet:
            sessions.set_fleet(tx, id)
        for say in run.mail:
            mailbox.post(tx, id, say)
        log.open_run(tx, lease, ev.RunStarted(settings), run.message)
        if not run.on_fleet:
            variables.save(runtime.home, id, environment)

    driver = await runtime.drive(environment, find_or_create, open_run)
    assert driver
    return driver
