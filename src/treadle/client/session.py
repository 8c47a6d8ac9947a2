"""A session and one run of it, as the library and every front end hold them.

An operation's feature is imported when it is first used, so that a plain run pays for none.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.events import Question, Record, RunStarted
from treadle.core.mail import Say
from treadle.runtime.driver import Driver
from treadle.runtime.result import Result, result_of
from treadle.runtime.runtime import Runtime
from treadle.sessions import steer
from treadle.sessions.caller import CallerResources
from treadle.sessions.queries import JobInfo, SessionInfo, describe_session
from treadle.sessions.resume import resume
from treadle.sessions.steer import Receipt
from treadle.sessions.validation import Seq, check_argument, checks_arguments
from treadle.settings.options import LimitOptions
from treadle.store import sessions

if TYPE_CHECKING:
    from treadle.client.attempts import AttemptList
    from treadle.client.changes import Undone
    from treadle.client.diff import Diff
    from treadle.pull_requests.publish import Published
    from treadle.teams.operations import TeamInfo
    from treadle.teams.steps import StepDetails
    from treadle.teams.tables import Post
    from treadle.work.merging.merge import Merged
    from treadle.work.state import Work


class Compaction(Value, frozen=True, omit_defaults=True):
    """What came of asking for a summary. Only one that was made has the sizes."""

    status: Literal["compacted", "requested", "unchanged"]
    tokens_before: int | None = None
    tokens_after: int | None = None

    def __str__(self) -> str:
        if self.status == "requested":
            return "the session is running, and compacts before its next request"
        if self.status == "unchanged":
            return "not compacted: it would be no shorter"
        return f"compacted: about {self.tokens_before:,} tokens to {self.tokens_after:,}"


class Session:
    """Any session of the home, whichever process runs it, or none."""

    def __init__(self, runtime: Runtime, id: str) -> None:
        check_argument("id", id, str)
        self._runtime = runtime
        self.id = id

    async def info(self) -> SessionInfo:
        """Describes the session, as `treadle sessions --json` does."""
        return describe_session(await self._runtime.db.read(sessions.find, self.id))

    async def result(self) -> Result:
        """Says how the latest run stands now: its answer, its usage and its open questions."""
        return await self._runtime.db.read(lambda tx: result_of(tx, sessions.find(tx, self.id).id))

    async def jobs(self) -> list[JobInfo]:
        """Lists the background commands and the children, also those that have ended."""
        from treadle.client.jobs import list_jobs

        return await list_jobs(self._runtime, self.id)

    @checks_arguments
    async def send(self, text: str, *, after: bool = False, key: str | None = None) -> Receipt:
        """Stores a message for the next safe point or, with `after`, for when the work is done.

        Messages with one key land once.
        """
        return await steer.send(self._runtime, self.id, Say(text, after=after), key)

    @checks_arguments
    async def withdraw(self, key: str) -> bool:
        """Takes a message back. False means that it has been read."""
        return await self._runtime.db.write(steer.withdraw, self.id, key)

    @checks_arguments
    async def answer(
        self, answer: str, *, question: str | None = None, reason: str = ""
    ) -> Question:
        """Settles a question of the session or of a child. With several open, name one.

        A `reason` goes with denying an approval, and is never read as an answer.
        """
        return (await steer.answer(self._runtime, self.id, answer, question, reason)).question

    @checks_arguments
    async def stop(self, *, run: Annotated[int, Meta(ge=1)] | None = None) -> Result | None:
        """Ends the current run with its children and jobs, and returns when they have ended.

        With `run`, it ends no other. None means that a later run has begun since.
        """
        return await steer.stop(self._runtime, self.id, run=run)

    @checks_arguments
    async def consult(self, question: str, *, earlier: Sequence[tuple[str, str]] = ()) -> Result:
        """Has a read-only copy of the session answer. The session itself is not changed.

        For a follow-up, `earlier` has the side questions so far, each with its answer.
        """
        from treadle.sessions.consult import consult

        return await consult(self._runtime, self.id, question, earlier)

    @checks_arguments
    async def compact(self, focus: str = "") -> Compaction:
        """Replaces the older turns with a summary, which keeps what `focus` names."""
        from treadle.sessions.compact import compact

        if isinstance(done := await compact(self._runtime, self.id, focus), str):
            return Compaction(done)
        return Compaction("compacted", done.tokens_before, done.tokens_after)

    @checks_arguments
    async def fork(self, *, at: int | None = None, id: str | None = None) -> "Session":
        """Starts a new session from a copy of the conversation, up to the event `at`."""
        from treadle.sessions.fork import fork

        return Session(self._runtime, (await fork(self._runtime, self.id, at, id)).id)

    @checks_arguments
    async def diff(self, *, last: bool = False) -> "Diff":
        """Gives what the runs that stand have changed in the files, or only the `last` of them.

        For a session with a branch, the whole diff is what a merge would bring.
        """
        from treadle.client.diff import find_diff

        found = await find_diff(self._runtime, self.id, last=last)
        return await asyncio.to_thread(found.whole)

    @checks_arguments
    async def undo(
        self,
        *,
        runs: Annotated[int, Meta(ge=1)] | None = None,
        to: Seq | None = None,
        redo: bool = False,
        keep_edits: bool = False,
        yes: bool = False,
        run: int | None = None,
    ) -> "Undone":
        """Takes back the last run, several `runs`, all after the event `to`, or the last undo.

        Having changed nothing, it raises `Doubtful` if some changes may not be the run's, and
        `Conflict` if it would overwrite a later edit. `keep_edits` leaves both kinds alone, and
        `yes` takes the doubtful ones back too. With `run`, it raises `Settled` unless the last
        run that stands has that number, so a repeat takes back nothing more.
        """
        from treadle.client.changes import describe_undo
        from treadle.undo.intervals import UndoRequest
        from treadle.undo.operations import undo
        from treadle.work.merged import latest_merge

        if sum((runs is not None, to is not None, redo)) > 1:
            raise UsageError("an undo takes only one of runs, to and redo")
        request = UndoRequest(1 if runs is None else runs, redo, keep_edits, to, yes)
        merge = await latest_merge(self._runtime, self.id)
        request, done = await undo(self._runtime, self.id, request, run)
        undone = describe_undo(done, redo=request.redo)
        stands = merge and not request.redo and done.runs[0].start < merge.seq
        return replace(undone, merged_into=merge.into) if merge and stands else undone

    async def work(self) -> "Work":
        """Says whether the work is unchecked, failed, verified, merged or discarded."""
        from treadle.work.state import describe_work

        return await describe_work(self._runtime, self.id)

    @checks_arguments
    async def merge(
        self,
        *,
        squash: bool = False,
        message: str | None = None,
        force: bool = False,
        expect: str | None = None,
    ) -> "Merged":
        """Brings the branch's work into the checkout, once its checks pass on the merged tree.

        `Conflict` and `Unproven` have changed nothing. `force` runs no check. `expect` is the
        `version` of the work that you looked at.
        """
        from treadle.work.merging.merge import merge
        from treadle.work.merging.request import MergeRequest

        return await merge(self._runtime, self.id, MergeRequest(squash, message, force, expect))

    async def hand_back(self) -> "Run":
        """Starts a run that is to mend the conflict or failure for which a merge was refused."""
        from treadle.work.merging.hand_back import hand_back

        return run_of(await hand_back(self._runtime, self.id, CallerResources()))

    @checks_arguments
    async def pull_request(
        self,
        *,
        draft: bool = False,
        follow: bool = False,
        force: bool = False,
        base: str | None = None,
        expect: str | None = None,
        max_rounds: int | None = None,
        max_cost: float | None = None,
    ) -> "Published":
        """Pushes the work and opens its pull request, or updates the one that it has.

        With `follow`, the daemon gives the session that pull request's failed checks and comments.
        """
        from treadle.client.pull_request import pull_request
        from treadle.pull_requests.publish import Request

        request = Request(draft=draft, force=force, base=base, expect=expect)
        return await pull_request(
            self._runtime, self.id, request, follow=follow, max_rounds=max_rounds, max_cost=max_cost
        )

    @checks_arguments
    async def discard(self, *, expect: str | None = None) -> "Work":
        """Marks the branch's work as not wanted. `expect` is the `version` that you looked at."""
        from treadle.work.discard import discard

        return await discard(self._runtime, self.id, expect)

    async def attempts(self) -> "AttemptList":
        """Compares the attempts of the latest run that had any. Each is a session too."""
        from treadle.client.attempts import describe_attempts

        return await describe_attempts(self._runtime, self.id)

    @checks_arguments
    async def choose_attempt(
        self, number: int, *, yes: bool = False, expect: str | None = None
    ) -> "AttemptList":
        """Makes that attempt the session's branch and conversation. `undo` takes that back.

        It needs `yes` if the branch has been edited since. `expect` is the work's `version`.
        """
        from treadle.client.attempts import choose_attempt

        return await choose_attempt(self._runtime, self.id, number, yes=yes, expect=expect)

    async def team(self) -> "TeamInfo":
        """Describes a team's task, with the state and the cost of each step."""
        from treadle.teams.operations import describe_task

        return await describe_task(self._runtime, self.id)

    async def pause(self) -> None:
        """Parks a team's task with all its seats. Resuming it goes on from there."""
        from treadle.teams.operations import pause

        await pause(self._runtime, self.id)

    @checks_arguments
    async def step(self, id: str) -> "StepDetails":
        """Describes one step of a team's task, with the verdicts of each attempt."""
        from treadle.teams.steps import describe_step

        return await describe_step(self._runtime, self.id, id)

    @checks_arguments
    async def retry_step(self, id: str, feedback: str = "", *, expect: str | None = None) -> None:
        """Has a stuck, failed or skipped step tried again. It waits for the task, as `send` does.

        With `expect`, it raises `Settled` unless that is still the step's `version`.
        """
        from treadle.teams.steps import decide

        await decide(self._runtime, self.id, id, "retry", feedback, expect)

    @checks_arguments
    async def skip_step(self, id: str, feedback: str = "", *, expect: str | None = None) -> None:
        """As `retry_step`, but leaves out a step that is stuck, has failed or has not begun."""
        from treadle.teams.steps import decide

        await decide(self._runtime, self.id, id, "skip", feedback, expect)

    @checks_arguments
    async def post(self, text: str, *, to: str | None = None, key: str | None = None) -> "Post":
        """Posts to a team's room, for everyone or for one seat. Posts with one key land once."""
        from treadle.teams.room import post_as_user

        return await post_as_user(self._runtime, self.id, text, to, key)


class Run:
    """One run. Iterate over it for its events and those of its children."""

    def __init__(
        self,
        runtime: Runtime,
        run: Driver | Result,
        number: int,
        after: int,
        output_type: Any = None,
    ) -> None:
        self._output_type = output_type
        self._runtime = runtime
        self._run = run
        self._number = number
        self._after = after
        self.session = Session(runtime, run.session if isinstance(run, Result) else run.session.id)

    async def send(self, text: str, *, after: bool = False, key: str | None = None) -> Receipt:
        """As `Session.send`. A message that comes too late for this run waits for the next."""
        return await self.session.send(text, after=after, key=key)

    async def withdraw(self, key: str) -> bool:
        """As `Session.withdraw`."""
        return await self.session.withdraw(key)

    async def answer(self, answer: str, *, question: str | None = None) -> None:
        """As `Session.answer`."""
        await self.session.answer(answer, question=question)

    async def stop(self) -> None:
        """Ends this run if it has not ended, and never a later one."""
        stopped = await steer.stop(self._runtime, self.session.id, run=self._number)
        # A run that had parked has no driver left to say that it was stopped.
        if stopped and (await self.wait()).status != "completed":
            self._run = stopped

    async def wait(self) -> Result:
        """Waits for the run to end or park. A failure is a result too."""
        if isinstance(run := self._run, Result):
            return self._typed(run)
        await run.left()
        return self._typed(run.result())

    def _typed(self, result: Result) -> Result:
        if self._output_type is None or result.status != "completed":
            return result
        from treadle.goals.structured import decoded

        try:
            return replace(result, value=decoded(result.text, self._output_type))
        except ValueError as error:
            # The run completed without this type.
            text = f"the answer does not fit the output_type: {error}"
            return replace(result, status="failed", text=text, value=None)

    def __aiter__(self) -> AsyncIterator[Record]:
        return self._records(rest=0)

    async def _records(self, rest: float) -> AsyncIterator[Record]:
        id, first = self.session.id, self._after + 1
        over = asyncio.ensure_future(self.wait())
        try:
            async with aclosing(self._runtime.follow(id, self._after, over, rest)) as records:
                async for record in records:
                    later = record.session == id and (record.seq or 0) > first
                    if later and isinstance(record.event, RunStarted):
                        return
                    yield record
        finally:
            over.cancel()


def in_frames(run: Run, seconds: float) -> AsyncIterator[Record]:
    """Gives a run's records to a reader who draws them, and wakes it at most this often."""
    return run._records(rest=seconds)


def run_of(driver: Driver, after: int | None = None) -> Run:
    session = driver.session
    after = session.row.run_seq - 1 if after is None else after
    return Run(Runtime.of(session), driver, session.row.run, after, session.environment.output_type)


async def resume_run(
    runtime: Runtime, session: str, limits: LimitOptions, caller: CallerResources
) -> Run:
    """Carries the session's run on. One that is over gives its result again."""
    row = await runtime.db.read(sessions.find, session)
    if driver := await resume(runtime, row, limits, caller):
        return run_of(driver, after=row.seq)
    result = await runtime.db.read(result_of, row.id)
    return Run(runtime, result, row.run, row.seq, caller.output_type)


async def send_or_raise(runtime: Runtime, session: str, say: Say, key: str | None) -> str:
    """Stores a message and returns its key. One that is refused raises `UsageError`."""
    row = await runtime.db.read(sessions.find, session)
    if not (receipt := await steer.send(runtime, row.id, say, key)):
        raise UsageError(f"not sent: {receipt.reason}")
    return receipt.key


async def interrupt(runtime: Runtime, row: sessions.SessionRow | None) -> None:
    """Ends the run that the user is watching, if it is unfinished. A root's jobs go on."""
    if row and not row.finished:
        await steer.stop(runtime, row.id, run=row.run, spare_jobs=not row.parent)
