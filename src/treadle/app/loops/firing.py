"""Sees one firing from its record to its run. Any runner can go on from where another died."""

import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.app import starting, teams
from treadle.app.arguments import working_directory
from treadle.app.steering import HOLDER_SECONDS
from treadle.app.supplies import Supplies
from treadle.core.errors import SessionBusy, Settled, TreadleError
from treadle.core.events import Message
from treadle.core.grant import RunSettings
from treadle.loops import briefing, commands
from treadle.loops.definition import OPTION, Duty, Loop, loop_in, session_for
from treadle.runtime.disk import check_room
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.settings import options as opt
from treadle.store import firings, loops, sessions
from treadle.store.database import Tx
from treadle.store.firings import Firing, Outcome


async def see_to_run(runtime: Runtime, firing: Firing, supplies: Supplies) -> Driver | None:
    """For a firing that this runner has taken. With None, its record says why there is no run."""
    try:
        return await _advance(runtime, firing, supplies)
    except Exception as error:
        check_room(runtime.home)
        reason = str(error) if isinstance(error, TreadleError) else f"Treadle failed: {error!r}"
        await _end(runtime, firing, "failed", runtime.place(None).clean_text(reason))
        return None


async def _end(runtime: Runtime, firing: Firing, outcome: Outcome, text: str) -> None:
    await runtime.db.write(firings.end, firing.id, outcome, text, time.time())


async def _advance(runtime: Runtime, firing: Firing, supplies: Supplies) -> Driver | None:
    loop = loop_in(await runtime.db.read(loops.find, firing.loop))
    await _give_way(runtime, loop)
    checked = commands.Ran("yes", "")
    if loop.when:
        cwd = working_directory(loop.cwd)
        payload = {"loop": loop.name, "firing": firing.id, "cause": firing.cause}
        order = commands.Order(loop.when, cwd, payload | {"data": firing.data})
        place = runtime.place(cwd, supplies.env)
        checked = await commands.run_once(runtime.keepers, place, firing.id, firing.home, order)
    if checked.outcome != "yes":
        outcome: Outcome = "quiet" if checked.outcome == "no" else "failed"
        await _end(runtime, firing, outcome, f"the pre-check ended: {checked}")
        return None
    while True:
        try:
            return await _start(runtime, loop, firing, checked.output, supplies)
        except SessionBusy:
            await _give_way(runtime, loop)


async def _give_way(runtime: Runtime, loop: Loop) -> None:
    """Waits until nobody is using the loop's conversation."""
    if loop.session is None:
        return
    while await runtime.db.read(_in_use, loop.session):
        await runtime.store_changed.wait(20 * HOLDER_SECONDS)


def _in_use(tx: Tx, session: str) -> bool:
    row = sessions.find(tx, session)
    return row.held or not row.finished


async def _start(
    runtime: Runtime, loop: Loop, firing: Firing, checked: str, supplies: Supplies
) -> Driver:
    id = loop.session or session_for(loop.name, firing.id)
    text = await runtime.db.read(briefing.for_run, loop, firing, checked)

    def record(tx: Tx) -> None:
        now = firings.get(tx, firing.id)
        if now is None or now.outcome != "checking":
            raise Settled(f"the firing of {loop.name} was called off")
        if loop.session and _in_use(tx, id):
            raise SessionBusy(f"session {id} is in use")
        firings.update(tx, firing.id, outcome="running", session=id, data="")

    options = opt.given(loop.options, f"the loop {loop.name}")
    cwd = None if loop.session else Path(loop.cwd)
    run = await starting.draft(runtime, Message(text), id, cwd, options, supplies)
    title, settings = f"{loop.name}: {loop.prompt}", _settings(run.settings, loop, firing)
    run = run._replace(kind=firings.KIND, title=title, settings=settings, base=loop.start)
    if loop.team:
        run = await teams.as_task(runtime, run)
    return await starting.begin(runtime, run, also=record)


def _settings(usual: RunSettings, loop: Loop, firing: Firing) -> RunSettings:
    duty = Duty(loop.name, firing.id, loop.condition, loop.verify, loop.afterwards)
    own = {OPTION: msgspec.to_builtins(duty), "offline": loop.offline, "withheld": [*loop.withheld]}
    options = usual.options | {name: value for name, value in own.items() if value}
    rules = replace(usual.grant.rules, deny=(*usual.grant.rules.deny, *loop.deny))
    grant = replace(usual.grant, rules=rules)
    return replace(usual, options=options, grant=grant, budget=firing.budget)
