"""Refuses work that no check could make fit to merge. `--force` skips all of this."""

from pathlib import Path

from treadle.core.text import path_text
from treadle.store.sessions import TEAM, SessionRow
from treadle.work.merging.candidate import Candidate, still_marked
from treadle.work.merging.evidence import Evidence, tampering
from treadle.work.merging.refusals import Unproven, indented, next_steps
from treadle.workspace.git import Git
from treadle.workspace.worktrees.worktree import Worktree


def check_preconditions(
    row: SessionRow, evidence: Evidence, git: Git, worktree: Worktree, found: Candidate
) -> None:
    """Raises `Unproven` for the first thing that is wrong with the work."""
    history, hint = evidence.history, next_steps(row.id)
    if differing := tampering(evidence, git, worktree, Path(row.settings.cwd), found):
        listed = "\n".join(f"{each.path} was {each.what}" for each in differing)
        raise Unproven(indented("the work changes protected files", listed), hint, protected=True)
    # A run that was cut off has a pass only if it kept that of one of its attempts.
    has_pass = evidence.is_recent and history.verdicts[-1].passed
    if (ending := history.ending) and ending.status != "completed" and not has_pass:
        how = "failed" if ending.status == "failed" else "was stopped"
        # After a team's reason comes its planner's report.
        reason = ending.text.partition("\n\n")[0] if row.kind == TEAM else ending.text
        raise Unproven(indented(f"the last run {how}", reason), hint)
    # With no command to run again, the last verdict is all that there is.
    terms, verdict = history.terms, history.verdict_on(found.work_tree)
    if verdict and not verdict.passed and terms and terms.goal and not terms.until:
        raise Unproven(f"the work has not met its goal: {verdict.reason}", hint)
    if marked := still_marked(git, found):
        listed = "\n".join(map(path_text, marked))
        raise Unproven(indented("a conflict's markers are still in", listed), hint)
