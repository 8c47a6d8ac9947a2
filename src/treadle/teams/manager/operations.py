"""The manager's session, its projects and its tasks, for its own tools and every front end."""

from pathlib import Path

from msgspec.structs import asdict

from treadle.core.errors import UsageError
from treadle.daemon.discovery import address_of
from treadle.runtime.result import QuestionInfo, describe_question
from treadle.runtime.runtime import Runtime
from treadle.sessions.queries import SessionInfo, describe_session
from treadle.sessions.validation import NAME, working_directory
from treadle.settings.options import Options
from treadle.store import questions, sessions
from treadle.store.database import Tx
from treadle.teams import tables
from treadle.workspace.git import checkout_of

# The usual manager's session, which exists from its first prompt.
MANAGER_SESSION = "manager"
# A session that starts with these is a manager, and stays one.
MANAGER_OPTIONS = Options(manager=True)
NO_DAEMON = "No daemon runs, so no task moves until `treadle serve` or `treadle resume TASK`."


class TaskInfo(SessionInfo, frozen=True):
    project: str
    questions: list[QuestionInfo]


def daemon_notice(home: Path) -> str:
    return "" if address_of(home) else NO_DAEMON


async def list_tasks(runtime: Runtime, manager: str | None = None) -> list[TaskInfo]:
    """Lists the tasks of one manager, or of all, oldest first."""

    def described(tx: Tx, id: str, project: str) -> TaskInfo:
        asked = [describe_question(each.question) for each in questions.open_under(tx, id)]
        info = describe_session(sessions.find(tx, id))
        return TaskInfo(**asdict(info), project=project, questions=asked)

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
        hint = "Give --name up to 64 letters, digits, dots, - and _."
        raise UsageError(f"{chosen!r} cannot name a project", hint)

    def register(tx: Tx) -> None:
        if (known := tables.projects(tx).get(chosen)) is None:
            tables.add_project(tx, chosen, str(path))
        elif known != str(path):
            raise UsageError(f"the project {chosen} is {known}", "Choose another --name.")

    await runtime.db.write(register)
    return chosen


async def remove_project(runtime: Runtime, name: str) -> None:
    if not await runtime.db.write(tables.remove_project, sessions.folded(name)):
        raise UsageError(f"there is no project {name!r}", "`treadle project list` lists them.")
