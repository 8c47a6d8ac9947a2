"""Holds a task's combined result to `--protect`, `--until` and `--goal`."""

import asyncio
from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import astuple

from treadle.core import events as ev
from treadle.goals import checks, protected_files, protection
from treadle.goals.checks import ROUND_CHECKS, Check
from treadle.goals.feature import run_until
from treadle.goals.judge import Judgement, judge
from treadle.goals.terms import PASSED, Proof, terms_of
from treadle.runtime.session import Session
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.teams import briefs, events, members
from treadle.teams.set_aside import reset_task
from treadle.teams.task import Task
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import worktree_for


async def verify(session: Session, task: Task) -> None:
    """Verifies the result. Its checks and judge are named so that no crash runs one twice."""
    terms = terms_of(session.state.settings)
    # Checks begin only with the protected files as they were, and may have written since.
    prefix = f"{ROUND_CHECKS}{task.revision}."
    begun, here = checks.recorded(session, prefix).values(), session.runtime.job_client.home
    # The rest may need what these built on another machine.
    if len(begun) < len(terms.until) and any(check.home != here for check in begun):
        await checks.forget(session, prefix)
    if not checks.recorded(session, prefix):
        await reset_task(session)
    failure = "" if checks.recorded(session, prefix) else await _tampering(session)
    results = [] if failure else (await run_until(session, terms, prefix))[0]
    failed = [check for check in results if not check.passed]
    failure = failure or checks.report(failed) or await _tampering(session)
    await reset_task(session)
    tree = await asyncio.to_thread(_tree, worktree_for(session.runtime.home, session.id))
    if terms.goal and not failure:
        verdict = await _judge(session, task, tree, results)
        if verdict.outcome == "broken":
            return await session.commit(events.halt(f"the judge failed: {verdict.findings}"))
        failure = "" if verdict.passed else briefs.objection(verdict, "judge")
    if failure:
        text = f"The combined result did not pass. New steps could mend it.\n{failure}"
        notes = [events.Verified(False, text, tree).noted("the combined result did not pass")]
    elif conditions := terms.conditions():
        text = f"The combined result met these conditions:\n{conditions}"
        proof = PASSED.event(Proof(*astuple(terms)), "the combined result passed")
        notes = [events.Verified(True, text, tree).noted(), proof]
    else:
        text = "No check of the combined result was asked for."
        notes = [events.Verified(True, text, tree).noted()]
    return await session.commit(*notes)


async def _tampering(session: Session) -> str:
    found = await protection.current_changes(session)
    return protected_files.explain(found) if found else ""


def _tree(worktree: Worktree) -> str:
    with worktree.git() as git:
        return git.text("rev-parse", f"refs/heads/{worktree.branch}^{{tree}}")


async def _judge(session: Session, task: Task, tree: str, results: Sequence[Check]) -> Judgement:
    # A judge that could not work has given no verdict, so a resume asks another.
    id = f"judge.{task.revision}.{session.state.run.number}"
    if id not in session.state.jobs:
        diff = await briefs.changes(session, task.base, tree) if task.base else ""
        steers = [*task.requests[1:], *await session.runtime.db.read(_seat_steers, session.id)]
        brief = briefs.for_judge(task, terms_of(session.state.settings), steers, results, diff)
        await members.start_turn(session, "reviewer", id, brief)
    return await judge(session, session.cwd, "", id)


def _seat_steers(tx: Tx, task: str) -> list[str]:
    """Returns what the user has sent straight to a seat."""
    rows = members.seats_of(tx, task)
    return [f"To {seat}: {text}" for seat, row in rows.items() for text in _steers(tx, row.id)]


def _steers(tx: Tx, session: str) -> list[str]:
    """Returns a seat's user messages, less each run's brief, which Treadle wrote.

    The brief is the last message of the commit that opens the run.
    """
    steers: list[str] = []
    records = select_events(tx, session, ("run_started", "message"), ())
    for _, commit in groupby(records, lambda record: record.at):
        batch = [record.event for record in commit]
        said = [e.text for e in batch if isinstance(e, ev.Message) and e.source == "user"]
        opens = any(isinstance(e, ev.RunStarted) and not e.continues for e in batch)
        steers += said[:-1] if opens else said
    return steers
