"""Turns what the user asks to have reviewed into two trees and a commit.

It adds objects to the repository, and changes no file, index or ref.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.core.grant import Action
from treadle.core.text import one_line, path_text
from treadle.policy.policy import Policy
from treadle.review import Subject
from treadle.work.trees import Comparison
from treadle.workspace.disposable import holds_dependencies, is_cache
from treadle.workspace.git import SUBMODULE, Blob, Git
from treadle.workspace.worktrees import submodules

MAX_UNTRACKED_BYTES = 10_000_000
MAX_TITLE_CHARS = 120
CLOSED = "a rule keeps it from being read"
FILTERED = "it needs one of git's filters"
IN_SUBMODULE = "it is a submodule with uncommitted changes, which a review started in it covers"
FETCH_MORE = "If the clone is shallow, fetch more of it: `git fetch --unshallow`."


class Change(NamedTuple):
    title: str
    old: str
    new: str
    # The commit that has the tree `new`, or else the one to put that on. None if there is none yet.
    commit: str | None
    # The user's files already are as the change leaves them.
    in_checkout: bool
    left_out: dict[str, str] = {}


def uncommitted(git: Git, policy: Policy) -> Change:
    head = git.commit_id("HEAD")
    with _index_copy(git) as trial:
        # A file whose cached status is stale, as the sandbox leaves a hidden one, has not changed.
        trial.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh", ok=(0, 1))
        edited = trial.fields("diff-files", "-z", "--name-only", "--ignore-submodules=dirty")
        untracked = trial.fields("ls-files", "-z", "--others", "--exclude-standard")
        untracked = _without_dependencies(git.folder, untracked)
        paths = list(dict.fromkeys([*edited, *untracked]))
        left_out = {path: why for path in untracked if (why := _why_unfit(git.folder, path))}
        left_out |= dict.fromkeys(git.filtered_paths(paths), FILTERED)
        left_out |= dict.fromkeys(_closed(git, policy, paths), CLOSED)
        wanted = [path for path in paths if path not in left_out]
        trial.update_index(wanted, "--add", "--remove", "--replace")
        new = trial.text("write-tree")
    left_out |= dict.fromkeys(_edited_in_submodules(git), IN_SUBMODULE)
    return Change("the uncommitted changes", _tree_of(git, head), new, head, True, left_out)


def since_base(git: Git, ref: str) -> Change:
    """Gives what the commits of HEAD have changed since they parted from `ref`."""
    base, head = _commit_named(git, ref), _commit_named(git, "HEAD")
    if not (start := git.text("merge-base", base, head, ok=(0, 1))):
        raise UsageError(f"HEAD and {ref} have no commit in common", FETCH_MORE)
    title = f"{git.current_branch() or head[:12]} against {ref}"
    return Change(title, _tree_of(git, start), _tree_of(git, head), head, True)


def of_commit(git: Git, name: str) -> Change:
    """Gives what a commit has changed. For a merge, that is what it brought to its first parent."""
    commit = _commit_named(git, name)
    # The object itself names its parents even where a shallow clone lacks them.
    header, _, message = git.text("cat-file", "commit", commit).partition("\n\n")
    parents = [line.split()[1] for line in header.split("\n") if line.startswith("parent ")]
    if parents and not git.commit_id(parents[0]):
        raise UsageError(f"the repository lacks the parent of {name}", FETCH_MORE)
    old = _tree_of(git, parents[0] if parents else None)
    subject = message.partition("\n")[0]
    landed = bool(git.commit_id("HEAD")) and git.is_ancestor(commit, "HEAD")
    return Change(f"commit {commit[:12]} ({subject})", old, _tree_of(git, commit), commit, landed)


def of_branch(git: Git, title: str, found: Comparison, *, merged: bool) -> Change:
    return Change(title, found.old, found.new, git.commit_id("HEAD"), merged)


def of_snapshots(git: Git, policy: Policy, title: str, found: Comparison) -> Change:
    """Gives the work of a session in the checkout, whose trees hold only the files it changed.

    Every other file is as the checkout has it now.
    """
    now, changed = uncommitted(git, policy), found.git.tree_changes(found.old, found.new)
    left_out = dict.fromkeys(git.filtered_paths(changed), FILTERED)
    left_out |= dict.fromkeys(_closed(git, policy, list(changed)), CLOSED)

    def imported(blob: Blob | None) -> Blob | None:
        if blob is None or blob.mode == SUBMODULE:
            return blob
        content = found.git.run("cat-file", "blob", blob.id).stdout
        return Blob(blob.mode, git.text("hash-object", "-w", "--stdin", input=content))

    pairs = {path: pair for path, pair in changed.items() if path not in left_out}
    old = git.edited_tree(now.new, {path: imported(pair[0]) for path, pair in pairs.items()})
    new = git.edited_tree(now.new, {path: imported(pair[1]) for path, pair in pairs.items()})
    return Change(title, old, new, now.commit, True, left_out)


def no_change(git: Git, title: str) -> Change:
    head = git.commit_id("HEAD")
    return Change(title, _tree_of(git, head), _tree_of(git, head), head, False)


def subject_of(git: Git, policy: Policy, change: Change) -> Subject:
    """Takes what may not be read out of both trees, so that neither diff nor copy has it."""
    changed = list(git.tree_changes(change.old, change.new))
    closed = _closed(git, policy, changed)
    left_out = change.left_out | dict.fromkeys(closed, CLOSED)
    # A rule may name a file by its path in the checkout, which is not its path in the copy.
    denied = policy.denied_path_filter()
    every = git.fields("ls-tree", "-z", "-r", "--name-only", change.new)
    gone = dict.fromkeys([*closed, *(path for path in every if denied(f"{git.folder}/{path}"))])
    old, new = (git.edited_tree(tree, gone) if gone else tree for tree in (change.old, change.new))
    commit = change.commit
    if commit is None or _tree_of(git, commit) != new:
        parent = ("-p", commit) if commit else ()
        commit = git.text("commit-tree", new, *parent, "-m", "The tree under review")
    shown = {path_text(path): why for path, why in sorted(left_out.items())}
    return Subject(one_line(path_text(change.title), MAX_TITLE_CHARS), old, new, commit, shown)


@contextmanager
def _index_copy(git: Git) -> Iterator[Git]:
    index = git.text("rev-parse", "--path-format=absolute", "--git-path", "index")
    with tempfile.TemporaryDirectory() as scratch:
        # A new repository has none.
        with suppress(FileNotFoundError):
            shutil.copy2(index, f"{scratch}/index")
        whole = git.with_config({"core.splitIndex": "false", "core.safecrlf": "false"})
        yield whole.with_env(GIT_INDEX_FILE=f"{scratch}/index")


def _edited_in_submodules(git: Git) -> Iterator[str]:
    """Yields the submodules, at any depth, with changes that no commit of theirs has."""
    for inner in islice(submodules.with_inner(git), 1, None):
        if _without_dependencies(inner.folder, inner.uncommitted_paths()):
            yield f"{inner.folder.relative_to(git.folder)}/"


def _without_dependencies(top: Path, paths: list[str]) -> list[str]:
    """Leaves out the caches and installed dependencies that nobody has told git to ignore."""
    folders = {folder for path in paths for folder in Path(path).parents[:-1]}
    made = {each for each in folders if holds_dependencies(top / each) or is_cache(top / each)}
    return [path for path in paths if made.isdisjoint(Path(path).parents)]


def _why_unfit(top: Path, path: str) -> str:
    if path.endswith("/"):
        return "it is a repository of its own"
    with suppress(OSError):
        if os.lstat(top / path).st_size > MAX_UNTRACKED_BYTES:
            return f"it is untracked, and over {MAX_UNTRACKED_BYTES:,} bytes"
    return ""


def _closed(git: Git, policy: Policy, paths: list[str]) -> list[str]:
    return [path for path in paths if is_closed(policy, f"{git.folder}/{path}")]


def is_closed(policy: Policy, path: str) -> bool:
    """Whether `read` would be refused the file, or would have to ask for it."""
    return policy.judge(Action("read", path, read_only=True, reads=(path,))).decision != "allow"


def _commit_named(git: Git, name: str) -> str:
    if ".." in name and not name.startswith(":/"):
        hint = "--commit takes one commit, and --base REF reviews all that HEAD has since REF."
        raise UsageError(f"{name[:80]!r} is a range of commits", hint)
    is_name = name.strip() and not name.startswith(("-", "^")) and "\0" not in name
    if not (commit := is_name and git.commit_id(name.strip())):
        hint = "Give a branch, a tag or a commit's id. A remote's branch may need `git fetch`."
        raise UsageError(f"{name[:80]!r} names no commit in {git.folder}", hint)
    return commit


def _tree_of(git: Git, commit: str | None) -> str:
    return git.text("rev-parse", f"{commit}^{{tree}}") if commit else git.text("mktree")
