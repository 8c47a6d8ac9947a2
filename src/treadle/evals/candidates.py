"""Opens the source of an evaluation's tasks: once to check it, and again to take from it."""

import asyncio
from collections.abc import Collection, Iterator
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.evals.plan import Source, check_run_count
from treadle.evals.results import SkippedTask
from treadle.evals.sources.commits import from_commits
from treadle.evals.sources.file import count_tasks, from_file
from treadle.evals.sources.sessions import from_sessions
from treadle.evals.task import EvalTask
from treadle.goals.terms import terms_of
from treadle.runtime.runtime import Runtime
from treadle.util.files import digest

DEFAULT_TASKS = 10
# The skipped candidates that are recorded in one commit.
MAX_SKIPPED_AT_ONCE = 50

Candidates = Iterator[EvalTask | SkippedTask]


async def choose_source(
    runtime: Runtime,
    commits: int | None,
    sessions: int | None,
    file: str | None,
    settings: RunSettings,
) -> tuple[Source, str]:
    """Returns the source once it is known to be usable, and the digest of a file's content."""
    if sum(each is not None for each in (commits, sessions, file)) > 1:
        raise UsageError("give only one of --from-commits, --from-sessions and --tasks")
    if file is not None:
        path = Path(file).expanduser().absolute()
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is no regular file", "A resumed evaluation reads it again.")
        source = Source("file", await asyncio.to_thread(count_tasks, path), str(path))
    elif sessions is not None:
        source = Source("sessions", sessions)
    else:
        source = Source("commits", commits or DEFAULT_TASKS)
    # Opening a file of tasks asks git about each one.
    check_run_count(source.count)
    await open_source(runtime, source, settings, ())
    if source.kind == "commits" and not terms_of(settings).until:
        raise UsageError(
            "a task from a commit needs the command that runs the tests",
            "Give it, as in --until 'make test', or have `treadle init` put it in the config.",
        )
    return source, digest(Path(source.path).read_bytes()) if source.path else ""


async def open_source(
    runtime: Runtime, source: Source, settings: RunSettings, seen: Collection[str]
) -> Candidates:
    """Returns the candidates whose ids are not among those `seen`. Iterating over them blocks."""
    cwd, terms = Path(settings.cwd), terms_of(settings)
    until, goal, protect = terms.until, terms.goal, terms.protect
    if source.kind == "commits":
        found = await asyncio.to_thread(from_commits, cwd, until=until, goal=goal, protect=protect)
    elif source.kind == "sessions":
        found = await from_sessions(runtime, cwd, protect=protect)
    else:
        found = await asyncio.to_thread(
            lambda: from_file(
                Path(source.path),
                cwd=cwd,
                home=runtime.home,
                until=until,
                goal=goal,
                protect=protect,
            )
        )
    return unseen(found, seen)


def unseen(found: Candidates, seen: Collection[str]) -> Candidates:
    return (it for it in found if (it.id if isinstance(it, EvalTask) else it.task) not in seen)


def next_batch(source: Candidates) -> list[EvalTask | SkippedTask]:
    """Takes candidates up to the next task. It is empty once the source has no more."""
    batch: list[EvalTask | SkippedTask] = []
    for each in source:
        batch.append(each)
        if isinstance(each, EvalTask) or len(batch) == MAX_SKIPPED_AT_ONCE:
            break
    return batch
