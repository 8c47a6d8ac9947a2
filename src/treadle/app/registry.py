"""Which features a session has. One that a run does not use is not even imported."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

from treadle.core.errors import UsageError
from treadle.runtime.environment import Place
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings.acp import is_agent
from treadle.settings.options import GOAL_OPTIONS, has_preflight
from treadle.settings.roles import LIMITS
from treadle.settings.validation import suggestion
from treadle.store import spend
from treadle.store.database import Tx
from treadle.store.sessions import CONSULT, SessionRow
from treadle.tools.ask import Ask
from treadle.tools.base import Tool
from treadle.tools.bash import Bash
from treadle.tools.edit import Edit
from treadle.tools.file_search import Find, Grep, Ls
from treadle.tools.read import Read
from treadle.tools.write import Write

# The order in which a model sees them. The sandbox puts its own `bash` in the place of this one.
BASIC_TOOLS: Sequence[Tool[Any]] = (Read(), Write(), Edit(), Bash(), Grep(), Find(), Ls(), Ask())
FEATURES_TOOLS = (
    "job",
    "agent",
    "todo",
    "give_up",
    "history",
    "fetch",
    "search",
    "apply_patch",
    "loop",
    "python",
    "vault_search",
    "vault_read",
    "vault_write",
)
TOOL_NAMES = (*(tool.name for tool in BASIC_TOOLS), *FEATURES_TOOLS)


class BasicTools(Feature):
    def tools(self) -> Sequence[Tool[Any]]:
        return BASIC_TOOLS


def features_of(session: Session) -> list[Feature]:
    modules = [import_module(f"treadle.{name}") for name, on in _wanted(session).items() if on]
    return [BasicTools(session), *(each for m in modules for each in m.features(session))]


def _wanted(session: Session) -> dict[str, object]:
    """Each feature's module, in the order in which they are asked, and whether the run uses it."""
    config, settings = session.place.config, session.state.settings
    kept = session.place.environment
    # A team's task has files and no model.
    is_task, has_files = session.row.kind == "team", session.row.kind != CONSULT
    works = has_files and not is_task
    # A team's task verifies its goals itself.
    has_goals = not is_task and any(map(settings.options.get, GOAL_OPTIONS))
    return {
        "runtime.changed_credentials": kept and kept.unmatched,
        "teams.cleanup": is_task,
        "goals.stopping": has_goals,
        # Its question comes before the set-up and the checks.
        "sandbox.availability": has_files,
        # It has to account for what it made before the worktree is committed.
        "goals.setup": has_files and settings.checkout and config.workspace.setup,
        # The first to open, since the others read the directory that it may have to make again.
        "worktrees.feature": has_files and settings.checkout,
        # The others find a command's commits in the repository.
        "sandbox.worktree_git": has_files and settings.checkout,
        "undo.feature": has_files and session.row.kind != "worker",
        # It goes by the snapshot that has just been taken. A worktree holds only copies.
        "undo.large_files": has_files and session.row.kind != "worker" and not settings.checkout,
        "undo.git_objects": has_files and not settings.checkout,
        "runtime.cost_caps": session.row.detached and not settings.delegated,
        "subagents.limits": settings.delegated and LIMITS in settings.options,
        "runtime.weak_replies": not is_task,
        "subagents.feature": works,
        "runtime.compaction.feature": True,
        "runtime.prompt_context": True,
        "runtime.masking": True,
        "runtime.permissions": True,
        "runtime.restored_store": has_files,
        "cleanup.feature": not session.row.parent,
        "sandbox.feature": True,
        # After the sandbox, since it tells the model what that withholds.
        "sandbox.credentials": True,
        "runtime.fetch_guard": not is_task,
        "runtime.builtin_tools": works,
        "kernel.feature": works,
        "mcp.feature": works and config.mcp,
        "hooks.feature": config.hooks,
        "runtime.plugins": works and config.plugins,
        "loops.propose_tool": session.row.kind == "chat" and "loop" not in settings.options,
        "teams.planner": session.row.kind == "planner",
        "teams.room": "seat" in settings.options,
        "vault.feature": works and config.vault,
        "teams.manager.feature": works and settings.options.get("manager"),
        "goals.judge": session.row.kind == "judge",
        "goals.structured": "schema" in settings.options,
        # The last to be asked before an ending, so that no other feature works after a pass.
        "goals.feature": has_goals,
        # It examines and publishes what has passed.
        "loops.feature": has_files and "loop" in settings.options,
        # After a loop's condition, which may find that there is no work.
        "teams.preflight" if is_task else "goals.preflight": has_preflight(settings),
        # These stand in for the model, so every other feature has its turn first.
        "onboarding.trial": session.row.kind == "trial",
        "external_agents.feature": not is_task and (config.acp or is_agent(settings.model)),
        "teams.feature": is_task,
    }


def record_ending(tx: Tx, row: SessionRow) -> None:
    """Closes what the run stood for. `row` already has the ending, which commits with this."""
    if spend.loop_of(row.settings.budget):
        from treadle.store import firings

        firings.end_run(tx, row)
    if row.kind == "team":
        from treadle.store import managed

        managed.end_run(tx, row)


def check_tool_names(names: Iterable[str], place: Place) -> None:
    """The tools of servers and plug-ins are not known until a run has opened them."""
    known = {*TOOL_NAMES, *(tool.name for tool in place.extra_tools)}
    for name in names:
        if name not in known and not name.startswith("mcp__") and not place.config.plugins:
            raise UsageError(f"there is no tool named {name!r}", suggestion(name, known))
