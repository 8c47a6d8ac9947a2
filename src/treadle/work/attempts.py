"""What a session's log says of its attempts, and how they bear on its work."""

from pathlib import Path

from msgspec.structs import replace

from treadle.attempts import ATTEMPT_RESULTS, Attempts
from treadle.attempts.feature import HOW_CHOSEN
from treadle.clones import has_own_workspace
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.store.database import Tx
from treadle.store.events import in_effect, select_events
from treadle.store.sessions import ATTEMPT, SessionRow
from treadle.worktrees.feature import worktree_for


def read_attempts(tx: Tx, session: str) -> Attempts | None:
    """Returns the latest attempts that no undo has taken back. A fork has none of its origin's."""
    records = select_events(tx, session, ("rewound", "forked"), [ATTEMPT_RESULTS.name])
    results = None
    for record in in_effect(records):
        match record.event:
            case ev.Noted(_, value):
                results = _with_earlier_reasons(ATTEMPT_RESULTS.decode(value), results)
            case ev.Forked():
                results = None
    return results


def _with_earlier_reasons(results: Attempts | None, before: Attempts | None) -> Attempts | None:
    """Keeps what the judge said once the user has chosen another, who may yet choose back."""
    if not (results and before and results.chosen_by == "user" and before.why):
        return results
    if before.chosen_by == "judge":
        return replace(results, why=f"The judge had chosen attempt {before.winner}: {before.why}")
    return replace(results, why=before.why) if before.chosen_by == "user" else results


def outcome_line(results: Attempts) -> str:
    """Says which attempt won and how, or else why none has."""
    count, passed = len(results.attempts), len(results.in_state("passed"))
    if results.chosen_by == "user":
        return f"you chose attempt {results.winner} of {count}"
    if results.winner:
        return f"attempt {results.winner} of {count} won: {HOW_CHOSEN[results.chosen_by]}"
    if running := len(results.in_state("running")):
        return f"{running} of {count} attempts still under way, and {passed} passed so far"
    if passed:
        return f"{passed} of {count} attempts passed, and one is yet to be chosen"
    return f"none of the {count} attempts passed"


def is_attempt(row: SessionRow) -> bool:
    return row.kind == ATTEMPT


def is_removed(home: Path, row: SessionRow) -> bool:
    """Whether the session is an attempt whose worktree and branch are gone."""
    return is_attempt(row) and not has_own_workspace(row) and not worktree_for(home, row.id).ready


def refuse_attempt(row: SessionRow, done: str) -> None:
    """Refuses what is only `done` to a session's own work, such as "merged"."""
    if is_attempt(row):
        raise UsageError(
            f"{row.id} is an attempt, which is not {done} by itself",
            f"`treadle attempts {row.parent} --choose N` makes one the work of its session.",
        )
