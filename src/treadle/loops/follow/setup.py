"""Adds the loop that follows a pull request, for a session that can be followed."""

import asyncio
import re

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.jobs.sandbox.detection import Missing
from treadle.loops import findings, operations, tables
from treadle.loops.definition import FOLLOWS, Loop, decode_loop
from treadle.loops.follow import Allowance
from treadle.loops.schedule import Every
from treadle.pull_requests.publish import Published
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.runtime import Runtime
from treadle.runtime.variables import path_of_loop, save
from treadle.sandbox.availability import Sandboxes
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.settings.acp import is_agent
from treadle.store.database import Tx
from treadle.store.findings import select
from treadle.store.sessions import TEAM, SessionRow
from treadle.util.files import digest
from treadle.work.history import read_history

EVERY_SECONDS = 120


async def refuse_unless_followable(
    runtime: Runtime, row: SessionRow, environment: RunEnvironment, model: str
) -> None:
    """Refuses a session that could not be given a round, or whose commands could read the token."""
    if row.parent or row.kind == TEAM or row.fleet:
        hint = "Leave out --follow."
        raise UsageError("a child, a team's task or a run on the fleet cannot be followed", hint)
    if is_agent(model):
        hint = "It has no sandbox, so it could read GitHub's token. Leave out --follow."
        raise UsageError("a session of another agent cannot be followed", hint)
    found = await runtime.shared(Sandboxes).find()
    if isinstance(found, Missing) or not environment.config.sandbox.enabled:
        raise UsageError(
            "--follow needs the sandbox, which keeps GitHub's token from the model's commands",
            "`treadle doctor` says how to get it.",
        )


async def begin_following(
    runtime: Runtime,
    row: SessionRow,
    environment: RunEnvironment,
    published: Published,
    allowed: Allowance,
) -> Published:
    """Adds the loop, or gives the one that is there new rounds and these variables."""
    from treadle.daemon.client import ensure_daemon, offer_environment

    words = re.sub(r"[^a-z0-9._-]+", "-", row.id.lower())
    name = f"pr-{words}" if words == row.id and len(words) < 40 else f"pr-{digest(row.id, 12)}"
    labels = {FOLLOWS: published.url, **allowed.labels}
    caller = CallerResources(env=environment.env)
    if await runtime.db.read(_follows, name, row.id):
        before = await operations.definition_of(runtime, name)
        await operations.edit(runtime, replace(before, labels=labels), caller)
        record = replace(await variables.capture(environment), loop=name)
        await asyncio.to_thread(save, path_of_loop(runtime.home, name), record)
        await operations.resume(runtime, name)
        await runtime.db.write(resolve_alerts, name)
    else:
        loop = Loop(
            name=name,
            prompt=read_prompt(__file__, "prompt.md"),
            cwd=row.settings.project,
            trigger=Every(EVERY_SECONDS),
            session=row.id,
            labels=labels,
        )
        await operations.add(runtime, loop, caller)
    await ensure_daemon(runtime.home, environment.env)
    await offer_environment(runtime)
    said = [f"The loop {name} follows it, for {allowed}."]
    terms = (await runtime.db.read(read_history, row.id)).terms
    if not (terms and (terms.until or terms.goal)):
        said.append("The session has no check, so each fix waits for you in the inbox.")
    return replace(published, loop=name, notices=[*published.notices, *said])


def _follows(tx: Tx, name: str, session: str) -> bool:
    loop = decode_loop(row) if (row := tables.get_loop(tx, name)) else None
    return bool(loop and FOLLOWS in loop.labels and loop.session == session)


def resolve_alerts(tx: Tx, loop: str, prefix: str = "") -> None:
    """Resolves the loop's open alerts whose keys begin so."""
    for alert in select(tx, "WHERE loop = ? AND kind = 'alert' AND state = 'open'", loop):
        if alert.key.startswith(prefix):
            findings.settle(tx, alert.id, "resolved", "")
