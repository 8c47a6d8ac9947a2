"""`treadle init`'s trial: a run with no model, which ends after its set-up and first checks.

It is an ordinary session in a fresh worktree, so it meets the sandbox as a night's run would.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.onboarding.proposal import SetupProposal
from treadle.runtime import variables
from treadle.runtime.driver import Driver
from treadle.runtime.feature import Feature
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.runtime.session import Session
from treadle.sessions.settings import new_budget
from treadle.sessions.start import begin
from treadle.sessions.validation import new_id
from treadle.settings import options as opt
from treadle.settings.tables import WorkspaceConfig
from treadle.store import log
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.lifecycle import destroy_worktree
from treadle.worktrees.feature import worktree_for

KIND = "trial"


class TrialFeature(Feature):
    async def take_turn(self) -> bool:
        """Stops the run. Completing would verify the work, and so run the check a second time."""
        await self.session.commit(ev.Closing("stopped"))
        return True


async def start(runtime: Runtime, root: Path, proposal: SetupProposal) -> Driver:
    """Starts a trial. Nothing of the config takes part but its sandbox and its rules."""
    place = runtime.place(root, attended=True)
    config = replace(
        place.config,
        workspace=WorkspaceConfig(proposal.setup),
        sandbox=replace(place.config.sandbox, hosts=(*place.config.sandbox.hosts, *proposal.hosts)),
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
        place=replace(place, config=config),
        detached=False,
        on_fleet=False,
        title="treadle init",
        kind=KIND,
    )
    return await begin(runtime, run)


async def delete(runtime: Runtime, id: str) -> None:
    """Deletes a trial that has ended. Whatever its commands wrote is nobody's work."""
    with suppress(GitError):
        await asyncio.to_thread(destroy_worktree, worktree_for(runtime.home, id))
        await runtime.db.write(log.delete, id)
        variables.path_of(runtime.home, id).unlink(missing_ok=True)


def features(session: Session) -> list[Feature]:
    return [TrialFeature(session)]
