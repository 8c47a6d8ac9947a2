"""Writes the commit that lands, signed if need be, and moves the session's branch to it."""

from collections.abc import Sequence

from treadle.core.errors import Settled
from treadle.work.merging.candidate import Candidate
from treadle.work.merging.refusals import indented
from treadle.work.trees import work_tree
from treadle.workspace.git import Git, GitError
from treadle.workspace.worktrees import submodules
from treadle.workspace.worktrees.worktree import Worktree

SIGNING_SECONDS = 120


def write_commit(
    git: Git, tree: str, parents: Sequence[str], message: str, *, signs: bool = False
) -> str:
    """Returns the id of a new commit. No ref moves."""
    options = [word for parent in parents for word in ("-p", parent)] + ["-S"] * signs
    text = f"{message}\n".encode(errors="replace")
    try:
        done = git.run("commit-tree", tree, *options, input=text, seconds=SIGNING_SECONDS)
    except GitError as error:
        if not signs:
            raise
        hint = "Nothing was changed. Unlock your signing key, or merge at a terminal."
        raise GitError(indented("the commit could not be signed", error.message), hint) from None
    return done.stdout.decode().strip()


def move_branch(origin: Git, worktree: Worktree, found: Candidate, commit: str) -> None:
    """Moves the session's branch and files to the commit, unless the work has changed meanwhile."""
    if work_tree(worktree) != found.work_tree:
        raise Settled(
            f"the files in {worktree.path} changed during the checks",
            "Nothing was changed. Look at them, and try again.",
        )
    if not worktree.ready:
        origin.run("update-ref", worktree.ref, commit, found.tip)
        return
    with worktree.git() as git:
        follows = submodules.are_untouched(git)
        # One command, which goes on to its end even if we are killed.
        git.run("reset", "--quiet", "--hard", commit)
        if follows:
            submodules.update(git, worktree.origin)
