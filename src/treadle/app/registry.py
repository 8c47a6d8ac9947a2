"""The table of features: when each takes part in a run, and in which order they are asked.

A feature's modules are imported only by a run that uses them. Only its package is imported here,
for the options and notes that it declares.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pkgutil import resolve_name
from typing import NamedTuple

from msgspec.structs import replace

from treadle.attempts import CANDIDATES, runs_attempts
from treadle.core.grant import RunSettings
from treadle.core.variables import Env
from treadle.goals import has_preflight
from treadle.lessons import PROPOSE_LESSONS
from treadle.loops import FIRING
from treadle.runtime import workspace_overview
from treadle.runtime.feature import Feature
from treadle.runtime.offered_tools import BASIC_TOOLS
from treadle.runtime.session import Session
from treadle.settings.acp import is_agent
from treadle.settings.config import Config
from treadle.settings.options import PREPARATION, SCHEMA, has_goals
from treadle.store import spend
from treadle.store.sessions import (
    ATTEMPT,
    CONSULT,
    EVAL,
    EVAL_PROOF,
    EVAL_RUN,
    INIT_TRIAL,
    JUDGE,
    MERGE_TRIAL,
    PLANNER,
    REVIEW,
    TEAM,
    WORKER,
    SessionRow,
)
from treadle.teams import MANAGER, SEAT
from treadle.tools.todo import Todo


class RunShape(NamedTuple):
    """What decides whether a run has a feature."""

    row: SessionRow
    settings: RunSettings
    config: Config
    lacks_variables: bool
    may_trace: bool = False
    on_worker: bool = False

    @property
    def has_files(self) -> bool:
        return self.row.kind not in (CONSULT, EVAL)

    @property
    def has_model(self) -> bool:
        """These take their own turns, and ask no model."""
        return self.row.kind not in (TEAM, MERGE_TRIAL, EVAL, EVAL_PROOF)

    @property
    def works(self) -> bool:
        return self.has_files and self.has_model

    @property
    def is_open(self) -> bool:
        """Whether it has no seal, and so may use the user's servers, hooks, plug-ins and notes."""
        return self.settings.grant.seal is None

    @property
    def reviews(self) -> bool:
        return self.row.kind == REVIEW

    @property
    def is_users(self) -> bool:
        """Whether it is the user's own work in their project, and no part of something else."""
        is_part = self.row.parent or self.settings.delegated or not self.is_open
        return self.has_files and not is_part and self.row.kind not in (MERGE_TRIAL, REVIEW)

    @property
    def chooses(self) -> bool:
        return CANDIDATES.get(self.settings) is not None

    @property
    def in_worktree(self) -> bool:
        return self.has_files and bool(self.settings.checkout)

    @property
    def in_checkout(self) -> bool:
        return self.has_files and not self.settings.checkout

    @property
    def sets_up(self) -> bool:
        """An attempt gets a copy of what its parent's set-up made."""
        return self.in_worktree and bool(self.config.workspace.setup) and self.row.kind != ATTEMPT

    @property
    def has_attempts(self) -> bool:
        return self.works and runs_attempts(self.settings)

    @property
    def may_learn(self) -> bool:
        is_users = self.is_open and not self.row.parent and not self.row.fleet and not self.reviews
        return bool(PROPOSE_LESSONS.get(self.settings)) and self.works and is_users

    @property
    def leaves_work(self) -> bool:
        """Whether it ends with a branch or a verdict. A team's seats leave theirs to the task."""
        others = (PLANNER, WORKER, JUDGE, MERGE_TRIAL, REVIEW, EVAL_PROOF)
        is_own = self.has_files and self.row.kind not in others
        return is_own and (self.in_worktree or has_goals(self.settings))


class Row(NamedTuple):
    # `module:name` of the feature's class, or of a function that returns a list of features.
    maker: str
    when: Callable[[RunShape], object] = lambda run: True
    # The names of its tools that `--tools` accepts.
    tools: Sequence[str] = ()


TRACING = Row("tracing.feature:features", lambda run: run.may_trace)
FEATURES = (
    # It sees the ending of a run whose other features could not open.
    TRACING,
    Row("runtime.offered_tools:BasicTools", tools=[tool.name for tool in BASIC_TOOLS]),
    Row("runtime.changed_credentials:UnconfinedCommands", lambda run: run.lacks_variables),
    Row("teams.feature:TaskCleanup", lambda run: run.row.kind == TEAM),
    Row("goals.feature:StopChecks", lambda run: run.has_model and has_goals(run.settings)),
    # Its question comes before the set-up and the checks.
    Row("sandbox.availability:NoSandbox", lambda run: run.has_files),
    # It has to account for what it made before the worktree is committed.
    Row("goals.setup:features", lambda run: run.sets_up and run.is_open),
    Row(
        "goals.clone_setup:features",
        lambda run: run.has_files and run.is_open and PREPARATION.get(run.settings),
    ),
    # A run that is cut off takes an attempt that has passed, before its worktree is committed.
    Row("attempts.feature:Salvage", lambda run: run.has_attempts),
    # It comes before undo's record of a command, and before the worktree's commit.
    Row("sandbox.feature:ClosedFiles", lambda run: run.works),
    # The first to open, since the others read the directory that it may have to make again.
    Row("worktrees.feature:features", lambda run: run.in_worktree and not run.reviews),
    Row("review.feature:Reviewing", lambda run: run.reviews),
    # The others find a command's commits in the repository.
    Row("sandbox.worktree_git:Publishing", lambda run: run.in_worktree),
    Row(
        "undo.feature:UndoFeature",
        lambda run: run.has_files and run.row.kind not in (WORKER, MERGE_TRIAL, REVIEW, EVAL_PROOF),
    ),
    # It goes by the snapshot that has just been taken. A worktree holds only copies.
    Row("undo.protection:LargeFiles", lambda run: run.in_checkout and run.row.kind != WORKER),
    Row("undo.protection:GitObjects", lambda run: run.in_checkout),
    Row(
        "runtime.cost_caps:DefaultCostLimit",
        lambda run: run.row.detached and not run.settings.delegated,
    ),
    Row(
        "subagents.feature:RoleLimits",
        lambda run: (
            run.settings.delegated and run.settings.grant.role_limits and not run.has_attempts
        ),
    ),
    Row("runtime.weak_replies:RefusedCalls", lambda run: run.has_model),
    Row("runtime.circling:Circling", lambda run: run.has_model),
    Row("subagents.feature:Agents", lambda run: run.works, tools=("job", "agent")),
    Row("clones.job_output:JobTails", lambda run: run.works and run.on_worker),
    Row("runtime.compaction.feature:TodoList", tools=(Todo.name,)),
    Row("runtime.compaction.feature:CompactionFeature", tools=("history",)),
    # A review's files are those of the change, which has no say in how it is reviewed.
    Row("runtime.prompt_context:InstructionFiles", lambda run: not run.reviews),
    Row("runtime.prompt_context:Skills", lambda run: not run.reviews),
    Row("runtime.prompt_context:RolePrompt"),
    Row("runtime.left_out:LeftOut", lambda run: run.is_users),
    Row("runtime.masking:Masking"),
    Row("runtime.permissions:RuleSpelling"),
    Row("runtime.plan_mode:PlanMode"),
    Row("runtime.restored_store:RestoredStore", lambda run: run.has_files),
    Row(
        "cleanup.feature:DailyCleanup",
        lambda run: not run.row.parent and run.row.kind != MERGE_TRIAL,
    ),
    Row("sandbox.feature:Sandbox"),
    # After the sandbox, since it tells the model what that withholds.
    Row("sandbox.credentials:Credentials"),
    Row("runtime.fetch_guard:UnnamedSites", lambda run: run.has_model),
    Row(
        "runtime.offered_tools:ExtraTools",
        lambda run: run.works,
        tools=("give_up", "fetch", "search", "apply_patch"),
    ),
    Row("kernel.feature:KernelFeature", lambda run: run.works, tools=("python",)),
    Row("mcp.feature:Mcp", lambda run: run.works and run.is_open and run.config.mcp),
    Row("hooks.feature:Hooks", lambda run: run.is_open and run.config.hooks),
    Row("hooks.claude_feature:features", lambda run: run.is_open and run.config.claude_hooks),
    Row(
        "runtime.offered_tools:PluginTools",
        lambda run: run.works and run.is_open and run.config.plugins,
    ),
    Row(
        "loops.propose_tool:LoopProposals",
        lambda run: run.row.kind == "chat" and run.is_open and not FIRING.get(run.settings),
        tools=("loop",),
    ),
    Row("teams.planner:Planner", lambda run: run.row.kind == PLANNER),
    Row("teams.room:TeamRoom", lambda run: SEAT.get(run.settings)),
    Row(
        "vault.feature:features",
        lambda run: run.works and run.is_open and run.config.vault,
        tools=("vault_search", "vault_read", "vault_write"),
    ),
    Row("teams.manager.feature:Managing", lambda run: run.works and MANAGER.get(run.settings)),
    Row("goals.judge:Judging", lambda run: run.row.kind == JUDGE and not run.chooses),
    Row("attempts.judge:Choosing", lambda run: run.chooses),
    Row("goals.structured:Structured", lambda run: SCHEMA.get(run.settings) is not None),
    # The last to be asked before an ending, so that no other feature works after a pass.
    # A team's task verifies its goals itself.
    Row("goals.feature:Goal", lambda run: run.has_model and has_goals(run.settings)),
    # It examines and publishes what has passed.
    Row("loops.feature:features", lambda run: run.has_files and FIRING.get(run.settings)),
    Row(
        "loops.feature:LoopAttempt",
        lambda run: run.row.kind == ATTEMPT and spend.loop_of(run.settings.budget),
    ),
    # After a loop's condition, which may find that there is no work.
    Row("goals.preflight:Preflight", lambda run: run.has_model and has_preflight(run.settings)),
    Row(
        "teams.feature:TaskPreflight",
        lambda run: run.row.kind == TEAM and has_preflight(run.settings),
    ),
    # These stand in for the model, so every other feature has its turn first.
    Row("attempts.feature:Attempting", lambda run: run.has_attempts),
    Row("work.merging.trial_feature:MergeTrial", lambda run: run.row.kind == MERGE_TRIAL),
    Row("evals.proofs:TaskProver", lambda run: run.row.kind == EVAL_PROOF),
    Row("evals.feature:features", lambda run: run.row.kind == EVAL),
    Row("onboarding.trial:TrialFeature", lambda run: run.row.kind == INIT_TRIAL),
    Row(
        "external_agents.feature:ExternalAgent",
        lambda run: run.has_model and (run.config.acp or is_agent(run.settings.model)),
    ),
    Row("teams.feature:Team", lambda run: run.row.kind == TEAM),
    # It goes by the commit that the worktree has made of the run's work.
    Row("work.feature:WorkFeature", lambda run: run.leaves_work),
    Row("lessons.feature:LessonProposals", lambda run: run.may_learn),
    Row("evals.members:ScoredRun", lambda run: run.row.kind == EVAL_RUN),
    # It takes the place of the others' tools.
    Row(
        "runtime.role_tools:RoleTools",
        lambda run: run.settings.grant.without_tools or run.settings.grant.only,
    ),
)

# A process has to know every key in order to fork or undo, even of features that it never opens.
# Tracing has none that a fork or an undo would keep.
for _row in FEATURES:
    if _row is not TRACING:
        import_module(f"treadle.{_row.maker.partition('.')[0]}")


def tool_names() -> set[str]:
    """Returns the names of the features' tools that `--tools` accepts."""
    return {name for row in FEATURES for name in row.tools}


def may_trace(env: Env) -> bool:
    """Whether the variables, or a program that has loaded the SDK, could be asking for traces."""
    return "opentelemetry.sdk.trace" in sys.modules or any(name[:5] == "OTEL_" for name in env)


def features_of(session: Session) -> list[Feature]:
    if given := PREPARATION.get(session.state.settings):
        from treadle.settings.preparation import applied

        config = applied(session.environment.config, given)
        session.environment = replace(session.environment, config=config)
    environment = session.environment
    lacks_variables = bool(environment.variables and environment.variables.unmatched)
    run = RunShape(session.row, session.state.settings, environment.config, lacks_variables)
    run = run._replace(may_trace=may_trace(environment.env), on_worker=session.runtime.is_worker)
    if run.works and run.in_checkout and not session.state.context:
        # Git works while the features load.
        workspace_overview.start_describing(session)
    made = [resolve_name(f"treadle.{row.maker}")(session) for row in FEATURES if row.when(run)]
    return [one for each in made for one in (each if isinstance(each, list) else [each])]
