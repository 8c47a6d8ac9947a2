"""Which features a session has. One that a run does not use is not even imported."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

from treadle.core.errors import UsageError
from treadle.runtime.feature import Feature
from treadle.runtime.place import Place
from treadle.runtime.session import Session
from treadle.settings.acp import is_agent
from treadle.settings.options import GOAL_OPTIONS, has_preflight
from treadle.settings.reading import suggestion
from treadle.settings.roles import LIMITS
from treadle.store import spend
from treadle.store.database import Tx
from treadle.store.sessions import CONSULT, SessionRow
from treadle.tools.ask import Ask
from treadle.tools.base import Tool
from treadle.tools.bash import Bash
from treadle.tools.edit import Edit
from treadle.tools.find import Find
from treadle.tools.grep import Grep
from treadle.tools.ls import Ls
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
        "runtime.lost_credentials": kept and kept.unmatched,
        "teams.tidying": is_task,
        "goals.stopping": has_goals,
        # Its question comes before the set-up and the checks.
        "runtime.no_sandbox": has_files,
        # It has to account for what it made before the worktree is committed.
        "goals.setup": has_files and settings.checkout and config.workspace.setup,
        # The first to open, since the others read the directory that it may have to make again.
        "runtime.worktrees": has_files and settings.checkout,
        # The others find a command's commits in the repository.
        "runtime.worktree_git": has_files and settings.checkout,
        "runtime.snapshots": has_files and session.row.kind != "worker",
        # It goes by the snapshot that has just been taken. A worktree holds only copies.
        "runtime.large_files": has_files and session.row.kind != "worker" and not settings.checkout,
        "runtime.git_objects": has_files and not settings.checkout,
        "runtime.unattended": session.row.detached and not settings.delegated,
        "teams.allowance": settings.delegated and LIMITS in settings.options,
        "runtime.weak_replies": not is_task,
        "runtime.circling": not is_task,
        "agents.feature": works,
        "runtime.compacting": True,
        "runtime.knowledge": True,
        "runtime.masking": True,
        "runtime.permissions": True,
        "runtime.restored_store": has_files,
        "app.records.upkeep_timer": not session.row.parent,
        "runtime.never_asking": settings.options.get("never_ask"),
        "runtime.sandboxing": True,
        # After the sandbox, since it tells the model what that withholds.
        "runtime.closed_paths": True,
        "runtime.unnamed_sites": not is_task,
        # A judge that finds no way gives a verdict instead.
        "runtime.giving_up": works and session.row.kind != "judge",
        "extensions.extra_tools": works,
        "kernel.feature": works,
        "extensions.mcp.feature": works and config.mcp,
        "extensions.hooks": config.hooks,
        "extensions.plugins": works and config.plugins,
        "loops.proposing": session.row.kind == "chat" and "loop" not in settings.options,
        "teams.planner": session.row.kind == "planner",
        "teams.room": "seat" in settings.options,
        "teams.vault": works and config.vault,
        "app.managing.feature": works and settings.options.get("manager"),
        "goals.judge": session.row.kind == "judge",
        "goals.structured": "schema" in settings.options,
        # The last to be asked before an ending, so that no other feature works after a pass.
        "goals.feature": has_goals,
        # It examines and publishes what has passed.
        "loops.feature": has_files and "loop" in settings.options,
        # After a loop's condition, which may find that there is no work.
        "teams.preflight" if is_task else "goals.preflight": has_preflight(settings),
        # These stand in for the model, so every other feature has its turn first.
        "app.trial": session.row.kind == "trial",
        "extensions.acp.feature": not is_task and (config.acp or is_agent(settings.model)),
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
