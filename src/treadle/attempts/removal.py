"""Removes the worktrees and branches of attempts. Their logs stay."""

from contextlib import suppress
from pathlib import Path

from treadle.attempts import ATTEMPT_RESULTS, Attempt, branches
from treadle.core.events import Noted
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.workspace.git import GitError
from treadle.workspace.worktrees.lifecycle import remove_trial_worktree
from treadle.worktrees.feature import worktree_for


def every_attempt(tx: Tx, session: str) -> list[Attempt]:
    """Lists the attempts of all of a session's runs, undone ones too, as last recorded."""
    found: dict[str, Attempt] = {}
    for record in select_events(tx, session, ("forked",), [ATTEMPT_RESULTS.name]):
        if not isinstance(record.event, Noted):
            # Those before a fork are its origin's.
            found.clear()
        elif results := ATTEMPT_RESULTS.decode(record.event.value):
            found |= {each.session: each for each in results.attempts}
    return list(found.values())


def is_edited(home: Path, attempt: Attempt) -> bool:
    """Whether an attempt's worktree has anything but what it left, or git cannot tell."""
    if not (worktree := worktree_for(home, attempt.session)).ready:
        return False
    with suppress(GitError, OSError):
        with worktree.git() as git:
            tip = git.commit_id(worktree.ref)
        return tip != attempt.commit or not branches.is_committed(worktree)
    return True


def remove_attempt(home: Path, attempt: Attempt, *, dry_run: bool = False) -> bool:
    """Removes an attempt's worktree, unless somebody has worked in it or made another from it."""
    worktree = worktree_for(home, attempt.session)
    if not worktree.folder.exists() or is_edited(home, attempt):
        return False
    if worktree.has_dependents:
        return False
    if not dry_run:
        # What a crash then leaves can no longer be chosen, and is not taken for an edit.
        (worktree.folder / "ready").unlink(missing_ok=True)
        remove_trial_worktree(worktree)
    return True
