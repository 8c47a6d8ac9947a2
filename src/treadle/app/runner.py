"""`Runner` and `run`, with which a program starts and resumes sessions."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self, Unpack

from msgspec.structs import asdict

from treadle.app.wiring import DEFAULT_CAPACITY, open_runtime
from treadle.client import queries
from treadle.client.session import Run, Session, resume_run, run_of
from treadle.core.errors import AtCapacity, UsageError
from treadle.runtime.result import Result
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.queries import describe_session
from treadle.sessions.start import start
from treadle.sessions.validation import check_argument, checks_arguments
from treadle.settings import options as opt
from treadle.settings.validation import checked
from treadle.tools.base import Tool
from treadle.util.collector import seldom_collected

if TYPE_CHECKING:
    from treadle.review.operations import Review

PathLike = str | os.PathLike[str]


class Runner:
    """Drives sessions inside an `async with` block.

    Leaving the block lets go of unfinished runs: their commands go on, and they can be resumed.
    At most `capacity` sessions work at once. `env` replaces the process's environment.
    """

    def __init__(
        self,
        *,
        home: PathLike | None = None,
        env: Mapping[str, str] | None = None,
        capacity: int = DEFAULT_CAPACITY,
    ) -> None:
        if not isinstance(home, os.PathLike):
            check_argument("home", home, str | None)
        check_argument("env", env, Mapping[str, str] | None)
        check_argument("capacity", capacity, int)
        if capacity < 1:
            raise UsageError(f"the capacity must be at least 1, not {capacity}")
        self._arguments = (home, env, capacity)
        self._exits = AsyncExitStack()
        self._opened: Runtime | None = None
        self._starting = 0

    async def __aenter__(self) -> Self:
        self._opened = await self._exits.enter_async_context(open_runtime(*self._arguments))
        self._exits.enter_context(seldom_collected())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._opened = None
        await self._exits.aclose()

    @property
    def _runtime(self) -> Runtime:
        if self._opened is None:
            raise UsageError("the runner is not open", "Use it in an `async with` block.")
        return self._opened

    @checks_arguments
    async def start(
        self,
        prompt: str,
        *,
        session: str | None = None,
        cwd: PathLike | None = None,
        images: Sequence[PathLike | bytes] = (),
        extra_tools: Sequence[Tool[Any]] = (),
        attended: bool = False,
        queue: bool = True,
        output_type: Any = None,
        **options: Unpack[opt.Options],
    ) -> Run:
        """Stores the prompt and returns. `session` is created, or continued if it exists.

        `images` are the contents of image files, or their paths from `cwd`.
        An `attended` run waits for the answer to a question; any other returns from `wait` with it.
        With `queue=False`, a full runner raises `AtCapacity`.
        With an `output_type`, the result's `value` is one of that type.
        """
        runtime, given = self._runtime, opt.validate_options(options, "start()")
        if output_type is not None:
            from treadle.goals.structured import schema_of

            if "schema" in given:
                raise UsageError("output_type and schema both describe the answer", "Give one.")
            given["schema"] = schema_of(output_type)
        if not queue and self._starting >= runtime.slots.free:
            raise AtCapacity(f"the runner is at its capacity of {runtime.slots.capacity}")
        caller = CallerResources(_checked(extra_tools), attended=attended, output_type=output_type)
        self._starting += 1
        try:
            driver = await start(runtime, prompt, session, cwd, given, caller, images)
        finally:
            self._starting -= 1
        return run_of(driver)

    @checks_arguments
    async def start_team(
        self,
        task: str,
        *,
        session: str | None = None,
        cwd: PathLike | None = None,
        workers: int | None = None,
        approve_plan: bool = False,
        seats: dict[str, dict[str, Any]] | None = None,
        attended: bool = False,
        **options: Unpack[opt.Options],
    ) -> Run:
        """Has a planner, workers and reviewers do the task on a branch, as `treadle team run` does.

        `seats` overrides the settings of the roles, as in `{"worker": {"max_steps": 40}}`.
        """
        from treadle.teams import operations

        driver = await operations.start(
            self._runtime,
            task,
            session,
            cwd,
            opt.validate_options(options, "start_team()"),
            CallerResources(attended=attended),
            workers=workers,
            approve_plan=approve_plan,
            by_seat=seats,
        )
        return run_of(driver)

    @checks_arguments
    async def review(
        self,
        of: str | None = None,
        *,
        base: str | None = None,
        commit: str | None = None,
        session: str | None = None,
        cwd: PathLike | None = None,
        **options: Unpack[opt.Options],
    ) -> "Review":
        """Reviews the uncommitted changes, or the session `of`, as `treadle review` does.

        It returns when the review has ended or parked. `session` names the review's own session.
        An `of` that is itself a review is carried on, or gives its result again.
        """
        from treadle.review import operations

        runtime, given = self._runtime, opt.validate_options(options, "review()")
        target, caller = operations.Target(of, base, commit), CallerResources()
        if id := await operations.earlier_review(runtime, target):
            run = await resume_run(runtime, id, given, caller)
        else:
            started = await operations.start(runtime, target, session, cwd, given, caller)
            if isinstance(started, operations.Review):
                return started
            run = run_of(started)
        return await operations.describe_review(runtime, (await run.wait()).session)

    @checks_arguments
    async def resume(
        self,
        session: str,
        *,
        extra_tools: Sequence[Tool[Any]] = (),
        attended: bool = False,
        output_type: Any = None,
        **limits: Unpack[opt.LimitOptions],
    ) -> Run:
        """Carries a run on with its recorded settings. A finished one gives its result again."""
        given = checked(limits, opt.LimitOptions, "resume()")
        caller = CallerResources(_checked(extra_tools), attended=attended, output_type=output_type)
        return await resume_run(self._runtime, session, given, caller)

    def session(self, id: str) -> Session:
        """Gives a handle on a session, by its id or a unique beginning of it."""
        return Session(self._runtime, id)

    async def sessions(self) -> list[dict[str, Any]]:
        """Lists the root sessions, newest first, as `treadle sessions --json` does."""
        return [asdict(describe_session(row)) for row in await queries.roots(self._runtime)]


def _checked(tools: Sequence[Tool[Any]]) -> Sequence[Tool[Any]]:
    check_argument("extra_tools", tools, Sequence[Any])
    for tool in tools:
        if not isinstance(tool, Tool):
            raise UsageError(f"{tool!r} is not a tool", "Decorate the function with @treadle.tool.")
    if len({tool.name for tool in tools}) < len(tools):
        raise UsageError("two of the extra tools have one name", "Rename one of them.")
    return tuple(tools)


def run(
    prompt: str,
    *,
    session: str | None = None,
    cwd: PathLike | None = None,
    images: Sequence[PathLike | bytes] = (),
    extra_tools: Sequence[Tool[Any]] = (),
    output_type: Any = None,
    **options: Unpack[opt.Options],
) -> Result:
    """Runs a prompt until it ends or parks. In async code, use `Runner`."""

    async def main() -> Result:
        async with Runner() as runner:
            started = await runner.start(
                prompt,
                session=session,
                cwd=cwd,
                images=images,
                extra_tools=extra_tools,
                output_type=output_type,
                **options,
            )
            return await started.wait()

    if asyncio._get_running_loop():
        raise UsageError(
            "treadle.run() blocks", "In async code, use `async with treadle.Runner()`."
        )
    return asyncio.run(main())
