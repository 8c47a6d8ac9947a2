"""`treadle init`'s trial: a run with no model, which ends after its set-up and first checks.

It is an ordinary session in a fresh worktree, so it meets the sandbox as a night's run would.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.goals.preflight import PREFLIGHT_REPORT
from treadle.goals.setup import HINT
from treadle.onboarding.proposal import SetupProposal
from treadle.runtime import questions, variables
from treadle.runtime.driver import Driver
from treadle.runtime.feature import Feature
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.sandbox.allowed_hosts import TOKENS
from treadle.sessions.settings import new_budget
from treadle.sessions.start import begin
from treadle.sessions.validation import new_id
from treadle.settings import options as opt
from treadle.settings.tables import WorkspaceConfig
from treadle.store import log
from treadle.store.sessions import INIT_TRIAL
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.lifecycle import destroy_worktree
from treadle.worktrees.feature import BRANCH, worktree_for


class TrialResult(NamedTuple):
    # One of a check's outcomes before the first request, or "not run".
    outcome: str
    # The hosts that the user allowed meanwhile.
    allowed: list[str]
    trouble: str


class TrialFeature(Feature):
    async def take_turn(self) -> bool:
        """Stops the run. Completing would verify the work, and so run the check a second time."""
        await self.session.commit(ev.Closing("stopped"))
        return True


async def start(runtime: Runtime, root: Path, proposal: SetupProposal) -> Driver:
    """Starts a trial. Nothing of the config takes part but its sandbox and its rules."""
    environment = runtime.environment(root, attended=True)
    config = replace(
        environment.config,
        workspace=WorkspaceConfig(proposal.setup),
        sandbox=replace(
            environment.config.sandbox, hosts=(*environment.config.sandbox.hosts, *proposal.hosts)
        ),
        mcp={},
        hooks=(),
        plugins=(),
        notify=None,
    )
    options = opt.Options(until=proposal.check, worktree=True)
    settings = opt.settings_from(options, str(root), model="")
    grant = replace(settings.grant, rules=config.permissions)
    run = Draft(
        f"init-{new_id()}",
        before=None,
        given=options,
        settings=replace(settings, grant=grant, budget=new_budget()),
        message=ev.Message("Try the project's check."),
        environment=replace(environment, config=config),
        detached=False,
        on_fleet=False,
        title="treadle init",
        kind=INIT_TRIAL,
    )
    return await begin(runtime, run)


async def follow(
    runtime: Runtime,
    driver: Driver,
    show: Callable[[ev.Record], None],
    settle: Callable[[ev.Question], Awaitable[None]],
) -> TrialResult:
    """Shows a trial's progress, has its questions settled, and says how it went."""
    outcome = "not run"
    wanted: list[str] = []
    allowed: list[str] = []
    async with aclosing(runtime.follow(driver.session.id, 0, driver.task)) as records:
        async for record in records:
            match event := record.event:
                case ev.Question():
                    wanted = [host for host in questions.hosts_in(event) if host != TOKENS]
                    await settle(event)
                case ev.Answered(answer=questions.ALLOW | questions.ALWAYS):
                    allowed += wanted
                case ev.Noted(PREFLIGHT_REPORT.name, value):
                    report = PREFLIGHT_REPORT.decode(value)
                    outcome = report.checks[0].outcome if report else outcome
                case ev.Message() | ev.Noted(BRANCH.name):
                    # No model reads the one, and the other is about to be deleted.
                    continue
            show(record)
    await driver.left()
    return TrialResult(outcome, allowed, driver.result().text.removesuffix(f"\n  {HINT}"))


def asks_for_tokens(question: ev.Question) -> bool:
    return TOKENS in questions.hosts_in(question)


async def delete(runtime: Runtime, id: str) -> None:
    """Deletes a trial that has ended. Whatever its commands wrote is nobody's work."""
    with suppress(GitError):
        await asyncio.to_thread(destroy_worktree, worktree_for(runtime.home, id))
        await runtime.db.write(log.delete, id)
        variables.path_of(runtime.home, id).unlink(missing_ok=True)
