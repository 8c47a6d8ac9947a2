"""The manager's session, its projects and its tasks, for its own tools and every front end."""

from pathlib import Path

from msgspec.structs import asdict

from treadle.core.errors import Settled, UsageError
from treadle.daemon.discovery import address_of
from treadle.runtime.result import QuestionInfo, describe_question
from treadle.runtime.runtime import Runtime
from treadle.sessions.queries import SessionInfo, describe_session
from treadle.sessions.validation import NAME, working_directory
from treadle.settings.options import Options
from treadle.store import questions, sessions
from treadle.store.database import Tx
from treadle.store.sessions import shown_status
from treadle.teams import tables
from treadle.teams.operations import is_paused
from treadle.workspace.git import checkout_of

# The usual manager's session, which exists from its first prompt.
MANAGER_SESSION = "manager"
# A session that starts with these is a manager, and stays one.
MANAGER_OPTIONS = Options(manager=True)
NO_DAEMON = "No daemon runs, so no task moves until `treadle serve` or `treadle resume TASK`."


class TaskInfo(SessionInfo, frozen=True):
    project: str
    questions: list[QuestionInfo]
    paused: bool

    @property
    def shown_status(self) -> str:
        return "paused" if self.paused else shown_status(self.status, self.obstacle)


def daemon_notice(home: Path) -> str:
    return "" if address_of(home) else NO_DAEMON


async def list_tasks(runtime: Runtime, manager: str | None = None) -> list[TaskInfo]:
    """Lists the tasks of one manager, or of all, oldest first."""

    def described(tx: Tx, id: str, project: str) -> TaskInfo:
        asked = [each.question for each in questions.open_under(tx, id)]
        told = [describe_question(question) for question in asked]
        info = describe_session(sessions.find(tx, id))
        return TaskInfo(**asdict(info), project=project, questions=told, paused=is_paused(asked))

    return await runtime.db.read(
        lambda tx: [described(tx, *each) for each in tables.managed_tasks(tx, manager).items()]
    )


async def list_projects(runtime: Runtime) -> dict[str, str]:
    return await runtime.db.read(tables.projects)


async def add_project(runtime: Runtime, directory: str, name: str | None = None) -> str:
    """Registers a project, and returns its name, which is in lower case."""
    path = working_directory(directory)
    if checkout_of(path) is None:
        raise UsageError(f"{path} is in no git repository", "Run `git init` there, and commit.")
    chosen = (name or path.name).strip().casefold()
    if not NAME.fullmatch(chosen):
        hint = "Give it a name of up to 64 letters, digits, dots, - and _."
        raise UsageError(f"{chosen!r} cannot name a project", hint)

    def register(tx: Tx) -> None:
        if (known := tables.projects(tx).get(chosen)) is None:
            tables.add_project(tx, chosen, str(path))
        elif known != str(path):
            raise UsageError(f"the project {chosen} is {known}", "Give this one another name.")

    await runtime.db.write(register)
    return chosen


async def remove_project(runtime: Runtime, name: str, expect: str | None = None) -> None:
    """Forgets a project. `expect` is the directory that the user was shown for it."""

    def remove(tx: Tx) -> None:
        if (path := tables.projects(tx).get(sessions.folded(name))) is None:
            raise UsageError(f"there is no project {name!r}", "`treadle project list` lists them.")
        if expect not in (None, path):
            raise Settled(f"the project {name} is now {path}", "Nothing was removed.")
        tables.remove_project(tx, sessions.folded(name))

    await runtime.db.write(remove)
