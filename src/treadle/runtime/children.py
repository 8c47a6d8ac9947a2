"""Child sessions. To its parent, each run of a child is a job."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Image
from treadle.core.errors import SessionBusy
from treadle.core.grant import Ceiling, Limits, RunSettings
from treadle.core.keys import Survives, surviving
from treadle.core.mail import JobDone, Stop
from treadle.runtime.session import Session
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
    """Returns the most that a child can have: its parent's grant and budget. Callers narrow it."""
    return replace(parent, delegated=True, options=surviving(parent.options, Survives.CHILD))


def consulted(origin: RunSettings) -> RunSettings:
    """Returns the settings of a fork that only answers a question. The caller names its budget."""
    grant = origin.grant.narrow(Ceiling("read-only", CONSULT_TOOLS))
    grant = replace(grant, limits=Limits(CONSULT_STEPS), role_limits=None)
    return replace(inherited(origin), grant=grant, extra_tools=())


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
        ceiling = Ceiling(sessions.find(tx, session.id).settings.grant.widest)
        started = ev.RunStarted(settings.narrow(ceiling))
        log.open_run(tx, lease, started, ev.Message(task, tuple(images)))

    await session.commit(job, also=open_run)
    return job


async def follow_up(session: Session, job: ev.JobStarted, call: str, task: str) -> ev.JobStarted:
    """Gives a finished child more to do, with no more than it had or than its parent now has."""
    before = (await session.runtime.db.read(sessions.find, session_of(job))).settings
    now, had = session.state.settings, before.grant
    # The limits, the rules and `never_ask` are those of the parent's run, which may be a later one.
    own = Ceiling(had.mode, had.tools, had.role_limits or Ceiling().limits)
    grant = now.grant.narrow(had.lasting).narrow(replace(own, role_limits=had.role_limits))
    return await start(session, job.id, call, task, replace(before, grant=grant, budget=now.budget))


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
