"""Drives the runs of child sessions. To its parent, each is a job."""

import asyncio

from treadle.core import events as ev
from treadle.core.errors import SessionBusy
from treadle.core.mail import JobDone, Stop
from treadle.runtime.session import Session
from treadle.store import mailbox, sessions
from treadle.store.database import Tx

REPORT_BYTES = 4096
# How often a parent looks in on a child that another process drives.
ELSEWHERE_SECONDS = 1.0


def session_of(job: ev.JobStarted) -> str:
    return job.key.rpartition("#")[0]


def root_session(session: Session) -> Session:
    """Returns the root of the session's tree, or the session itself if that is not held here."""
    driver = session.runtime.drivers.get(session.row.root)
    held = driver and driver.session.state.unfinished and not driver.session.result
    return driver.session if driver and held else session


async def keep_driven(session: Session, job: ev.JobStarted) -> None:
    runtime, child = session.runtime, session_of(job)
    while True:
        try:
            driver = await runtime.adopt(child, session.environment)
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
    """Posts a stop to a whole tree at once, so that no part resumes its work before it hears."""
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
    text = session.environment.clean_text(ending.text)[: REPORT_BYTES + 1]
    done = JobDone(key, outcome, ending.status != "completed", text)
    mailbox.post(tx, session.row.parent, done, f"job:{key}")
