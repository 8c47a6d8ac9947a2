"""The attempts' work in git. Each function goes by git's own state, and can be called again."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.core.text import path_text
from treadle.util.files import remove_trees
from treadle.workspace.disposable import is_cache
from treadle.workspace.git import Git, GitError, open_checkout
from treadle.workspace.worktrees import commits, submodules
from treadle.workspace.worktrees.ignored_sync import mirror_to_parent
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.message import from_paths

_TEST = re.compile(r"(?<![a-zA-Z])(?:[Tt]est|[Ss]pec)s?(?![a-z])|[a-z](?:Test|Spec)s?\.|conftest")


def tip(parent: Worktree) -> str:
    with parent.git() as git:
        return git.text("rev-parse", "HEAD")


def has_leftovers(parent: Worktree) -> bool:
    with parent.git() as git:
        _require_own_branch(parent, git)
        return bool(commits.uncommitted_work(parent, git))


def _require_own_branch(parent: Worktree, git: Git) -> None:
    if parent.origin:
        commits.require_branch(parent, git)


def commit_leftovers(parent: Worktree) -> None:
    """Commits what a set-up, a check or the user has left uncommitted."""

    def message(paths: Sequence[str]) -> str:
        return from_paths([path_text(path) for path in paths])

    if parent.origin:
        commits.commit_all(parent, message)
        return
    # A fleet's clone has no origin, and its branch is not named after its folder.
    with parent.git() as git:
        if paths := git.uncommitted_paths():
            submodules.add_all(git, partly=True)
            git.run("commit", "--quiet", "--allow-empty", "--file=-", input=message(paths).encode())


def tip_and_size(parent: Worktree, own: Worktree, base: str) -> tuple[str, int]:
    """Returns an attempt's last commit, and how many lines it changes. A file counts at least 1."""
    with suppress(GitError, OSError):
        git = Git(parent.path)
        tip = git.text("rev-parse", own.ref)
        return tip, sum(changed_lines(git, base, tip).values())
    return "", 0


def changed_lines(git: Git, base: str, commit: str) -> dict[str, int]:
    return {path: max(1, sum(pair)) for path, pair in _added_and_removed(git, base, commit).items()}


def lines_and_size(git: Git, base: str, commit: str) -> tuple[int, tuple[int, int, int]]:
    """Returns an `Attempt`'s `lines` and `size`."""
    pairs = _added_and_removed(git, base, commit).values()
    size = len(pairs), sum(added for added, _ in pairs), sum(removed for _, removed in pairs)
    return sum(max(1, sum(pair)) for pair in pairs), size


def cuts_tests(parent: Worktree, base: str, commit: str) -> bool:
    """Whether the commit changes or removes a line of a test."""
    with suppress(GitError, OSError):
        counts = _added_and_removed(Git(parent.path), base, commit)
        return any(removed and _TEST.search(path) for path, (_, removed) in counts.items())
    return False


def _added_and_removed(git: Git, base: str, commit: str) -> dict[str, tuple[int, int]]:
    rows = git.fields("diff-tree", "-r", "-z", "--numstat", "--no-renames", base, commit)
    split = (row.split("\t", 2) for row in rows)
    # A binary file has dashes.
    return {path: (0, 0) if a == "-" else (int(a), int(b)) for a, b, path in split}


def take_commit(parent: Worktree, base: str, commit: str) -> None:
    """Gives the parent the commit of an attempt that has no worktree here."""
    _keep_own_edits(parent, [commit, base])
    with parent.git() as git:
        git.run("reset", "--quiet", "--hard", _target(parent, git, base, commit, {base}))


def take_over(
    parent: Worktree, own: Worktree, base: str, commit: str, displaced: tuple[Worktree, str] | None
) -> bool:
    """Gives the parent an attempt's commits, files and dependencies.

    `displaced` is the attempt that it had before, with its commit. True says that the branch had
    other work, which stays in its history and is no longer in its files.
    """
    others = [displaced[0]] if displaced else []
    replaceable = {base, displaced[1]} if displaced else {base}
    remove_trees(*(target for each in others for _, target in _uncommittable(each, parent)))
    _keep_own_edits(parent, [commit, *replaceable])
    with parent.git() as git:
        if own.ready:
            submodules.fetch(git, open_checkout(own.path), commit)
        target = _target(parent, git, base, commit, replaceable)
        git.run("reset", "--quiet", "--hard", target)
        submodules.update(git, own.path if own.ready else None)
    for source, copy in _uncommittable(own, parent):
        _copy(source, copy)
    mirror_to_parent(own, parent, others)
    _make_empty_folders(own, parent)
    return target != commit


def _keep_own_edits(parent: Worktree, known: Sequence[str]) -> None:
    with parent.git() as git:
        _require_own_branch(parent, git)
        is_edited = _has_own_edits(parent, git, known)
    if is_edited:
        commit_leftovers(parent)


def _make_empty_folders(own: Worktree, parent: Worktree) -> None:
    """Makes those that the attempt has. Its pass may rest on one, which a merge has to notice."""
    if not own.ready:
        return
    for name in open_checkout(own.path).fields("ls-files", "-z", "--others", "--directory"):
        source, target = own.path / name, parent.path / name
        is_missing = not os.path.lexists(target) and target.parent.resolve() == target.parent
        if name.endswith("/") and is_missing and not is_cache(source):
            for folder, _, _ in os.walk(source):
                (target / os.path.relpath(folder, source)).mkdir(parents=True, exist_ok=True)


def _has_tree(git: Git, commit: str) -> bool:
    return git.tree_id("HEAD") == git.tree_id(commit)


def _has_own_edits(parent: Worktree, git: Git, known: Sequence[str]) -> bool:
    """Whether a file is as none of those commits has it. A reset that was cut off leaves none."""
    paths = set(commits.uncommitted_work(parent, git))
    for commit in known if paths else ():
        index = parent.folder / "adoption-index"
        trial = git.with_env(GIT_INDEX_FILE=str(index))
        remove_trees(index, index.with_suffix(".lock"))
        trial.run("read-tree", commit)
        differing = trial.fields("diff", "-z", "--name-only", "--no-ext-diff", "--no-renames")
        paths &= {*differing, *trial.untracked_paths()}
        index.unlink()
    return bool(paths)


def _target(parent: Worktree, git: Git, base: str, commit: str, replaceable: set[str]) -> str:
    """Returns the attempt's commit or, if the branch has any that must stay, its tree on top."""
    tip = git.text("rev-parse", "HEAD")
    if git.is_ancestor(tip, commit):
        return commit
    if tip in replaceable and not _is_shared(parent, git, base, tip):
        return commit
    if _has_tree(git, commit):
        return tip
    message = git.text("log", "-1", "--no-show-signature", "--format=%B", commit)
    return git.text("commit-tree", f"{commit}^{{tree}}", "-p", tip, input=os.fsencode(message))


def _is_shared(parent: Worktree, git: Git, base: str, tip: str) -> bool:
    """Whether any commit after `base` has been merged or pushed, as a fleet's always has."""
    if not parent.origin:
        return True
    own = ("rev-list", "--count", tip, f"^{base}")
    return git.text(*own) != Git(parent.origin).text(*own, "--not", "HEAD", "--remotes")


def _uncommittable(own: Worktree, parent: Worktree) -> list[tuple[Path, Path]]:
    """Lists what an attempt could not commit, such as a file that needs one of git's filters.

    Each comes with its place in the parent.
    """
    if not own.ready:
        return []
    with own.git() as git:
        paths = commits.uncommitted_work(own, git)
        left = commits.uncommittable(own, git, paths) if paths else ()
    pairs = ((own.path / name, parent.path / name) for name in left)
    return [
        (source, target)
        for source, target in pairs
        # This runs outside the sandbox, and the work may have made a folder a link.
        if all(at.parent.resolve() == at.parent for at in (source, target))
        if not (source / ".git").is_file()
    ]


def _copy(source: Path, target: Path) -> None:
    remove_trees(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    elif os.path.lexists(source):
        shutil.copy2(source, target, follow_symlinks=False)


def is_committed(own: Worktree) -> bool:
    """Whether an attempt's branch has all that git can commit of its files."""
    with suppress(GitError, OSError), own.git() as git:
        paths = commits.uncommitted_work(own, git)
        inner = set(submodules.holding_work(git, own.origin or own.path)) if paths else set()
        left = set(paths) - inner - (commits.uncommittable(own, git, paths) if paths else set())
        return git.current_branch() == own.branch and not left
    return False
