"""Writes one message for all the commits of a branch."""

from treadle.workspace.git import Git
from treadle.workspace.worktrees.commits import SESSION_TRAILER, UNFINISHED
from treadle.worktrees.message import from_paths

MAX_LISTED = 50
# These subjects say nothing of the change.
BOOKKEEPING = ("Undo: ", "Redo: ", UNFINISHED)


def commit_message(git: Git, base: str, branch: str) -> str:
    """Returns the message for a squash, a merge commit or a pull request.

    It is that of the branch's first commit, since later runs mostly correct the first. The other
    commits' subjects follow in a list.
    """
    options = ("-z", "--reverse", "--no-merges", "--no-show-signature", "--format=%B")
    every = [_without_trailer(each) for each in git.fields("log", *options, f"{base}..{branch}")]
    messages = [each for each in every if each and not each.startswith(BOOKKEEPING)]
    if not messages:
        return from_paths(list(git.tree_changes(git.text("merge-base", base, branch), branch)))
    first, *later = dict.fromkeys(messages)
    subjects = [each.partition("\n")[0] for each in later[:MAX_LISTED]]
    return "\n".join([first, "", *(f"- {subject}" for subject in subjects)]).strip()


def _without_trailer(message: str) -> str:
    return message.partition(f"\n\n{SESSION_TRAILER}")[0].strip()
