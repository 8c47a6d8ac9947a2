"""Commits a worktree's work, finds what git would leave out of it, and moves its branch back."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from treadle.workspace import disposable
from treadle.workspace.disposable import holds_dependencies, is_cache
from treadle.workspace.git import HASHES, HEAD_IN_REFTABLE, Git, GitError, open_checkout
from treadle.workspace.worktrees import ignored, submodules
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.workspace.worktrees.worktree import Worktree

# The last line of the commit that ends a run begins so, and the subject of a cut-off run's so.
SESSION_TRAILER = "Treadle-Session: "
UNFINISHED = "WIP: "
# Only code counts. Any other ignored file, such as a `.env` or a log, is meant to stay out.
SOURCE = re.compile(
    r".*\.(c|cc|cpp|h|hpp|cs|css|ex|go|html|java|[cm]?js|jsx|kt|php|py[ix]?|rb|rs|scala|sh|sql"
    r"|svelte|swift|tsx?|vue)"
)
# What tests and compilers leave beside their results.
BY_PRODUCT = re.compile(
    r".*\.(log|py[co]|o|a|so|class|egg-info|tsbuildinfo)|\.?coverage(\..*)?|htmlcov|"
    r"\.(hypothesis|nyc_output|\w*cache)"
)


def commit_all(worktree: Worktree, message: str | Callable[[list[str]], str]) -> list[str]:
    """Commits what is left to the branch. Returns the paths that it could not commit.

    The message may be a function of the paths that are committed.
    """
    with worktree.git() as git:
        require_branch(worktree, git)
        # A check sees the files, so the commit must have them as they are.
        git.notice_every_file()
        worktree.copied_files.uncommit(git)
        left = uncommittable(worktree, git, uncommitted_work(worktree, git))
        submodules.add_all(git, but=[*left, *worktree.copied_files.untracked(git)])
        if staged := git.fields("diff-index", "-z", "--name-only", "--cached", "HEAD"):
            text = message if isinstance(message, str) else message(staged)
            data = text.replace("\0", "").encode(errors="replace")
            git.run("commit", "--quiet", "--cleanup=whitespace", "--file=-", input=data)
        return sorted({*left, *submodules.holding_work(git, worktree.origin or worktree.path)})


def require_branch(worktree: Worktree, git: Git) -> None:
    if git.current_branch() != worktree.branch or git.operation_in_progress():
        raise GitError(
            f"{worktree.path} is off its branch {worktree.branch}, or in mid-merge",
            "Put that right there with git.",
        )


def uncommitted_work(worktree: Worktree, git: Git) -> list[str]:
    """Lists the paths that are not committed, apart from the files that were copied in."""
    copied = worktree.copied_files
    return [path for path in git.uncommitted_paths() if path not in copied]


def uncommittable(worktree: Worktree, git: Git, uncommitted: list[str]) -> set[str]:
    """Picks the repositories within, the files that need a filter, and the submodules that lag."""
    left = {path for path in uncommitted if path.endswith("/")} | git.filtered_paths(uncommitted)
    return left | submodules.left_behind(git, (worktree.copy or WorkingCopy()).start)


def holds_work(worktree: Worktree, origin: Git) -> bool:
    own = open_checkout(worktree.path, *origin.locks)
    inner = submodules.holding_work(own, worktree.origin or worktree.path)
    return bool(uncommitted_work(worktree, own)) or any(inner)


def ignored_sources(worktree: Worktree, written: Iterable[str]) -> list[str]:
    """Picks the ignored source files among absolute paths. Returns them from the worktree's top."""
    sources = (Path(path) for path in written if SOURCE.fullmatch(path))
    names = {str(path.relative_to(worktree.path)) for path in sources if os.path.isfile(path)}
    if not names:
        return []
    with worktree.git() as git:
        wanted = (f":(literal){name}" for name in names)
        return git.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", *wanted)


def made_and_ignored(worktree: Worktree) -> list[str]:
    """Lists the new ignored files and folders with source in them. Most are build products."""
    sources = filter(_holds_source, _new_ignored(worktree))
    return [str(path.relative_to(worktree.path)) for path in sources]


def ignored_results(worktree: Worktree) -> list[str]:
    """Lists the new ignored files and folders that no build makes again, such as a run's data."""

    def is_made_again(path: Path) -> bool:
        inside = os.listdir(path) if path.is_dir() else ()
        return bool(
            BY_PRODUCT.fullmatch(path.name)
            or disposable.is_disposable(path.name, inside, in_venv=False)
            or disposable.is_likely_built(path.name, os.listdir(path.parent))
        )

    kept = (path for path in _new_ignored(worktree) if not is_made_again(path))
    return [str(path.relative_to(worktree.path)) for path in kept]


def _new_ignored(worktree: Worktree) -> list[Path]:
    with worktree.git() as git:
        copied, (entries, _) = worktree.copied_files, ignored.status(git)
    new = (worktree.path / path for path in entries if path not in copied)
    return [path for path in new if not (is_cache(path) or holds_dependencies(path))]


def _holds_source(path: Path) -> bool:
    inside = (name for *_, names in os.walk(path) for name in names)
    return not path.name.startswith(".") and any(map(SOURCE.fullmatch, chain([path.name], inside)))


def force_add(worktree: Worktree, paths: Iterable[str]) -> None:
    copied = worktree.copied_files
    with worktree.git() as git:
        git.update_index((path for path in paths if path not in copied), "--add")


def latest_subjects(worktree: Worktree, count: int) -> list[str]:
    """Lists the subjects of the last commits before the worktree's start."""
    start = (worktree.copy or WorkingCopy()).start
    with suppress(GitError, OSError):
        options = ("-z", f"-{count}", "--no-merges", "--no-show-signature", "--format=%s")
        return Git(worktree.path).fields("log", *options, start, "--")
    return []


def branch_tip(home: Path, folder: Path) -> str:
    """Returns the commit on the branch of the worktree around the folder, or ""."""
    with suppress(GitError, OSError):
        if (worktree := Worktree.around(home, folder)) and worktree.origin:
            # Every snapshot asks, and a branch in use nearly always has a file of its own.
            private = worktree.private_git
            with suppress(OSError, ValueError):
                text = (private.real_common / worktree.ref).read_text().strip() if private else ""
                if len(text) in HASHES and text.isalnum():
                    return text
            return Git(worktree.origin).commit_id(worktree.ref) or ""
    return ""


def stray_head(home: Path, folder: Path) -> str:
    """Returns what HEAD holds if the worktree around the folder is off its branch, or else ""."""
    with suppress(GitError, OSError, ValueError):
        if (worktree := Worktree.around(home, folder)) and (private := worktree.private_git):
            head = (private.real_own / "HEAD").read_text().strip()
            head = Git(worktree.path).head() if head == HEAD_IN_REFTABLE else head
            return "" if head == f"ref: {worktree.ref}" else head
    return ""


def move_head(worktree: Worktree, head: str) -> None:
    """Sets HEAD to a value of `stray_head`, and the index to its commit. No file changes."""
    head = head or f"ref: {worktree.ref}"
    with worktree.git() as git:
        if git.operation_in_progress():
            raise GitError(f"{worktree.path} is in the middle of a merge or a rebase")
        if head.startswith("ref: "):
            git.run("symbolic-ref", "-m", "treadle undo", "HEAD", head.removeprefix("ref: "))
        else:
            git.run("update-ref", "-m", "treadle undo", "--no-deref", "HEAD", head)
        git.run("reset", "--quiet", "--mixed")


def is_run_commit(folder: Path, session: str, old: str, new: str) -> bool:
    """Whether all that leads from `old` to `new` is the commit that ends a run of that session."""
    with suppress(GitError, OSError):
        said = Git(folder).text("log", "-1", "--no-show-signature", "--format=%P%n%b", new)
        return said.startswith(f"{old}\n") and f"\n{SESSION_TRAILER}{session}\n" in f"{said}\n"
    return False


def reset_branch(worktree: Worktree, old: str, new: str) -> None:
    """Moves the branch and the index, and no file.

    It does nothing if the branch is no longer at `old`, or would lose a commit that has been
    merged or pushed: only a further commit can take that back.
    """
    assert worktree.origin
    origin, branch = Git(worktree.origin), worktree.ref
    if origin.commit_id(branch) != old or not origin.commit_id(new):
        return
    dropped = ("rev-list", "--count", old, f"^{new}")
    if origin.text(*dropped) == origin.text(*dropped, "--not", "HEAD", "--remotes"):
        with worktree.git() as git:
            if git.current_branch() == worktree.branch and not git.operation_in_progress():
                git.run("reset", "--quiet", "--mixed", new)
