"""Where a worktree's branch stands, and moving it back."""

from contextlib import suppress
from pathlib import Path

from treadle.workspace import repository
from treadle.workspace.git import Git, GitError
from treadle.workspace.worktrees import Worktree


def tip(home: Path, folder: Path) -> str:
    """The commit on the branch of the worktree around the folder, or ""."""
    with suppress(GitError, OSError):
        if (worktree := Worktree.around(home, folder)) and worktree.origin:
            return repository.commit_id(Git(worktree.origin), f"refs/heads/{worktree.branch}") or ""
    return ""


def is_ending(folder: Path, session: str, old: str, new: str) -> bool:
    """Whether all that leads from `old` to `new` is the commit that ends a run of that session."""
    with suppress(GitError, OSError):
        said = Git(folder).text("log", "-1", "--no-show-signature", "--format=%P%n%b", new)
        return said.startswith(f"{old}\n") and f" of session {session}: " in said
    return False


def move(worktree: Worktree, old: str, new: str) -> None:
    """Moves the branch and the index, and no file.

    It does nothing if the branch is no longer at `old`, or would lose a commit that has been
    merged or pushed: only a further commit can take that back.
    """
    assert worktree.origin
    origin, branch = Git(worktree.origin), f"refs/heads/{worktree.branch}"
    if repository.commit_id(origin, branch) != old or not repository.commit_id(origin, new):
        return
    dropped = ("rev-list", "--count", old, f"^{new}")
    if origin.text(*dropped) == origin.text(*dropped, "--not", "HEAD", "--remotes"):
        with worktree.git() as git:
            if repository.current_branch(git) == worktree.branch and not repository.is_busy(git):
                git.run("reset", "--quiet", "--mixed", new)
