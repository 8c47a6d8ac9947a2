"""The routes of sessions and of teams' tasks, which are sessions too."""

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta
from msgspec.structs import asdict

from treadle.cleanup import delete
from treadle.client import queries
from treadle.client.changes import Undone
from treadle.client.diff import Diff
from treadle.client.queries import MAX_LISTED
from treadle.client.session import Compaction, Session, send_or_raise
from treadle.core.errors import Settled, UsageError
from treadle.core.grant import Mode
from treadle.core.mail import Say
from treadle.pull_requests.publish import Published
from treadle.runtime.result import ResultInfo, describe_result
from treadle.server.routing import Body, HttpCall, Route, body_of
from treadle.sessions import steer
from treadle.sessions.caller import CallerResources
from treadle.sessions.queries import JobInfo, SessionInfo, describe_session
from treadle.settings import options as opt
from treadle.settings.validation import checked
from treadle.teams import operations as teams
from treadle.teams.operations import TeamInfo
from treadle.work.merging.hand_back import hand_back
from treadle.work.merging.merge import Merged
from treadle.work.state import Work

Text = Annotated[str, Meta(min_length=1)]
Flags = Annotated[
    dict[str, Any], Meta(description="Options of `treadle run`, spelt as in a config file.")
]
Reason = Annotated[str, Meta(description="Goes with `deny`, and is never read as an answer.")]
Environment = Annotated[
    dict[str, str] | None,
    Meta(description="Takes the place of the daemon's environment, and is never stored."),
]


class NewSession(Body, frozen=True):
    cwd: Annotated[str, Meta(pattern="^[/~]", description="An absolute path.")]
    id: str | None = None
    model: str | None = None
    base_url: str | None = None
    mode: Mode | None = None
    options: Flags = {}
    env: Environment = None

    def all_options(self) -> opt.Options:
        named = {"model": self.model, "base_url": self.base_url, "mode": self.mode}
        return opt.merged(
            opt.validate_options(self.options, "options"), opt.validate_options(named, "the body")
        )


class NewRun(NewSession, frozen=True, kw_only=True):
    prompt: Text


class NewTeam(NewSession, frozen=True):
    """The task is its `goal`, or else its `prompt`, so that a new run's body will do."""

    goal: Text | None = None
    prompt: Text | None = None
    workers: int | None = None
    approve_plan: bool = False
    seats: dict[str, dict[str, Any]] = {}


NewFork: Any = body_of("NewFork", Session.fork)
Discard: Any = body_of("Discard", Session.discard)
Focus: Any = body_of("Focus", Session.compact)
Undo: Any = body_of("Undo", Session.undo)
Merge: Any = body_of("Merge", Session.merge)
NewPullRequest: Any = body_of("NewPullRequest", Session.pull_request)


class ForRun(Body, frozen=True):
    run: Annotated[
        int | None, Meta(description="The session's `run` when you looked. If it has changed, 409.")
    ] = None


class Resumption(ForRun, frozen=True):
    limits: Flags = {}
    env: Environment = None


class Shell(Body, frozen=True):
    env: Environment = None


class NewMessage(Body, frozen=True):
    text: Text
    key: Annotated[str, Meta(max_length=steer.MAX_KEY_LENGTH)] | None = None
    after: bool = False


class NewAnswer(Body, frozen=True):
    answer: Text
    question: str | None = None
    reason: Reason = ""


class Empty(Body, frozen=True):
    pass


class Identified(TypedDict):
    id: str


class Started(Identified):
    # Tells of the run's default cost limit, and that a claimed finding's session is offline.
    notice: NotRequired[str]


class MessageReceipt(TypedDict):
    key: str


class AnswerReceipt(TypedDict):
    question: str


async def start_run(call: HttpCall, body: NewRun) -> Started:
    """Starts a run. The session `id` is created or, if it has finished, continued."""
    options = body.all_options()
    id = await call.backend.supervisor.start(body.prompt, body.id, body.cwd, options, body.env)
    return await started(call, id)


async def started(call: HttpCall, id: str) -> Started:
    notice = await steer.unattended_notice(call.runtime, id)
    return {"id": id, "notice": notice} if notice else {"id": id}


async def list_sessions(
    call: HttpCall, limit: Annotated[int, Meta(ge=1, le=MAX_LISTED)] = MAX_LISTED
) -> list[SessionInfo]:
    """The root sessions, the most recently active first."""
    return [describe_session(row) for row in await queries.roots(call.runtime, limit)]


async def get_session(call: HttpCall, id: str) -> SessionInfo:
    """One session. Here and below, a name or a unique beginning of the id will do."""
    return await call.session(id).info()


async def get_result(call: HttpCall, id: str) -> ResultInfo:
    """How the latest run stands: its answer, its usage and its open questions."""
    return describe_result(await call.session(id).result())


async def send_message(call: HttpCall, id: str, body: NewMessage) -> MessageReceipt:
    """Stores a message. Those with one `key` land once. With `after`, it waits for the work."""
    say = Say(body.text, after=body.after)
    return {"key": await send_or_raise(call.runtime, id, say, body.key)}


async def answer_question(call: HttpCall, id: str, body: NewAnswer) -> AnswerReceipt:
    """Settles a question of the session or of a child. With several open, name one."""
    return {"question": (await call.session(id).answer(**asdict(body))).id}


async def _require_run(call: HttpCall, id: str, body: ForRun) -> None:
    row = await queries.find(call.runtime, id)
    if body.run not in (None, row.run):
        raise Settled(
            f"this was meant for run {body.run}, and the session is at run {row.run}",
            "Nothing was done.",
        )


async def stop_run(call: HttpCall, id: str, body: ForRun) -> SessionInfo:
    """Ends the current run with its children and jobs, and replies when they have ended."""
    await _require_run(call, id, body)
    await call.session(id).stop(run=body.run)
    return await get_session(call, id)


async def resume_run(call: HttpCall, id: str, body: Resumption) -> SessionInfo:
    """As `treadle resume`, with higher `limits` if given. The session becomes the daemon's."""
    await _require_run(call, id, body)
    limits = checked(body.limits, opt.LimitOptions, "limits")
    await call.backend.supervisor.resume(id, limits, body.env)
    return await get_session(call, id)


async def delete_session(call: HttpCall, id: str, yes: bool = False) -> delete.Deleted:
    """As `treadle delete`. Without `yes`, it refuses to drop unmerged work."""
    planned = await delete.plan(call.runtime, id)
    if planned.unmerged and not yes:
        raise UsageError(planned.loss, "Nothing was deleted. ?yes=true drops that work.")
    return await delete.delete(call.runtime, planned)


async def list_jobs(call: HttpCall, id: str) -> list[JobInfo]:
    """The session's background commands and children."""
    return await call.session(id).jobs()


async def get_diff(call: HttpCall, id: str, last: bool = False) -> Diff:
    """What the session changed, or only its `last` run. For a branch, what a merge brings."""
    return await call.session(id).diff(last=last)


async def get_work(call: HttpCall, id: str) -> Work:
    """Whether the work is unchecked, failed, verified, merged or discarded, and its checks."""
    return await call.session(id).work()


async def discard_work(call: HttpCall, id: str, body: Discard) -> Work:
    """As `treadle discard`. If `expect` is no longer the work's `version`, it gives 409."""
    return await call.session(id).discard(**asdict(body))


async def undo_runs(call: HttpCall, id: str, body: Undo) -> Undone:
    """As `treadle undo`. A later edit or a doubtful change in its way gives 409."""
    return await call.session(id).undo(**asdict(body))


async def merge_worktree(call: HttpCall, id: str, body: Merge) -> Merged:
    """As `treadle merge`. A conflict or unproven work gives 409, and changes nothing."""
    return await call.session(id).merge(**asdict(body))


async def hand_back_work(call: HttpCall, id: str, body: Shell) -> Started:
    """Starts a run in the daemon that is to mend what the last merge was refused for."""
    driver = await hand_back(call.runtime, id, CallerResources(env=body.env, detached=True))
    await call.backend.supervisor.adopt(driver, body.env)
    return await started(call, driver.session.id)


async def open_pull_request(call: HttpCall, id: str, body: NewPullRequest) -> Published:
    """As `treadle pr`. Work that has failed, or has changed since `expect`, gives 409."""
    return await call.session(id).pull_request(**asdict(body))


async def fork_session(call: HttpCall, id: str, body: NewFork) -> SessionInfo:
    """Starts a new session from a copy of the conversation, up to the event `at`."""
    return await (await call.session(id).fork(**asdict(body))).info()


async def compact_session(call: HttpCall, id: str, body: Focus) -> Compaction:
    """Replaces the older turns with a summary, which keeps what `focus` names."""
    return await call.session(id).compact(**asdict(body))


async def start_team(call: HttpCall, body: NewTeam) -> Started:
    """As `treadle team run`, in the daemon. The task is a session, so the other routes take it."""
    if (goal := body.goal or body.prompt) is None or (body.goal and body.prompt):
        raise UsageError("the body needs either `goal` or `prompt`")
    driver = await teams.start(
        call.runtime,
        goal,
        body.id,
        body.cwd,
        body.all_options(),
        CallerResources(env=body.env, detached=True),
        workers=body.workers,
        approve_plan=body.approve_plan,
        by_seat=body.seats,
    )
    await call.backend.supervisor.adopt(driver, body.env)
    return await started(call, driver.session.id)


async def get_team(call: HttpCall, id: str) -> TeamInfo:
    """A team's task, with the state and the cost of each step."""
    return await call.session(id).team()


async def pause_team(call: HttpCall, id: str, body: ForRun) -> SessionInfo:
    """Parks a task with all its seats. Resuming its session goes on from there."""
    await _require_run(call, id, body)
    await call.session(id).pause()
    return await get_session(call, id)


async def offer_environment(call: HttpCall, body: Shell) -> Empty:
    """Lends the daemon a shell's secrets, for the runs and loops that began with them."""
    await call.backend.supervisor.offer_environment(body.env)
    return Empty()


ROUTES = [
    Route("POST", "/api/environment", offer_environment),
    Route("POST", "/api/sessions", start_run, status=201),
    Route("GET", "/api/sessions", list_sessions),
    Route("GET", "/api/sessions/{id}", get_session),
    Route("DELETE", "/api/sessions/{id}", delete_session),
    Route("GET", "/api/sessions/{id}/result", get_result),
    Route("POST", "/api/sessions/{id}/messages", send_message),
    Route("POST", "/api/sessions/{id}/answer", answer_question),
    Route("POST", "/api/sessions/{id}/stop", stop_run),
    Route("POST", "/api/sessions/{id}/resume", resume_run),
    Route("GET", "/api/sessions/{id}/jobs", list_jobs),
    Route("GET", "/api/sessions/{id}/diff", get_diff),
    Route("GET", "/api/sessions/{id}/work", get_work),
    Route("POST", "/api/sessions/{id}/discard", discard_work),
    Route("POST", "/api/sessions/{id}/undo", undo_runs),
    Route("POST", "/api/sessions/{id}/merge", merge_worktree),
    Route("POST", "/api/sessions/{id}/hand-back", hand_back_work, status=201),
    Route("POST", "/api/sessions/{id}/pr", open_pull_request),
    Route("POST", "/api/sessions/{id}/fork", fork_session, status=201),
    Route("POST", "/api/sessions/{id}/compact", compact_session),
    Route("POST", "/api/teams", start_team, status=201),
    Route("GET", "/api/teams/{id}", get_team),
    Route("POST", "/api/teams/{id}/pause", pause_team),
]
