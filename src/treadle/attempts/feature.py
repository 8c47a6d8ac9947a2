"""The features of a run that has attempts: its turn, and what it keeps if it is cut off."""

import asyncio
import math
import textwrap
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from treadle.attempts import (
    ATTEMPT_RESULTS,
    FIRST_PASS,
    Attempt,
    Attempts,
    branches,
    judge,
    members,
    results_of,
    runs_attempts,
    without_attempts,
)
from treadle.attempts import next_action as na
from treadle.attempts.adoption import adopt
from treadle.attempts.placement import parent_worktree
from treadle.core import events as ev
from treadle.core.mail import Mail, Say
from treadle.core.next_action import CREDENTIALS, OUTAGE, PAUSED, QUESTION
from treadle.core.text import one_line
from treadle.runtime import child_runs, jobs
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.store import mailbox
from treadle.store.database import Stale, Tx
from treadle.undo.feature import recording

# With a pass in hand, a run waits this long for a provider that only the others need.
OUTAGE_SECONDS = 10 * 60
HOW_CHOSEN = {
    "only": "it is the only one that passed",
    "first": "it was the first to pass",
    "same": "all that passed left the same files",
    "judge": "the judge chose it",
    "rule": "it is the smallest change that passed",
}
_NO_BUDGET = "the limit left no room for the judge"
_CUT_OFF = "the run ended before a judge had chosen"


def _no_hurry(reason: str) -> float:
    return math.inf


def _patience_with_a_pass(reason: str) -> float:
    """Returns how many seconds to wait for stuck attempts once another has passed.

    A spent budget is not worth a person's answer, since the pass can be had for nothing.
    """
    if reason == OUTAGE:
        return OUTAGE_SECONDS
    return math.inf if reason in (QUESTION, CREDENTIALS, PAUSED) else 0


class Attempting(Feature):
    """Takes the run's turn: asks `next_action`, does that, and asks again."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # The session's list of its mail lags behind the commits that take from it.
        self._taken: set[int] = set()

    @property
    def conducts(self) -> bool:  # type: ignore[override]
        return runs_attempts(self.session.state.settings)

    async def take_turn(self) -> bool:
        if not self.conducts:
            return False
        session = self.session
        while self.conducts and not session.state.run.closing:
            results = results_of(session.state)
            if mail := self._texts():
                await self._pass_on(mail[0], results)
            elif results is None:
                await self._begin()
            elif ended := self._ended(results):
                await _record(session, results, ended)
            else:
                await self._do(results, await self._next(results))
        return True

    async def _begin(self) -> None:
        session, parent = self.session, parent_worktree(self.session)
        if await asyncio.to_thread(branches.has_leftovers, parent):
            async with recording(session, "leftovers"):
                await asyncio.to_thread(branches.commit_leftovers, parent)
        await members.start_all(session, await asyncio.to_thread(branches.tip, parent))

    async def _next(self, results: Attempts) -> na.Move:
        session, state = self.session, self.session.state
        choice = await session.runtime.db.read(judge.choice_of, judge.session_id(session, results))
        first_pass = bool(FIRST_PASS.get(state.settings))
        return na.next_action(results, state.run.number, first_pass=first_pass, choice=choice)

    async def _do(self, results: Attempts, move: na.Move) -> None:
        session = self.session
        running = results.in_state("running")
        match move:
            case na.Wait():
                patience = _patience_with_a_pass if results.in_state("passed") else _no_hurry
                if obstacle := await self._wait([*map(members.job_of, running)], patience):
                    why = "its provider was down" if obstacle == OUTAGE else "the limit was reached"
                    await self._stop(results, f"{why}, and another had passed")
            case na.StopRest():
                await self._stop(results, "another passed first")
            case na.Resume(numbers):
                await members.resume_cut_off(session, results, numbers)
            case na.AskJudge(candidates):
                await self._hear_judge(results, candidates)
            case na.Choose():
                await _choose(session, results, move)
            case na.Adopt():
                await adopt(session, results)
            case na.Fail(resumable):
                await session.commit(*_failure(results, resumable=resumable))

    async def _hear_judge(self, results: Attempts, candidates: Sequence[int]) -> None:
        session, id = self.session, judge.job_id(results)
        if id not in session.state.jobs:
            await judge.start(session, results, candidates)
        if obstacle := await self._wait([id], _patience_with_a_pass):
            await session.runtime.db.write(child_runs.post_stop, judge.session_id(session, results))
            await self._wait_for_stop([id])
            why = "the judge's provider was down" if obstacle == OUTAGE else _NO_BUDGET
            await _choose_without_waiting(session, results, why)

    async def _stop(self, results: Attempts, reason: str) -> None:
        """Stops the attempts that still run, and waits for one of them to end."""
        session, running = self.session, results.in_state("running")

        def post(tx: Tx) -> None:
            for each in running:
                child_runs.post_stop(tx, each.session)

        if any(not each.reason for each in running):
            results = results.updated(*(replace(each, reason=reason) for each in running))
            await session.commit(ATTEMPT_RESULTS.event(results), also=post)
        await self._wait_for_stop([*map(members.job_of, running)])

    async def _wait_for_stop(self, ids: Sequence[str]) -> None:
        # Whatever they are stuck on, they are about to end, so the run must not park.
        with self.session.idle(lambda: None):
            while not any(map(self._has_ended, ids)):
                await self.session.changed.wait()

    async def _wait(self, ids: Sequence[str], patience: Callable[[str], float]) -> str | None:
        """Waits for a text, or for one of these jobs to end.

        Returns the reason for which all are stuck, if that outlasts its `patience` in seconds.
        """
        session, last, since = self.session, None, 0.0

        def has_news() -> bool:
            return bool(self._texts()) or any(map(self._has_ended, ids))

        def obstacle() -> str | None:
            reasons = [session.stuck_jobs.get(id) for id in ids]
            if has_news() or not all(reasons):
                return None
            limits = (each for each in reasons if each not in (QUESTION, OUTAGE))
            return next(limits, OUTAGE if OUTAGE in reasons else QUESTION)

        def stuck() -> str | None:
            reason = obstacle()
            return reason if reason and patience(reason) else None

        with session.idle(stuck):
            while not has_news():
                now, reason = time.monotonic(), obstacle()
                last, since = reason, since if reason == last else now
                left = since + patience(reason) - now if reason else math.inf
                if left <= 0:
                    return reason
                await session.changed.wait(None if left == math.inf else left)
        return None

    def _has_ended(self, id: str) -> bool:
        job = self.session.state.jobs[id]
        return bool(job.outcome or jobs.ending_of(self.session, job.started))

    def _ended(self, results: Attempts) -> list[Attempt]:
        running = results.in_state("running")
        return [each for each in running if self._has_ended(members.job_of(each))]

    def _texts(self) -> list[Mail]:
        """Returns the texts that are due. One that waits for the work is for after the choice."""
        unread = (item for item in self.session.mail if item.id not in self._taken)
        return [item for item in unread if isinstance(item.body, Say) and not item.body.after]

    async def _pass_on(self, item: Mail, results: Attempts | None) -> None:
        """Takes a text, and posts it to every attempt in the same commit."""
        say = item.body
        assert isinstance(say, Say)

        def post(tx: Tx) -> None:
            mailbox.take(tx, [item])
            for each in results.attempts if results else ():
                mailbox.post(tx, each.session, replace(say, notes=()), f"passed-on:{item.id}")

        # Its sender may have taken it back.
        with suppress(Stale):
            await self.session.commit(*say.events(), also=post)
        self._taken.add(item.id)


class Salvage(Feature):
    """Accounts for the attempts of a run that ends early, and adopts one if any has passed."""

    async def at_ending(self, status: ev.Ending) -> None:
        session, state = self.session, self.session.state
        if not (runs_attempts(state.settings) and (closing := state.run.closing)):
            return
        if results := results_of(state):
            cut_off_in = state.run.number if closing.resumable else 0
            results = await _record(session, results, results.in_state("running"), cut_off_in)
        if closing.resumable:
            return
        if results and results.winner is None and results.in_state("passed"):
            results = await _choose_without_waiting(session, results, _CUT_OFF)
        if results and results.winner is not None:
            await adopt(session, results)
        else:
            await session.commit(ev.SettingsChanged(without_attempts(state.settings)))


async def _record(
    session: Session, results: Attempts, attempts: Sequence[Attempt], cut_off_in: int = 0
) -> Attempts:
    """Commits how these attempts have ended. With `cut_off_in`, stopped ones may go on later."""
    if not attempts:
        return results
    ended = await asyncio.gather(*map(partial(members.outcome, session, results), attempts))
    ended = [replace(e, cut_off_in=cut_off_in) if e.state == "stopped" else e for e in ended]
    results = results.updated(*ended)
    closed = (ev.JobEnded(members.job_of(each), each.state) for each in ended)
    said = "\n".join(map(members.described, ended))
    await session.commit(*closed, ATTEMPT_RESULTS.event(results, said))
    return results


async def _choose_without_waiting(session: Session, results: Attempts, why: str) -> Attempts:
    """Chooses by what the judge has said so far. `why` explains it if that is nothing."""
    choice = await session.runtime.db.read(judge.choice_of, judge.session_id(session, results))
    choice = choice if choice and choice.number else na.Choice(None, why)
    first_pass = bool(FIRST_PASS.get(session.state.settings))
    move = na.choose(results.in_state("passed"), first_pass=first_pass, choice=choice)
    assert isinstance(move, na.Choose)
    return await _choose(session, results, move)


async def _choose(session: Session, results: Attempts, move: na.Choose) -> Attempts:
    results = replace(results, winner=move.number, chosen_by=move.by, why=move.why)
    said = f"attempt {move.number} wins: {HOW_CHOSEN[move.by]}"
    if move.why:
        said += f"{', and' if move.by == 'rule' else '.'} {one_line(move.why, 600)}"
    id = judge.job_id(results)
    closed = [ev.JobEnded(id, "completed")] if id in session.state.open_jobs else []
    await session.commit(*closed, ATTEMPT_RESULTS.event(results, said))
    return results


def _failure(results: Attempts, *, resumable: bool) -> list[ev.Event]:
    lines = [f"none of the {len(results.attempts)} attempts passed."]
    for each in results.attempts:
        details = each.reason.partition("\n")[2].strip()
        lines += [members.described(each), *([textwrap.indent(details, "  ")] if details else [])]
    closing = ev.Closing("failed", "\n".join(lines), resumable=resumable)
    if resumable:
        return [closing]
    # The next run's model, or its attempts, learn from this what not to try again.
    told = "\n".join(["Others tried this, and none of their changes is in the files.", *lines[1:]])
    return [ev.Message(told, source="runtime", needs_reply=False), closing]
