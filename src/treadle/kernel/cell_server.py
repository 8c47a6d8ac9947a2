"""Serves the requests of one cell, side by side, and knows when none of them can go on."""

import asyncio
import time
from contextlib import ExitStack
from pathlib import Path

from treadle.core import events as ev
from treadle.core.errors import SessionBusy, StoreError, TreadleError
from treadle.core.keys import Note
from treadle.core.next_action import open_jobs
from treadle.core.state import OpenCall
from treadle.core.text import dollars
from treadle.kernel.subcalls import SubCallReply, SubCalls
from treadle.kernel.wire import CellRequest, CellResult, Wire
from treadle.runtime import calls, jobs
from treadle.runtime.concurrency import current_work
from treadle.runtime.session import Session
from treadle.store import questions, spend
from treadle.store.database import Tx
from treadle.tools.bounds import head

PROGRESS = Note[None]("kernel.progress")
MAX_IN_FLIGHT = 256
PROGRESS_SECONDS = 2.0
WITHDRAWN = "The cell that asked has ended."


class CellServer:
    def __init__(self, session: Session, call: str, folder: Path) -> None:
        self._session, self._call = session, call
        self._subcalls = SubCalls(session, call, folder)
        # By the name of their work, under which each one's waits are listed.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._idling: ExitStack | None = None
        self._failure: TreadleError | None = None
        self._shown, self._shown_at = 0, time.monotonic()

    async def until_result(self, wire: Wire, cell: str) -> CellResult:
        try:
            while isinstance(message := await wire.receive(cell), CellRequest):
                self._begin(wire, message)
        finally:
            if self._failure:
                raise self._failure
        return message

    async def cancel(self) -> None:
        if tasks := list(self._tasks.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._session.settled()
        if self._idling:
            self._idling.close()
            self._idling = None

    async def finish_calls(self, *, died: bool) -> str:
        """Gives every inner call its result, and returns what the model must know of them."""
        await self.cancel()
        said = []
        for call in [each for each in self._session.state.calls.values() if each.inner]:
            if died and call.intent:
                await calls.perform_inner(self._session, call)
            else:
                await self._abort(call)
            assert call.result
            what = f"{call.call.name} {head(call.call.arguments, 200)}"
            said.append(f"[The cell left {what} open. Its result: {head(call.result.text, 1000)}]")
        await self._show_progress()
        return "\n".join(said)

    def _begin(self, wire: Wire, request: CellRequest) -> None:
        name = f"{self._call}-{request.number}"
        if self._idling is None:
            self._idling = ExitStack()
            self._idling.enter_context(self._session.idle(self._stuck))
        if len(self._tasks) >= MAX_IN_FLIGHT:
            refusal = SubCallReply(f"{MAX_IN_FLIGHT} calls are already in flight", True)
            _reply(wire, request, refusal)
        elif name not in self._tasks:
            self._tasks[name] = asyncio.create_task(self._serve(wire, request, name))
            self._tasks[name].add_done_callback(lambda _: self._forget(name))

    def _forget(self, name: str) -> None:
        del self._tasks[name]
        if self._stuck():
            self._session.changed.fire()

    def _stuck(self) -> str | None:
        """Returns why no request can go on without a person, if none can.

        A request that is in flight is paid for, so the run parks only once all of them wait.
        """
        reason = None
        for name in self._tasks:
            reasons = [stuck() for stuck in self._session.waits.get(name, ())]
            if not (reasons and all(reasons)):
                return None
            reason = reason or reasons[0]
        return reason

    async def _serve(self, wire: Wire, request: CellRequest, name: str) -> None:
        current_work.set(name)
        try:
            reply = await self._subcalls.answer(request, name)
            if time.monotonic() - self._shown_at >= PROGRESS_SECONDS:
                await self._show_progress()
        except (StoreError, SessionBusy) as error:
            self._failure = error
            return wire.close()
        except Exception as error:
            reply = SubCallReply(
                self._session.environment.clean_text(str(error) or repr(error)), True
            )
        return _reply(wire, request, reply)

    async def _show_progress(self) -> None:
        session, self._shown_at = self._session, time.monotonic()
        done = len(session.state.sub_answers.get(self._call, ()))
        if done > self._shown:
            self._shown = done
            usage = await session.runtime.db.read(spend.total, session.state.settings.budget)
            cost = dollars(usage.cost_usd)
            text = f"  sub-calls done: {done:,} · spent: {usage.tokens:,} tokens, {cost}"
            session.show(PROGRESS.event(None, text))

    async def _abort(self, call: OpenCall) -> None:
        session, question = self._session, call.question

        def withdraw(tx: Tx) -> None:
            for asked in questions.open_under(tx, session.id):
                if question and asked.question.id == question.id:
                    questions.answer(tx, asked, WITHDRAWN)

        if question and call.answer is None:
            await session.runtime.db.write(withdraw)
            while call.answer is None:
                await session.changed.wait()
        for job in open_jobs(session.state).values():
            if job.started.call == call.call.id:
                done = await jobs.stop(session, job.started)
                result = ev.ToolResult(call.call.id, jobs.report(job.started, done), is_error=True)
                return await session.commit(ev.JobEnded(job.started.id, done.outcome), result)
        return await calls.abort(session, call)


def _reply(wire: Wire, request: CellRequest, reply: SubCallReply) -> None:
    wire.send("reply", cell=request.cell, number=request.number, **reply._asdict())
