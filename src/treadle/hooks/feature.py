"""Runs the config's commands and webhooks at named points of a run."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import msgspec
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.grant import Action, Verdict
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.text import one_line
from treadle.hooks import delivery
from treadle.hooks.delivery import HookReply
from treadle.hooks.jobs import IN_SANDBOX, HookJobs, Payload, Sent
from treadle.jobs.job import Job
from treadle.runtime.feature import Feature
from treadle.runtime.result import describe_question
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.settings.tables import Hook, Point
from treadle.store.sessions import CONSULT
from treadle.tools.base import Outcome
from treadle.undo.feature import recording

# The number of the latest run whose `run_start` hooks have finished.
STARTED = Note[int]("hooks.started")


class Hooks(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # The starts and endings of sub-agents and side questions are not news to the user.
        self._is_main = not session.row.parent and session.row.kind != CONSULT
        self._jobs = HookJobs(session)

    async def open(self) -> None:
        state = self.session.state
        # `treadle compact` opens a session whose run has ended.
        if state.run.closing or not state.unfinished:
            return
        # The runner that asked may have died before it told anyone.
        for question in state.questions.values():
            self._tell_of(question)
        hooks = self._hooks("run_start")
        if hooks and self._is_main and STARTED.get(state) != state.run.number:
            for hook in hooks:
                self._warn_of(hook, await self._consult(hook, "", {}))
            await self.session.commit(STARTED.event(state.run.number))

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        verdict = None
        for hook in self._hooks("before_call", action.tool):
            # A verdict holds for one action: if a file has changed since, the hook is asked anew.
            reply = await self._consult(hook, (call, action), self._fields_of(call, action), action)
            if reply.outcome == "refused":
                return Verdict("deny", f"a hook refused it: {reply.text.rstrip('.') or hook.label}")
            if reply.outcome == "failed":
                verdict = Verdict("ask", self._failure(hook, reply))
        return verdict

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        said = [outcome.text]
        for hook in self._hooks("after_call", action.tool):
            result = {"result": outcome.text, "is_error": outcome.is_error, "diff": outcome.diff}
            reply = await self._consult(hook, call, self._fields_of(call, action) | result, action)
            if reply.outcome != "ok":
                said.append(f"[The hook `{one_line(hook.label)}`: {reply.ending}]\n{reply.text}")
            elif reply.text:
                said.append(f"[The hook `{one_line(hook.label)}`]\n{reply.text}")
        return replace(outcome, text="\n".join(said))

    async def at_ending(self, status: ev.Ending) -> None:
        await self._jobs.stop_awaited()
        state = self.session.state
        if self._is_main:
            text = state.run.closing.text if state.run.closing else state.run.answer
            # A message can still send the run back to work, and its later ending is news again.
            self._notify("run_end", (status, state.reply_count), {"status": status, "text": text})
        # Nothing resumes a finished run, so these are on their way before the ending is recorded.
        await self._jobs.all_sent()

    def observe(self, record: ev.Record) -> None:
        match record.event:
            case ev.Question() as question:
                self._tell_of(question)
            case ev.Compacted(cause=cause, summary=summary):
                self._notify("compaction", record.seq, {"cause": cause, "summary": summary})

    async def close(self) -> None:
        await self._jobs.close()

    def _hooks(self, point: Point, tool: str = "") -> list[Hook]:
        hooks = self.session.environment.config.hooks
        return [hook for hook in hooks if hook.on == point and hook.matches(tool)]

    def _fields_of(self, call: str, action: Action) -> Payload:
        made = self.session.state.calls.get(call)
        arguments = msgspec.json.decode((made.call.arguments.strip() if made else "") or "{}")
        return {
            "call": call,
            "tool": action.tool,
            "arguments": arguments,
            "summary": action.summary,
            "reads": action.reads,
            "changes": [change.path for change in action.changes],
            "diff": action.diff,
        }

    def _tell_of(self, question: ev.Question) -> None:
        described = msgspec.to_builtins(describe_question(question))
        self._notify("question", question.id, {"question": described})

    def _notify(self, point: Point, occasion: object, fields: Payload) -> None:
        """Fires the hooks beside the run."""
        for hook in self._hooks(point):
            self._jobs.beside(self._send(hook, occasion, fields), partial(self._warn_of, hook))

    async def _consult(
        self, hook: Hook, occasion: object, fields: Payload, action: Action | None = None
    ) -> HookReply:
        files = [change.path for change in action.changes if change.after] if action else []
        key = self._jobs.key(hook, occasion)
        # It may write, as a formatter does. A webhook cannot.
        async with recording(self.session, key, key) if hook.command else nullcontext():
            return await self._jobs.reply(await self._send(hook, occasion, fields, files))

    async def _send(
        self, hook: Hook, occasion: object, fields: Payload, files: Sequence[str] = ()
    ) -> Sent:
        session, run, key = self.session, self.session.state.run, self._jobs.key(hook, occasion)
        where = {"session": session.id, "run": run.number, "cwd": run.settings.cwd}
        payload = {"event": hook.on, "id": key, **where, **fields}
        guards = hook.on == "before_call"

        async def send(job: Job) -> None:
            is_confined = await self._jobs.confines(hook, is_projects=self._is_projects(hook))
            enclose = self._jobs.enclose if is_confined else None
            given = payload, session.environment, session.cwd, files
            await delivery.send(job, hook, *given, guards=guards, enclose=enclose)

        return await self._jobs.start(key, send)

    def _is_projects(self, hook: Hook) -> bool:
        return hook in self.session.environment.config.project_hooks

    def _warn_of(self, hook: Hook, reply: HookReply) -> None:
        if reply.outcome != "ok":
            text = f"At {hook.on}, {self._failure(hook, reply)}"
            self.session.show(Notice(self.session.environment.clean_text(text)))

    def _failure(self, hook: Hook, reply: HookReply) -> str:
        said = f"the hook `{one_line(hook.label)}` failed: {reply.ending}"
        said += f": {one_line(reply.text[-300:], 300)}" if reply.text else ""
        is_confined = hook.command and self._is_projects(hook) and confinement.wanted(self.session)
        return f"{said}. {IN_SANDBOX.rstrip('.')}" if is_confined else said
