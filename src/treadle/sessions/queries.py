"""Sessions and jobs as `--json`, the API and the library give them."""

from datetime import UTC, datetime

from treadle.core.content import Value
from treadle.core.events import Status
from treadle.core.grant import Mode
from treadle.runtime import child_runs
from treadle.runtime.runtime import Runtime
from treadle.store import jobs, sessions
from treadle.store.sessions import SessionRow


class SessionInfo(Value, frozen=True):
    id: str
    status: Status
    title: str
    cwd: str
    worktree: str | None
    model: str
    mode: Mode
    detached: bool
    obstacle: str | None
    created: str
    updated: str


class JobInfo(Value, frozen=True):
    """A background command, which has an `output` file, or a `child` session."""

    session: str
    id: str
    kind: str
    label: str
    status: str
    service: bool
    started: str
    output: str | None
    child: str | None


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")


def describe_session(row: SessionRow) -> SessionInfo:
    return SessionInfo(
        id=row.id,
        status=row.status,
        title=row.title,
        cwd=row.settings.project,
        worktree=row.settings.checkout and row.settings.cwd,
        model=row.settings.model,
        mode=row.settings.grant.mode,
        detached=row.detached,
        obstacle=row.obstacle,
        created=timestamp(row.created),
        updated=timestamp(row.updated),
    )


async def list_jobs(runtime: Runtime, session: str | None) -> list[JobInfo]:
    """All of one session's jobs or, with none named, those of any session that are still open."""
    if session is None:
        rows = await runtime.db.read(jobs.all_open)
    else:
        rows = await runtime.db.read(lambda tx: jobs.under(tx, sessions.find(tx, session).id))
    return [await _describe_job(runtime, row) for row in rows]


async def _describe_job(runtime: Runtime, row: jobs.JobRow) -> JobInfo:
    job, output, child = row.started, None, None
    if job.kind == "agent":
        child = child_runs.session_of(job)
        found = await runtime.db.read(sessions.get, child)
        status: str = found.status if found else "lost"
    else:
        command = runtime.keepers.job(job.key)
        facts, output = command.state(), str(command.output_path)
        runs = not facts.gone and (job.service or facts.exit is None)
        status = "running" if runs else str(facts.exit or "lost")
    return JobInfo(
        session=row.session,
        id=job.id,
        kind=job.kind,
        label=job.label,
        status=row.outcome or status,
        service=job.service,
        started=timestamp(row.at),
        output=output,
        child=child,
    )
