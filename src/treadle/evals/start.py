"""Works an evaluation out from what the user asked for, and finds one that it would repeat."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from treadle.attempts import ATTEMPT_MODELS, ATTEMPTS, asks_for_attempts
from treadle.attempts.options import settled
from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.grant import UNATTENDED_COST_USD, Grant, Limits, Mode, RunSettings
from treadle.evals import candidates, outputs, submission, wording
from treadle.evals.isolation.copies import require_sandbox
from treadle.evals.members import check_variant
from treadle.evals.operations import describe_evaluation
from treadle.evals.plan import PLAN, EvalPlan, Variant, check_run_count
from treadle.evals.submission import Submission
from treadle.runtime.driver import Driver
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.lifecycle import Draft
from treadle.runtime.runtime import Runtime
from treadle.sessions import lease, variables
from treadle.sessions import start as runs
from treadle.sessions.caller import CallerResources
from treadle.sessions.settings import new_budget, settings_for
from treadle.sessions.validation import checked_id, working_directory
from treadle.settings import options as opt
from treadle.settings.acp import is_agent
from treadle.store import log, sessions
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow
from treadle.util.files import digest

DEFAULT_PARALLEL = 2
MAX_PARALLEL = 32
# What a run has where the user sets no limit. With attempts, each has that much money.
RUN_COST_USD = 3.0
RUN_SECONDS = 3600.0
# These need a person or another kind of answer.
REFUSED = ("plan", "schema", "manager", "input")
# These are about the evaluation as a whole.
FLEET_OPTIONS = ("fleet", "remote", "ref", "fleet_queue")
# Even from the config, these mean nothing in a task's copy.
DROPPED = (*REFUSED, *FLEET_OPTIONS, "worktree")


class EvalRequest(Value, frozen=True, kw_only=True):
    """What the user asks of an evaluation, besides the options of its runs."""

    commits: int | None = None
    sessions: int | None = None
    file: str | None = None
    models: Sequence[str] = ()
    roles: Sequence[str] = ()
    attempts: Sequence[int] = ()
    repeats: int = 1
    parallel: int = DEFAULT_PARALLEL
    max_run_cost: float | str | None = None
    predictions: str | None = None
    saved_tasks: str | None = None
    # Proves and lists the tasks, and runs none.
    dry_run: bool = False
    # Nobody will be there when it reaches a limit.
    unattended: bool = False


async def draft(
    runtime: Runtime,
    request: EvalRequest,
    name: str | None,
    cwd: str | os.PathLike[str] | None,
    options: opt.Options,
    caller: CallerResources,
) -> Draft:
    """Checks all that can be checked without running anything, and stores nothing."""
    _refuse_unfit_options(request, options)
    directory = working_directory(cwd or ".")
    environment = await variables.for_new_run(runtime, directory, caller, None)
    each_run = _without(options, "max_cost")
    # The config's `fleet` is about runs.
    on_fleet = bool(options.get("fleet"))
    proof = _proof_settings(environment, directory, each_run)
    runtime.lifecycle.check_options(proof, (), environment)
    source, contents = await candidates.choose_source(
        runtime, request.commits, request.sessions, request.file, proof
    )
    if not on_fleet:
        await require_sandbox(runtime)
    variants = await _variants(runtime, environment, directory, each_run, request)
    check_run_count(source.count * len(variants) * request.repeats)
    predictions, saved_tasks = outputs.destinations(
        request.predictions, request.saved_tasks, source.path
    )
    # Under another set-up, the tasks that were skipped might be fit.
    same = [source, contents, proof, variants, request.repeats, environment.config.workspace.setup]
    merged = opt.merged(environment.config.options, options)
    where = {key: value for key, value in merged.items() if on_fleet and key in FLEET_OPTIONS}
    same += [where] * on_fleet
    plan = EvalPlan(
        source=source,
        proof=proof,
        variants=tuple(variants),
        repeats=request.repeats,
        parallel=request.parallel,
        # A worker cannot write this machine's files.
        predictions="" if on_fleet else predictions,
        saved_tasks="" if on_fleet else saved_tasks,
        fingerprint=digest(msgspec.json.encode(same, order="sorted")),
    )
    asked = opt.limits_from(merged, Limits())
    limits = _limits(plan, asked, request.unattended, on_fleet)
    # It is the workers that have the keys, and they check the same before anything is spent.
    for variant in () if on_fleet or not (asked.cost_usd or asked.uncapped) else variants:
        await check_variant(environment, variant.settings.with_limits(limits))
    settings = PLAN.set(replace(_own_settings(plan, limits), options=where), plan)
    title = f"{'Evaluate' if variants else 'Prove'} {source}"
    return Draft(
        checked_id(name),
        before=None,
        given=options,
        settings=settings,
        message=ev.Message(f"{title}."),
        environment=environment,
        detached=caller.detached,
        on_fleet=on_fleet,
        title=title,
        kind=sessions.EVAL,
    )


def _refuse_unfit_options(request: EvalRequest, options: opt.Options) -> None:
    if unfit := [key for key in REFUSED if options.get(key)]:
        flag = unfit[0].replace("_", "-")
        raise UsageError(f"an evaluation takes no --{flag}", "Its runs work on their own.")
    if request.dry_run and request.predictions is not None:
        raise UsageError("--dry-run makes no predictions", "Leave one of the two out.")
    if not options.get("fleet") and (stray := [key for key in FLEET_OPTIONS if options.get(key)]):
        flag = stray[0].replace("_", "-")
        raise UsageError(f"--{flag} is for an evaluation on the fleet", "Add --fleet.")


def _proof_settings(
    environment: RunEnvironment, directory: Path, given: opt.Options
) -> RunSettings:
    """Returns the checks and the grant that every run has, with no model and no limit."""
    options = opt.merged(environment.config.options, given)
    kept = ("until", "goal", "protect", "check_timeout", "mode")
    values: Any = {key: value for key, value in options.items() if key in kept}
    settings = opt.settings_from(values | {"preflight": False}, str(directory), model="")
    return replace(settings, grant=replace(settings.grant, rules=environment.config.permissions))


async def _variants(
    runtime: Runtime,
    environment: RunEnvironment,
    directory: Path,
    given: opt.Options,
    request: EvalRequest,
) -> list[Variant]:
    """Returns what is compared, each name once. A dry run compares nothing."""
    if request.max_run_cost is not None:
        given = given | opt.validate_options({"max_cost": request.max_run_cost}, "--max-run-cost")
    every = [
        await _variant(runtime, environment, directory, given, choice)
        for choice in ([] if request.dry_run else _choices(request))
    ]
    return list({each.name: each for each in every}.values())


def _choices(request: EvalRequest) -> list[opt.Options]:
    """Returns every combination of the models, roles and attempts that were given."""
    given = {"model": request.models, "role": request.roles, "attempts": request.attempts}
    axes: dict[str, Any] = {key: dict.fromkeys(each) for key, each in given.items() if each}
    combinations = (
        dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())
    )
    return [opt.validate_options(each, "the flags") for each in combinations]


async def _variant(
    runtime: Runtime,
    environment: RunEnvironment,
    directory: Path,
    given: opt.Options,
    choice: opt.Options,
) -> Variant:
    # The config's cost is about the whole, and its fallbacks would work under another's name.
    usual = _without(environment.config.options, "max_cost", "fallbacks")
    config = replace(environment.config, options=usual)
    settings = await settings_for(
        runtime, replace(environment, config=config), directory, given | choice, None
    )
    if is_agent(settings.model):
        hint = "Its tools are its own, so nothing keeps the answer from it. Choose a model."
        raise UsageError(f"{settings.model} is another agent, and cannot be evaluated", hint)
    on_fleet = bool(given.get("fleet"))
    if asks_for_attempts(settings):
        message = ev.Message("")
        run = Draft("", None, given | choice, settings, message, environment, False, False, "")
        settings = await settled(run._replace(kind=sessions.EVAL, on_fleet=on_fleet))
    limits = settings.grant.limits
    limits = replace(limits, seconds=limits.seconds or RUN_SECONDS)
    if on_fleet and not (limits.cost_usd or limits.uncapped):
        # Only the workers can tell whether the model has a price.
        limits = replace(limits, default_cost_usd=RUN_COST_USD)
    elif not (limits.cost_usd or limits.uncapped):
        capped = settings.with_limits(replace(limits, cost_usd=RUN_COST_USD))
        limits = capped.grant.limits if await _can_hold(environment, capped) else limits
    options = {key: value for key, value in settings.options.items() if key not in DROPPED}
    settings = replace(settings.with_limits(limits), options=options, budget="")
    return Variant(_name(settings), settings)


def _name(settings: RunSettings) -> str:
    name = "+".join(dict.fromkeys(ATTEMPT_MODELS.get(settings) or [settings.model]))
    role, attempts = opt.ROLE.get(settings), ATTEMPTS.get(settings)
    return name + (f" as {role}" if role else "") + (f" x{attempts}" if attempts else "")


def _without(options: opt.Options, *keys: str) -> Any:
    return {key: value for key, value in options.items() if key not in keys}


async def _can_hold(environment: RunEnvironment, settings: RunSettings) -> bool:
    """Whether its models, which are known to be usable, have the prices that a cost limit needs."""
    try:
        await check_variant(environment, settings)
    except UsageError:
        return False
    return True


def _limits(plan: EvalPlan, asked: Limits, unattended: bool, on_fleet: bool) -> Limits:
    """Returns the limit on the whole: the user's, or else the one that the runs' limits imply."""
    if asked.cost_usd or asked.uncapped:
        return Limits(cost_usd=asked.cost_usd, uncapped=asked.uncapped)
    each = [variant.most_usd for variant in plan.variants]
    if not (each and all(each)):
        return Limits(default_cost_usd=UNATTENDED_COST_USD if on_fleet and each else None)
    # A run ends once it has spent its share, so its last request can pass that. One more share
    # covers those requests.
    known = list(filter(None, each))
    most = round(sum(known) * plan.source.count * plan.repeats + max(known), 6)
    if on_fleet:
        return Limits(default_cost_usd=min(most, UNATTENDED_COST_USD))
    return Limits(cost_usd=min(most, UNATTENDED_COST_USD) if unattended else most)


def _own_settings(plan: EvalPlan, limits: Limits) -> RunSettings:
    """Returns those of the evaluation's session, whose mode is the ceiling of its children's."""
    each = [*(variant.settings for variant in plan.variants), plan.proof]
    mode = max((settings.grant.mode for settings in each), key=get_args(Mode).index)
    grant = Grant(mode, limits=limits, rules=plan.proof.grant.rules, never_ask=True)
    return RunSettings(plan.proof.cwd, each[0].model, grant=grant, budget=new_budget())


async def begin(runtime: Runtime, run: Draft, *, beside_others: bool) -> Driver:
    """Starts an evaluation on this machine."""
    return await runs.begin(runtime, run, lambda tx: _require_new(tx, run, beside_others))


async def submit(runtime: Runtime, ready: Submission, *, beside_others: bool) -> None:
    """Queues an evaluation for the fleet's workers."""

    def write(tx: Tx) -> None:
        _require_new(tx, ready.run, beside_others)
        submission.store(tx, ready)

    await runtime.db.write(write)


def _require_new(tx: Tx, run: Draft, beside_others: bool) -> None:
    """The same evaluation may have begun while the user was being asked."""
    if sessions.by_id_or_name(tx, run.id):
        raise UsageError(f"there is already a session {run.id}", "Give it a new name.")
    if not beside_others and (same := _latest_like(tx, run, None)):
        _refuse_if_held(same)


async def find_unfinished(runtime: Runtime, run: Draft, name: str | None) -> str | None:
    """Returns the latest evaluation that was asked for the same runs, if it has some left."""
    row = await runtime.db.read(_latest_like, run, name)
    goes_on = row and (not row.finished or row.resumable or row.status == "stopped")
    return row.id if row and goes_on else None


def _latest_like(tx: Tx, run: Draft, name: str | None) -> SessionRow | None:
    wanted = PLAN.get(run.settings)
    assert wanted
    rows = sessions.roots(tx, run.settings.project, kind=sessions.EVAL)
    named = sessions.by_id_or_name(tx, name) if name else None
    for row in sorted(rows, key=lambda row: -row.created):
        plan = PLAN.get(row.settings)
        if plan and plan.fingerprint == wanted.fingerprint and (not name or row == named):
            return row
    return None


async def describe_rest(runtime: Runtime, id: str, limits: opt.LimitOptions) -> list[str]:
    """Says what is left of an unfinished evaluation, and what it may still spend."""
    row = await runtime.db.read(sessions.find, id)
    _refuse_if_held(row)
    found, plan = await describe_evaluation(runtime, id), PLAN.get(row.settings)
    assert plan
    return wording.rest(plan, found, opt.limits_from(limits, row.settings.grant.limits))


async def reopen(runtime: Runtime, id: str, run: Draft) -> None:
    """Readies an evaluation to be resumed, even a stopped one, as the new command would have it."""
    new = PLAN.get(run.settings)
    assert new

    def write(tx: Tx) -> None:
        _refuse_if_held(row := sessions.find(tx, id))
        old = PLAN.get(row.settings) or new
        files = new.predictions or old.predictions, new.saved_tasks or old.saved_tasks
        settings = PLAN.set(row.settings, replace(new, predictions=files[0], saved_tasks=files[1]))
        if row.finished:
            log.open_run(tx, lease.for_one_commit(tx, id), ev.RunStarted(settings, continues=True))
        elif settings != row.settings:
            lease.append(tx, id, ev.SettingsChanged(settings))

    await runtime.db.write(write)


def _refuse_if_held(row: SessionRow) -> None:
    if row.held:
        raise SessionBusy(
            f"the same evaluation is running already, as {row.id}",
            f"`treadle eval {row.id}` shows how it stands, and --fresh starts another.",
        )
