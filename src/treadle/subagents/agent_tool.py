"""`agent`: starts a child session, and waits for its report or leaves it to run as a job."""

import asyncio
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from treadle.core.errors import ToolError, UsageError
from treadle.core.events import Intent, JobEnded, JobStarted
from treadle.core.grant import Action, Ceiling, RunSettings
from treadle.core.next_action import open_jobs
from treadle.core.regex import lazy_compile
from treadle.runtime import budget, child_runs, jobs
from treadle.runtime.permissions import policy_for
from treadle.runtime.session import Session
from treadle.sessions import children
from treadle.settings.roles import MAX_ROLES_LISTED, list_roles, role_named, with_role
from treadle.store.sessions import CHILD_MARK
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments, NonEmpty

# Names such as c7 are the ids of calls.
NAME = lazy_compile(r"(?!c\d+$)[A-Za-z][A-Za-z0-9_-]{0,31}")


class AgentArguments(Arguments):
    task: NonEmpty
    read_only: bool = False
    background: bool = False
    model: str | None = None
    role: str | None = None
    name: Annotated[str, Meta(description="A job id to keep it under")] | None = None
    worktree: Annotated[bool, Meta(description="Work on a git branch, from HEAD")] = False


class Agent(Tool[AgentArguments]):
    name = "agent"
    description = (
        "Hand a task to a helper with a fresh context, and get its report. It sees only the task, "
        "so say everything. Several in one turn run together."
    )
    arguments = AgentArguments
    # Starting a child is one commit, and each thing that the child does is judged for itself.
    read_only = True
    recoverable = True

    def __init__(self, session: Session) -> None:
        self._session = session
        self._starting = asyncio.Lock()
        self._roles = list_roles(
            session.runtime.home, session.cwd, policy_for(session).denied_path_filter()
        )
        if listed := [f"- {role.name}: {role.description}" for role in self._roles.items.values()]:
            self.description = "\n".join([f"{self.description} Roles:", *listed[:MAX_ROLES_LISTED]])

    async def plan(self, args: AgentArguments, context: Context) -> Action:
        if args.name and not NAME.fullmatch(args.name):
            raise ToolError(
                "A name is a word of up to 32 letters, digits, - and _, and not like c7."
            )
        return Action(self.name, args.task, read_only=True)

    async def run(self, args: AgentArguments, intent: Intent, context: Context) -> Outcome:
        role = self._roles.items.get((args.role or "").strip().casefold())
        if role and role.isolated and context.state.settings.grant.mode != "read-only":
            args = replace(args, worktree=True)
        async with self._starting:
            job = await self._start(args, context.call)
        where = self._branch_notice(job) if args.worktree else ""
        if args.background or not (done := await jobs.wait_for(self._session, job, steerable=True)):
            return Outcome(
                f"Running in the background as job {job.id}. You will get its report.{where}"
            )
        together = sum(call.call.name == self.name for call in context.state.calls.values())
        text = jobs.report(job, done, among=together) + where
        return Outcome(text, done.failed, events=(JobEnded(job.id, done.outcome),))

    async def _start(self, args: AgentArguments, call: str) -> JobStarted:
        session, id = self._session, args.name or call
        if earlier := session.state.jobs.get(id):
            if earlier.started.call == call:
                return earlier.started
            raise ToolError(f"There is already a job {id}. Send it a follow-up with the job tool.")
        check_width(session)
        settings = await self._settings(args)
        if args.worktree:
            settings = await self._in_worktree(f"{session.id}{CHILD_MARK}{id}", settings)
        return await children.start(session, id, call, args.task, settings)

    async def _in_worktree(self, child: str, settings: RunSettings) -> RunSettings:
        from treadle.worktrees.feature import move_to_worktree

        if self._session.state.settings.grant.mode == "read-only":
            raise ToolError("A read-only session cannot make a worktree. Leave that out.")
        try:
            return await move_to_worktree(self._session.runtime.home, child, settings)
        except UsageError as error:
            raise ToolError(f"No helper was started: {error.message}.") from None

    def _branch_notice(self, job: JobStarted) -> str:
        from treadle.worktrees.feature import worktree_for

        branch = worktree_for(self._session.runtime.home, child_runs.session_of(job)).branch
        return f"\n\nIts work goes on the branch {branch}. `git merge {branch}` brings it in."

    async def _settings(self, args: AgentArguments) -> RunSettings:
        settings = children.inherited(self._session.state.settings)
        if args.role:
            try:
                settings = with_role(settings, role_named(self._roles, args.role))
            except UsageError as error:
                raise ToolError(f"That role cannot be used: {error}") from None
        if args.read_only:
            settings = settings.narrow(Ceiling("read-only"))
        if args.model:
            settings = self._session.environment.with_asked_model(settings, args.model)
        if args.model or args.role:
            try:
                await budget.check_model(self._session.environment, settings)
            except UsageError as error:
                raise ToolError(f"That model cannot be used: {error.message}.") from None
        return settings


def check_width(session: Session) -> None:
    width = session.environment.config.agents.width
    running = [job for job in open_jobs(session.state).values() if job.started.kind == "agent"]
    if len(running) >= width:
        raise ToolError(f"{width} helpers are already running, which is the limit. Wait for one.")
