"""Runs Claude Code's hooks as jobs, with the fields and the variable that all of them get."""

import asyncio
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.text import one_line
from treadle.hooks import delivery
from treadle.hooks.claude_answer import Answer, answer_of
from treadle.hooks.claude_input import ANY_AGENT
from treadle.hooks.claude_transcript import transcript_of
from treadle.hooks.delivery import HookReply
from treadle.hooks.jobs import IN_SANDBOX, HookJobs, Payload, Sent
from treadle.jobs.job import Job
from treadle.jobs.sandbox.bubblewrap import TMP
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.settings.claude_hooks import (
    PROJECT_VARIABLE,
    ClaudeHook,
    has_scripts,
    runs_from_project,
)
from treadle.settings.options import ROLE
from treadle.settings.project import project_root
from treadle.store.sessions import REVIEW
from treadle.undo.feature import recording
from treadle.util.files import digest
from treadle.util.untrusted import UntrustedFolder

# The digests of what hooks have lately told the user, so that a crash or a loop repeats none of it.
TOLD = Note[list[str]]("hooks.told")
MAX_TOLD = 20
# JSON may hold a whole file.
MAX_OUTPUT_BYTES = 2_000_000
GUARDS = ("PreToolUse", "PermissionRequest")
# At these, `transcript_path` has the conversation. Writing it at each call would slow a long run.
WITH_TRANSCRIPT = ("Stop", "SubagentStop", "SessionEnd", "PreCompact")
MODES = {"read-only": "plan", "ask": "default", "auto": "auto", "full": "bypassPermissions"}

HookCall = tuple[ClaudeHook, Payload]


class ClaudeHookJobs:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._jobs, self._background = HookJobs(session), HookJobs(session)

    @property
    def agent_type(self) -> str:
        return ROLE.get(self._session.state.settings) or ANY_AGENT

    @property
    def _is_wary(self) -> bool:
        """Whether the workspace has a stranger's code, or code that must stay off the network."""
        return self._session.row.kind == REVIEW or self._session.state.settings.grant.offline

    def hooks(self, event: str, name: str | None = None) -> list[ClaudeHook]:
        """The event's hooks, or those whose matcher fits `name`."""
        if self._is_wary and event not in (*GUARDS, "UserPromptSubmit", "Notification"):
            return []
        hooks = (h for h in self._session.environment.config.claude_hooks if h.event == event)
        return [hook for hook in hooks if name is None or hook.matches(name)]

    async def consult(self, occasion: object, calls: Sequence[HookCall]) -> list[Answer]:
        """Fires and waits. Hooks run together, and each takes its own calls in turn."""
        by_hook: dict[int, list[HookCall]] = {}
        for number, (hook, fields) in enumerate(calls):
            if hook.background:
                self._background.beside(
                    self._send(hook, (occasion, number), fields), lambda _: None
                )
            else:
                by_hook.setdefault(id(hook), []).append((hook, fields))

        async def in_turn(own: list[HookCall]) -> list[Answer]:
            return [await self._ask(hook, (occasion, n), of) for n, (hook, of) in enumerate(own)]

        if not by_hook:
            return []
        first = next(iter(by_hook.values()))[0][0]
        key = self._jobs.key(first, (occasion, 0))
        # They may write, as a formatter does.
        async with recording(self._session, key, key):
            each = await asyncio.gather(*map(in_turn, by_hook.values()))
        answers = [answer for own in each for answer in own]
        for answer in answers:
            await self.tell(answer.message)
        return answers

    def notify(self, event: str, name: str, occasion: object, fields: Payload) -> None:
        """Fires beside the run. Nothing that the hooks say counts."""
        for hook in self.hooks(event, name):
            jobs = self._background if hook.background else self._jobs
            jobs.beside(self._send(hook, occasion, fields), partial(self._warn_of, hook))

    async def tell(self, text: str) -> None:
        told, mark = TOLD.get(self._session.state) or [], digest(text.encode(errors="replace"), 8)
        if text and (mark := f"{self._session.state.run.number}-{mark}") not in told:
            await self._session.commit(TOLD.event([*told, mark][-MAX_TOLD:], text))

    async def stop_awaited(self) -> None:
        await self._jobs.stop_awaited()

    async def all_sent(self) -> None:
        await self._jobs.all_sent()
        await self._background.all_sent()

    async def close(self) -> None:
        await self._background.close(waits=False)
        await self._jobs.close()

    async def _ask(self, hook: ClaudeHook, occasion: object, fields: Payload) -> Answer:
        sent = await self._send(hook, occasion, fields)
        reply, output, errors = await self._jobs.reply(sent), "", ""
        if isinstance(sent, Job):
            output, errors = sent.tail(MAX_OUTPUT_BYTES).text, delivery.errors_of(sent)
        if hook.url and reply.outcome != "ok":
            # Over HTTP, only the body of a success has a say.
            reply, output, errors = reply._replace(outcome="failed"), "", output
        elif hook.url and not output.lstrip("\ufeff \t\r\n").startswith("{"):
            # A server's "OK" is not meant for the model, as a command's plain output is.
            output = ""
        answer = answer_of(hook.event, hook.label, reply, output, errors)
        if reply.outcome == "failed" and answer.message and not (answer.decision or hook.is_users):
            return await self._with_cause(hook, answer, errors)
        return answer

    async def _with_cause(self, hook: ClaudeHook, answer: Answer, errors: str) -> Answer:
        """Adds that the hook which failed was confined. A guard that this cut short asks."""
        session = self._session
        if not await self._jobs.confines(hook, is_projects=True):
            return answer
        said = f"{answer.message}. {IN_SANDBOX}"
        if hook.event == "PreToolUse" and await confinement.refusal(
            session, session.cwd, "", errors
        ):
            return Answer("ask", said.rstrip("."))
        return answer._replace(message=said)

    async def _send(self, hook: ClaudeHook, occasion: object, fields: Payload) -> Sent:
        session, guards = self._session, hook.event in GUARDS
        payload = {
            "session_id": session.row.root,
            "cwd": str(session.cwd),
            "permission_mode": MODES[session.state.settings.grant.mode],
            "hook_event_name": hook.event,
            **fields,
        }
        if session.row.parent:
            payload |= {"agent_id": session.id, "agent_type": self.agent_type}

        async def send(job: Job) -> None:
            if job.state().reserved:
                cwd = await asyncio.to_thread(self._directory, hook)
                variables = {PROJECT_VARIABLE: str(project_root(cwd))}
                has_one = hook.event in WITH_TRANSCRIPT
                transcript = transcript_of(session.state.history) if has_one else ""
                path = str(delivery.attachment_path(job)) if transcript else os.devnull
                # The model cannot have changed the user's checkout from a worktree.
                is_projects = not hook.is_users and project_root(cwd) == project_root(session.cwd)
                is_confined = await self._jobs.confines(hook, is_projects=is_projects)
                if is_confined and transcript:
                    path, transcript = self._share(f"{job.key}.jsonl", transcript), ""
                names = ["transcript_path", *["agent_transcript_path"] * bool(session.row.parent)]
                await delivery.send(
                    job,
                    hook,
                    payload | dict.fromkeys(names, path),
                    session.environment,
                    cwd,
                    guards=guards,
                    variables=variables,
                    errors_apart=True,
                    attachment=transcript,
                    enclose=self._jobs.enclose if is_confined else None,
                )

        return await self._jobs.start(self._jobs.key(hook, occasion), send)

    def _share(self, name: str, text: str) -> str:
        """Stores a file that a confined hook can read. Returns its path there."""
        temp = confinement.share_temp(self._session)
        UntrustedFolder(temp).write(name, self._session.environment.clean_text(text).encode())
        return str(temp / name if sys.platform == "darwin" else TMP / name)

    def _directory(self, hook: ClaudeHook) -> Path:
        """Where the hook runs: in the workspace, if its scripts there are the trusted ones.

        A worktree may lack them. A guard then runs in the user's checkout, and no other hook does,
        since it could change that.
        """
        session, trusted = self._session, self._session.environment.config.claude_scripts
        places = [session.cwd, *([session.project] if hook.event in GUARDS else [])]
        for cwd in [session.project] if self._is_wary else places:
            root = project_root(cwd)
            if has_scripts(root, hook, trusted):
                # From a subfolder, a script's name would lead to one that nobody has checked.
                return cwd if hook.is_users and not runs_from_project(root, hook) else root
        raise UsageError("the hooks' scripts here are not those that were trusted")

    def _warn_of(self, hook: ClaudeHook, reply: HookReply) -> None:
        if reply.outcome != "ok":
            text = f"At {hook.event}, the hook `{one_line(hook.label)}` failed: {reply.ending}"
            self._session.show(Notice(self._session.environment.clean_text(text)))
