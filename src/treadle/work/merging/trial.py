"""Tries a merge in a session that has no model, in a new worktree of the merged tree.

That worktree gets the user's ignored files and the set-up as any other does, and the sandbox of the
session whose work it is. A trial that a crash cut off is carried on by the next merge.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import Settled, TreadleError
from treadle.core.grant import Limits, RunSettings
from treadle.goals.setup import AS_ON_A_WORKER, HINT
from treadle.goals.terms import Terms, terms_of
from treadle.runtime.driver import Driver
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.runtime.variables import RestoredVariables
from treadle.sessions import variables
from treadle.sessions.caller import CallerResources
from treadle.sessions.settings import new_budget
from treadle.sessions.start import begin
from treadle.settings.options import Options
from treadle.settings.tables import WorkspaceConfig
from treadle.store import log, sessions
from treadle.store.sessions import MERGE_TRIAL, SessionRow
from treadle.work import trial_id
from treadle.work.merging.trial_feature import OUTCOME, PLAN, TrialOutcome, TrialPlan
from treadle.workspace.git import open_checkout
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.feature import BRANCH, COPIED

# Takes a line of progress, and whether it is worth keeping.
Show = Callable[[str, bool], Awaitable[None]]


class TrialFailed(TreadleError):
    """The trial ended before the hooks or the checks, as when the set-up fails."""


def as_options(terms: Terms) -> Options:
    """Returns the options of a run that has these terms."""
    return Options(
        until=list(terms.until) or None,
        goal=terms.goal or None,
        protect=list(terms.protect) or None,
        check_timeout=terms.seconds,
    )


async def run_trial(
    runtime: Runtime,
    row: SessionRow,
    worktree: Worktree,
    plan: TrialPlan,
    terms: Terms | None,
    show: Show,
) -> TrialOutcome:
    """Runs the hooks and the checks. The caller deletes the trial once it has used the outcome."""
    id, settings = trial_id(row.id), _settings(row, worktree, plan, terms)
    environment = await _environment(runtime, row, sets_up=terms is not None)
    earlier = await runtime.db.read(sessions.get, id)
    if earlier and await _can_go_on(runtime, earlier, settings):
        driver = await runtime.adopt(id, environment)
    else:
        await runtime.lifecycle.delete(id)
        # Once begun, it is stored, so that whoever is interrupted finds something to delete.
        starting = runtime.spawn(_start(runtime, id, worktree, settings, environment))
        try:
            driver = await asyncio.shield(starting)
        finally:
            await asyncio.wait([starting])
    if driver:
        await _follow(runtime, driver, show)
    if outcome := OUTCOME.get(await runtime.db.read(log.load, id)):
        return outcome
    ended = await runtime.db.read(sessions.find, id)
    if ended.status == "stopped":
        raise Settled("the merge's trial was stopped", "Nothing was changed.")
    raise TrialFailed(ended.text.removesuffix(f"\n  {HINT}") or f"the trial was {ended.status}")


def _settings(
    row: SessionRow, worktree: Worktree, plan: TrialPlan, terms: Terms | None
) -> RunSettings:
    assert worktree.origin
    had = row.settings.grant
    # A last run that only read has no say in how the checks of the one that wrote are run.
    # Nor has one whose `full` was meant for a worker's machine, and not for the user's.
    mode = "auto" if had.widest == "read-only" or row.fleet else had.widest
    grant = replace(
        had, mode=mode, after_plan=None, never_ask=True, limits=Limits(), role_limits=None
    )
    given = as_options(replace(terms, goal="")) if terms else {}
    settings = RunSettings(
        cwd=str(worktree.origin / Path(row.settings.cwd).relative_to(worktree.path)),
        model="",
        grant=grant,
        budget=new_budget(),
        options={"worktree": True, **{name: value for name, value in given.items() if value}},
        checkout=row.settings.checkout,
    )
    return PLAN.set(AS_ON_A_WORKER.set(settings, row.fleet or None), plan)


async def _environment(runtime: Runtime, row: SessionRow, *, sets_up: bool) -> RunEnvironment:
    """Returns the session's own variables and config, less all that acts or notifies."""
    project, caller = Path(row.settings.project), CallerResources()
    root = await runtime.db.read(sessions.find, row.root)
    if record := variables.stored_for(runtime.home, root):
        environment = await variables.restore(runtime, record, project, caller, root.id)
    else:
        environment = caller.environment(runtime, project)
    config = replace(environment.config, mcp={}, hooks=(), plugins=(), notify=None)
    config = config if sets_up else replace(config, workspace=WorkspaceConfig())
    # Nobody could be asked about a credential that is missing.
    kept = environment.variables and RestoredVariables(environment.variables.record)
    return replace(environment, config=config, variables=kept)


async def _can_go_on(runtime: Runtime, earlier: SessionRow, wanted: RunSettings) -> bool:
    had = earlier.settings
    if (PLAN.get(had), terms_of(had)) != (PLAN.get(wanted), terms_of(wanted)):
        return False
    state = await runtime.db.read(log.load, earlier.id)
    return bool(OUTCOME.get(state)) or not (earlier.finished or state.run.closing)


async def _start(
    runtime: Runtime,
    id: str,
    worktree: Worktree,
    settings: RunSettings,
    environment: RunEnvironment,
) -> Driver:
    plan = PLAN.get(settings)
    assert plan and worktree.origin
    git = await asyncio.to_thread(open_checkout, worktree.origin)
    commit = await asyncio.to_thread(
        git.text, "commit-tree", plan.tree, "-p", plan.onto, "-m", "Merge"
    )
    run = Draft(
        id,
        before=None,
        given=Options(),
        settings=settings,
        message=ev.Message("Try the merge."),
        environment=environment,
        detached=False,
        on_fleet=False,
        title="treadle merge",
        kind=MERGE_TRIAL,
        base=commit,
    )
    return await begin(runtime, run)


async def _follow(runtime: Runtime, driver: Driver, show: Show) -> None:
    async with aclosing(runtime.follow(driver.session.id, 0, driver.task)) as records:
        async for record in records:
            match record.event:
                case ev.Noted(BRANCH.name):
                    continue
                case ev.Noted(COPIED.name, _, text):
                    if text.startswith("preparing"):
                        await show(text, False)
                case ev.Noted(_, _, text) if text:
                    await show(text, True)
    await driver.left()
    if driver.error:
        raise driver.error
