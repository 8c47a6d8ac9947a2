"""Child sessions. To its parent, each run of a child is a job."""

import asyncio
from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Image
from treadle.core.errors import SessionBusy
from treadle.core.grant import Grant, Limits, Mode, RunSettings
from treadle.core.mail import JobDone, Stop
from treadle.runtime.session import Session
from treadle.settings.roles import SCOPE, common
from treadle.store import log, mailbox, sessions
from treadle.store.database import Tx

REPORT_BYTES = 4096
CONSULT_STEPS = 20
CONSULT_TOOLS = ("read", "grep", "find", "ls")
# How often a parent looks in on a child that another process drives.
ELSEWHERE_SECONDS = 1.0


def session_of(job: ev.JobStarted) -> str:
    return job.key.rpartition("#")[0]


def root_session(session: Session) -> Session:
    """A child that is driven without its root has only its own log."""
    driver = session.runtime.drivers.get(session.row.root)
    held = driver and driver.session.state.unfinished and not driver.session.result
    return driver.session if driver and held else session


def inherited(parent: RunSettings) -> RunSettings:
    """The most that a child can have: its parent's grant and budget. Callers only narrow it."""
    names = ("offline", "withheld", "never_ask", SCOPE)
    binding = {name: value for name in names if (value := parent.options.get(name))}
    return replace(parent, delegated=True, options=binding)


def consulted(origin: RunSettings) -> RunSettings:
    """For a fork that only answers a question. The caller says whose budget it spends from."""
    tools = common(origin.grant.tools, CONSULT_TOOLS)
    grant = Grant("read-only", tools, Limits(steps=CONSULT_STEPS), origin.grant.rules)
    return replace(origin, grant=grant, delegated=True, extra_tools=(), options={})


async def start(
    session: Session,
    id: str,
    call: str,
    task: str,
    settings: RunSettings,
    kind: str = "agent",
    *,
    service: bool = False,
    images: Sequence[Image] = (),
    title: str = "",
) -> ev.JobStarted:
    """Starts a run of the child `id`, which is made if it is new and must not be running.

    The run and the job are one commit, so no crash can start it twice.
    """
    child = f"{session.id}{sessions.CHILD_MARK}{id}"
    row = await session.runtime.db.read(sessions.get, child)
    task = session.place.clean_text(task)
    title = session.place.clean_text(title) or task
    key = f"{child}#{row.run + 1 if row else 1}"
    job = ev.JobStarted(id, "agent", title[:1000], key, call, service=service)

    def open_run(tx: Tx) -> None:
        if row is None:
            sessions.create(tx, child, kind, title)
        lease = sessions.acquire(tx, child, None)
        # The parent's mode may have been tightened since these settings were made.
        grant = settings.grant.within(sessions.find(tx, session.id).settings.grant.widest)
        started = ev.RunStarted(replace(settings, grant=grant))
        log.open_run(tx, lease, started, ev.Message(task, tuple(images)))

    await session.commit(job, also=open_run)
    return job


async def follow_up(session: Session, job: ev.JobStarted, call: str, task: str) -> ev.JobStarted:
    """Gives a finished child more to do, with no more than it had or than its parent now has."""
    before = (await session.runtime.db.read(sessions.find, session_of(job))).settings
    now = session.state.settings
    mode = min(before.grant.mode, now.grant.mode, key=get_args(Mode).index)
    tools = before.grant.tools if now.grant.tools is None else now.grant.tools
    if tools is not None and before.grant.tools is not None:
        tools = tuple(name for name in tools if name in before.grant.tools)
    grant = replace(now.grant, mode=mode, tools=tools)
    # Whether anyone answers depends on the parent's run, which may not be the one that made it.
    options = {name: value for name, value in before.options.items() if name != "never_ask"}
    options |= {"never_ask": True} if now.options.get("never_ask") else {}
    settings = replace(before, grant=grant, budget=now.budget, options=options)
    return await start(session, job.id, call, task, settings)


async def keep_driven(session: Session, job: ev.JobStarted) -> None:
    runtime, child = session.runtime, session_of(job)
    while True:
        try:
            driver = await runtime.adopt(child, session.place)
        except SessionBusy:
            await asyncio.sleep(ELSEWHERE_SECONDS)
            continue
        if driver is None:
            return
        driver.report_to(session, job.id)
        try:
            await driver.left()
        finally:
            driver.report_to(None, job.id)
        if driver.error:
            raise driver.error


def post_stop(tx: Tx, top: str) -> None:
    """Tells a whole tree at once, so that no part of it resumes its work before it hears."""
    for row in sessions.tree(tx, top):
        if not row.finished:
            mailbox.post(tx, row.id, Stop(row.run), f"stop:{row.run}")


def post_ending(tx: Tx, session: Session, ending: ev.RunEnded) -> None:
    if session.row.parent is None:
        return
    run = session.state.run
    key, outcome = f"{session.id}#{run.number}", str(ending.status)
    if ending.status == "completed" and run.steps > run.settings.grant.limits.steps:
        outcome = "wrapped up at its step limit"
    # One character more than a report holds shows that there is more.
    text = session.place.clean_text(ending.text)[: REPORT_BYTES + 1]
    done = JobDone(key, outcome, ending.status != "completed", text)
    mailbox.post(tx, session.row.parent, done, f"job:{key}")
