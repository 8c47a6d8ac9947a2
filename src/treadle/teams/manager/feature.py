"""The manager's tools. A task is a session of its own, which outlives the manager's run."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import ToolError, UsageError
from treadle.core.grant import RunSettings
from treadle.core.keys import Survives
from treadle.core.mail import Say
from treadle.core.text import one_line
from treadle.runtime import budget
from treadle.runtime.feature import Feature
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.sessions import lease, steer
from treadle.sessions.settings import settings_for
from treadle.sessions.validation import text_fault, working_directory
from treadle.settings.options import carried_over
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.store.sessions import MANAGED, SessionRow
from treadle.teams import MANAGER, tables
from treadle.teams.manager import operations
from treadle.teams.operations import NOT_FOR_TEAMS, for_task
from treadle.tools.base import Args, Context, Outcome, Tool
from treadle.tools.schema import Arguments, NonEmpty
from treadle.worktrees.feature import move_to_worktree

MAX_UNFINISHED = 50
MAX_FINISHED_LISTED = 20
HOW_TO_ADD = "The user adds one with `treadle project add DIR`"


class ManagerTool(Tool[Args]):
    """A manager's tool. It acts under the key of its intent, so acting again changes nothing."""

    recoverable = True
    idempotent = True

    def __init__(self, session: Session) -> None:
        self._session, self._runtime = session, Runtime.of(session)

    def granted_by(self, names: object) -> bool:
        return True

    @abstractmethod
    async def act(self, args: Args, key: str) -> Outcome: ...

    async def run(self, args: Args, intent: ev.Intent, context: Context) -> Outcome:
        try:
            return await self.act(args, intent.key)
        except UsageError as error:
            raise ToolError(str(error)) from None

    async def _unfinished(self, id: str) -> SessionRow:
        if id not in await self._runtime.db.read(tables.managed_tasks, self._session.id):
            raise ToolError(f"You have no task {id!r}. task_list names them.")
        row = await self._runtime.db.read(sessions.find, id)
        if row.finished:
            raise ToolError(f"Task {id} has ended: {row.status}.")
        return row


class CreateTaskArguments(Arguments):
    project: str
    goal: NonEmpty


class CreateTask(ManagerTool[CreateTaskArguments]):
    name = "task_create"
    description = "Queue a task for a team, in a registered project, from its last commit."
    arguments = CreateTaskArguments

    def summary(self, args: CreateTaskArguments) -> str:
        return f"{args.project}: {args.goal}"

    async def act(self, args: CreateTaskArguments, key: str) -> Outcome:
        session, runtime, id = self._session, self._runtime, f"task-{key[:8]}"
        projects, project = await operations.list_projects(runtime), sessions.folded(args.project)
        if project not in projects:
            known = ", ".join(projects) or f"none. {HOW_TO_ADD}"
            raise ToolError(f"There is no project {args.project!r}. The projects: {known}.")
        if fault := text_fault(args.goal):
            raise ToolError(f"That goal cannot be used: {fault}.")
        tasks = await operations.list_tasks(runtime)
        if sum(task.status not in sessions.ENDINGS for task in tasks) >= MAX_UNFINISHED:
            raise ToolError(f"{MAX_UNFINISHED} tasks are unfinished, which is the limit.")
        settings = await self._settings(working_directory(projects[project]))
        settings = await move_to_worktree(runtime.home, id, settings)
        goal = session.environment.clean_text(args.goal)

        def create(tx: Tx) -> None:
            sessions.create(tx, id, sessions.TEAM, goal)
            lease.append(tx, id, ev.RunStarted(settings), ev.Message(goal), ev.Parked("queued"))
            tables.enqueue(tx, id, session.id, project, session.environment.config.queue.tasks)

        said = f"Task {id} is queued. {operations.daemon_notice(runtime.home)}"
        return Outcome(said.strip(), also=create)

    async def _settings(self, directory: Path) -> RunSettings:
        """Returns a task's settings. Its project's config can only narrow the manager's grant."""
        own = self._session.state.settings
        environment = self._runtime.environment(directory, self._session.environment.env)
        given = carried_over(own, Survives.NEW_SESSION)
        given |= {"mode": environment.config.options.get("mode") or own.grant.mode, "fleet": False}
        settings = await settings_for(self._runtime, environment, directory, given, None)
        for option in (MANAGER, *NOT_FOR_TEAMS):
            settings = option.set(settings, None)
        # Under a cap the tasks spend from the manager's account, or each would get the cap anew.
        account = own.budget if budget.capped(own.grant.limits) else settings.budget
        settings = replace(settings, grant=own.grant.narrow(settings.grant), budget=account)
        return MANAGED.set(for_task(settings), self._session.id)


class ListTasks(ManagerTool[Arguments]):
    name = "task_list"
    description = "List the registered projects, and your tasks with their open questions."
    arguments = Arguments
    read_only = True

    async def act(self, args: Arguments, key: str) -> Outcome:
        runtime = self._runtime
        projects = await operations.list_projects(runtime)
        lines = [f"Project {name}: {path}" for name, path in projects.items()]
        tasks = await operations.list_tasks(runtime, self._session.id)
        ended = [each for each in tasks if each.status in sessions.ENDINGS]
        for each in [*ended[-MAX_FINISHED_LISTED:], *(t for t in tasks if t not in ended)]:
            lines.append(f"Task {each.id} in {each.project}, {each.shown_status}: {each.title}")
            lines += [f"  It asks the user: {one_line(q.text, 300)}" for q in each.questions]
        lines = lines or [f"There are no projects. {HOW_TO_ADD}."]
        return Outcome("\n".join([*lines, operations.daemon_notice(runtime.home)]).strip())


class StopTaskArguments(Arguments):
    task: str


class SteerTaskArguments(StopTaskArguments):
    text: NonEmpty


class SteerTask(ManagerTool[SteerTaskArguments]):
    name = "task_steer"
    description = "Add to an unfinished task, or correct it. Its planner gets the text."
    arguments = SteerTaskArguments

    def summary(self, args: SteerTaskArguments) -> str:
        return f"{args.task}: {args.text}"

    async def act(self, args: SteerTaskArguments, key: str) -> Outcome:
        row = await self._unfinished(args.task)
        receipt = await steer.send(self._runtime, row.id, Say(args.text), key)
        return Outcome(receipt.reason or "Sent.", is_error=not receipt)


class StopTask(ManagerTool[StopTaskArguments]):
    name = "task_stop"
    description = "Stop a task, queued or under way. What it has merged stays on its branch."
    arguments = StopTaskArguments

    async def act(self, args: StopTaskArguments, key: str) -> Outcome:
        row = await self._unfinished(args.task)
        # The task may need this session's slot to close.
        with self._session.idle(lambda: None):
            await steer.stop(self._runtime, row.id)
        return Outcome("Stopped.")


class Managing(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        session = self.session
        return [CreateTask(session), ListTasks(session), SteerTask(session), StopTask(session)]

    def prompt(self) -> str:
        return Path(__file__).with_suffix(".md").read_text().strip()
