"""Ends a run: `finish` when the model has finished, and `close` when it is ended early."""

import asyncio
from collections.abc import Awaitable

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, StoreError
from treadle.core.live import Notice
from treadle.core.mail import Change, Compact, JobDone, Say
from treadle.core.next_action import open_jobs
from treadle.runtime import calls, child_runs, jobs, weak_replies
from treadle.runtime.session import Session
from treadle.store import mailbox, sessions
from treadle.store.database import Stale, Tx


async def finish(session: Session) -> None:
    run = session.state.run
    if await weak_replies.send_back(session):
        return
    for feature in session.feature_set.features:
        if events := await feature.before_ending():
            await session.commit(*events)
        if run.needs_reply or run.closing:
            return
    if not any(isinstance(item.body, Say) for item in session.mail):
        await jobs.stop_all(session, services_only=True)
        answer = run.answer
        for feature in session.feature_set.features:
            answer = feature.final_answer(answer)
        await _end(session, ev.RunEnded("completed", answer))


async def close(session: Session) -> None:
    state, closing = session.state, session.state.run.closing
    assert closing
    await _regardless(session, session.feature_set.open())
    if not session.feature_set.ready:
        session.feature_set.rebuild()
    unsettled = [call for call in state.calls.values() if call.result is None]
    await asyncio.gather(*(_abort(session, call.call.id) for call in unsettled))
    await jobs.stop_all(session, services_only=closing.spare_jobs)
    await _end(session, ev.RunEnded(closing.status, closing.text, closing.resumable))


async def _regardless(session: Session, work: Awaitable[None]) -> None:
    """Awaits the work and only shows its failure, so that no feature keeps a run from ending."""
    try:
        await work
    except (StoreError, SessionBusy, Stale):
        raise
    except Exception as error:
        session.show(Notice(session.environment.clean_text(f"while the run was ending: {error}")))


async def _abort(session: Session, id: str) -> None:
    """Gives an open call its result. One that waits on its own child has a job, and no intent."""
    state = session.state
    own = [job.started for job in open_jobs(state).values() if job.started.call == id]
    if not own or state.calls[id].intent:
        return await calls.abort(session, state.calls[id])
    done = await jobs.stop(session, own[0])
    result = ev.ToolResult(id, jobs.report(own[0], done), is_error=done.failed)
    return await session.commit(ev.JobEnded(own[0].id, done.outcome), result)


async def _end(session: Session, ending: ev.RunEnded) -> None:
    completes = ending.status == "completed"
    for feature in session.feature_set.features:
        work = feature.at_ending(ending.status)
        await (work if completes else _regardless(session, work))
    if completes and not all(isinstance(item.body, JobDone | Compact) for item in session.mail):
        raise Stale
    # Left unread, a change would override the flags of the next run.
    if any(isinstance(item.body, Change) for item in session.mail):
        raise Stale
    untold = open_jobs(session.state)
    spent = [m for m in session.mail if isinstance(m.body, JobDone) and m.body.key not in untold]

    def tidy_and_tell(tx: Tx) -> None:
        mailbox.take(tx, spent)
        child_runs.post_ending(tx, session, ending)
        session.runtime.lifecycle.on_ending(tx, sessions.find(tx, session.id))

    await session.leave(ending, also=tidy_and_tell)
