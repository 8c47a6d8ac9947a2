"""The sandbox's part in a run: a `bash` that confines its commands, and tidying up after them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.errors import ToolError, UsageError
from treadle.core.events import Ending, Intent, Question
from treadle.core.grant import Action
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.next_action import open_jobs
from treadle.core.state import OpenCall
from treadle.core.text import one_line, path_text
from treadle.jobs.job import Launch
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import Missing
from treadle.runtime.feature import Feature
from treadle.runtime.feature_set import read_prompt
from treadle.runtime.seal import OUTPUTS
from treadle.runtime.session import Session
from treadle.sandbox import confinement, network
from treadle.sandbox.availability import Sandboxes
from treadle.settings.project import project_root
from treadle.store.sessions import REVIEW
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bash import Bash, BashArguments
from treadle.util import git_folders

if TYPE_CHECKING:
    from treadle.sandbox.closed_files import WatchedIndex

# Each costs a mount in every later command.
MAX_READABLE_OUTPUTS = 10
UNSHARED = "sandbox/unshared"
ASKS_TO_LEAVE = "Ask the user to run it outside the sandbox"
OUTSIDE = "it would run outside the sandbox"
REDIRECTED = "[Removed .git/commondir, which would have given git another config and other hooks]"
MAY_LEAVE = " Set `unsandboxed` only for a command that needs more."
SEALED = " The installed dependencies cannot be changed."
DISCARDED = (
    " Tests and linters can run: what a command writes in the working directory is thrown away "
    "when it ends."
)
REDIRECTS = " pytest, ruff and cargo can run: what they write goes there, and is thrown away."
CAUGHT_UP = "git could not change these closed files, so Treadle has brought them up to date: {}"
BEHIND = (
    "git's index has moved on, but the sandbox keeps these files as they were: {}. "
    "Outside it, they are uncommitted changes, which `git restore` there takes back"
)
CLOSED_FILES = Note[None]("sandbox.closed_files")


class SandboxedArguments(BashArguments):
    unsandboxed: Annotated[bool, Meta(description=ASKS_TO_LEAVE)] = False


class SandboxedBash(Bash):
    arguments = SandboxedArguments

    def __init__(self, sandbox: "Sandbox") -> None:
        super().__init__()
        self._sandbox = sandbox
        self._session = sandbox.session

    @property
    def suits_read_only(self) -> bool:
        return self._sandbox.active

    async def plan(self, args: BashArguments, context: Context) -> Action:
        action = await super().plan(args, context)
        if not await confinement.applies(self._session):
            return action
        if not (isinstance(args, SandboxedArguments) and args.unsandboxed):
            return replace(action, confined=True)
        if not confinement.may_leave(self._session):
            raise ToolError("No command may leave the sandbox in this run. Nothing ran.")
        return replace(action, caution=OUTSIDE)

    async def launch(self, args: BashArguments, intent: Intent, context: Context) -> Launch:
        launch = await super().launch(args, intent, context)
        # What was allowed decides, even if the mode has changed since.
        if intent.action.confined:
            return await confinement.enclose(self._session, launch)
        return launch

    async def run(self, args: BashArguments, intent: Intent, context: Context) -> Outcome:
        outcome = await super().run(args, intent, context)
        if str(context.job_client.job(intent.key).output_path) in outcome.text:
            keys = [*(OUTPUTS.get(context.state) or ()), intent.key][-MAX_READABLE_OUTPUTS:]
            outcome = replace(outcome, events=(*outcome.events, OUTPUTS.event(keys)))
        if not intent.action.confined:
            return outcome
        cwd = context.cwd
        if remark := await confinement.refusal(self._session, cwd, args.command, outcome.text):
            outcome = replace(outcome, text=f"{outcome.text.rstrip()}\n{remark}")
        if git_folders.undo_redirection(project_root(cwd)):
            outcome = replace(outcome, text=f"{outcome.text}\n{REDIRECTED}", is_error=True)
        return outcome


class Sandbox(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._sandboxes = session.runtime.shared(Sandboxes)
        self._bash = SandboxedBash(self)
        self._unshared = False

    @property
    def active(self) -> bool:
        works = not isinstance(self._sandboxes.found, Missing | None)
        return works and confinement.wanted(self.session)

    async def open(self) -> None:
        if confinement.wanted(self.session):
            await self._sandboxes.find()
        self._share_temp()

    def _share_temp(self) -> None:
        session = self.session
        session.temp = (session.temp or confinement.share_temp(session)) if self.active else None

    def tools(self) -> Sequence[Tool[Any]]:
        # The same in every mode, so that a change of mode brings no new tool.
        return (self._bash,)

    def prompt(self) -> str:
        grant = self.session.state.settings.grant
        if not (self.active and self._bash.granted_by(grant.tools)):
            return ""
        reach = network.described(self.session)
        if grant.mode != "read-only" or self.session.row.kind == REVIEW:
            writes, more = "the working directory and $TMPDIR", ""
        else:
            writes = "$TMPDIR"
            more = DISCARDED if isinstance(self._sandboxes.found, Bubblewrap) else REDIRECTS
        more += SEALED if grant.seal else ""
        more += MAY_LEAVE if confinement.may_leave(self.session) else ""
        return read_prompt(__file__, "sandbox.md").format(writes=writes, network=reach, more=more)

    async def before_effect(self, call: str, action: Action) -> None:
        session, settings = self.session, self.session.state.settings
        # What a worktree was given, and what a confined command installs, is a copy already.
        if self.active and settings.grant.mode != "read-only" and not settings.checkout:
            if not self._unshared:
                from treadle.jobs.sandbox import hard_links

                cwd, stamps = session.cwd.resolve(), session.runtime.home / UNSHARED
                await asyncio.to_thread(hard_links.unshare, {cwd, project_root(cwd)}, stamps)
            self._unshared = not action.caution

    async def ask_after_call(self, call: OpenCall, outcome: Outcome) -> Outcome | Question:
        if not (call.intent and call.intent.action.confined) or call.intent.action.command is None:
            return outcome
        from treadle.sandbox import host_questions

        return await host_questions.after_call(self.session, call, outcome)

    async def before_request(self) -> None:
        if not confinement.wanted(self.session):
            self.session.temp = None
            return
        found = await self._sandboxes.find()
        self._share_temp()
        if isinstance(found, Missing):
            if not self._sandboxes.warned:
                self._sandboxes.warned = True
                self.session.show(Notice(str(found)))
        elif (prompt := self.prompt()) and prompt not in self.session.feature_set.sections:
            # The mode changed before the sandbox had been tried.
            self.session.feature_set.rebuild()

    async def at_ending(self, status: Ending) -> None:
        if self.active and self.session.state.jobs:
            git_folders.undo_redirection(project_root(self.session.cwd))
        # Jobs that were spared keep their network for the next run to join.
        if not any(job.started.kind == "command" for job in open_jobs(self.session.state).values()):
            await self._sandboxes.release(self.session.id)
        self._unshared = False

    async def close(self) -> None:
        self._sandboxes.forget(self.session.id)


class ClosedFiles(Feature):
    """Sees to the closed files that a confined checkout has left at their old version."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._remarks: list[str] = []

    def _index(self) -> "WatchedIndex":
        from treadle.sandbox.closed_files import WatchedIndex

        runtime, top = self.session.runtime, project_root(self.session.cwd.resolve())
        temp = runtime.shared(Sandboxes).resources_of(self.session.id).temp
        return WatchedIndex(runtime.home, top, temp.with_name("git-index"))

    async def before_effect(self, call: str, action: Action) -> None:
        if self.session.state.open_jobs:
            await self._catch_up()
        if action.confined:
            with suppress(OSError):
                self._index().remember()

    async def effect_ends(self, intent: Intent) -> None:
        if intent.action.confined:
            await self._catch_up()

    async def before_request(self) -> None:
        if self.session.state.jobs:
            await self._catch_up()

    async def at_ending(self, status: Ending) -> None:
        await self.before_request()

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        remarks, self._remarks = [f"[{each}]" for each in self._remarks], []
        text = "\n".join([outcome.text.rstrip(), *remarks])
        return replace(outcome, text=text) if remarks else outcome

    async def _catch_up(self) -> None:
        session, index = self.session, self._index()
        if session.state.settings.grant.mode != "auto" or not index.has_changed():
            return
        if index.worktree:
            from treadle.sandbox.worktree_git import publish

            self._remarks += filter(None, [await publish(session.runtime.home, session.cwd)])

        def closed(paths: Sequence[str]) -> list[str]:
            return confinement.unwritable(session, index.top, paths)

        # An index that git cannot read is no checkout's doing.
        with suppress(UsageError, OSError):
            found = await asyncio.to_thread(index.catch_up, closed)
            for text, paths in zip((CAUGHT_UP, BEHIND), found, strict=True):
                if paths:
                    self._remarks.append(text.format(one_line(path_text(", ".join(paths)), 400)))
                    await session.commit(CLOSED_FILES.event(None, self._remarks[-1]))
