"""Works out, among git's objects, the tree that a merge or a push would bring.

No file or ref of the user's changes.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.goals import alterations
from treadle.goals.testing_settings import PARTIAL, WHOLE, tables_in
from treadle.work import CONFLICTED
from treadle.work.merging.commit_rules import HookFiles
from treadle.work.trees import work_tree
from treadle.workspace.git import SUBMODULE, Blob, Git, open_checkout
from treadle.workspace.snapshots.restore import obstructed
from treadle.workspace.snapshots.store import status_of
from treadle.workspace.worktrees import commits, filters, merging
from treadle.workspace.worktrees.worktree import Worktree


class Candidate(NamedTuple):
    # The session's branch, and the tree by which its state knows the work.
    tip: str
    work_tree: str
    # What the new commit goes on top of.
    onto: str
    tree: str
    conflicts: tuple[str, ...]
    # The files that the user's filters have converted.
    converted: dict[str, Blob | None]
    # Those that stay in the worktree, since nothing can commit them.
    left: list[str]


def find_candidate(
    worktree: Worktree, onto: str, left: list[str], finished: Sequence[str], *, converts: bool
) -> Candidate:
    """Merges the branch onto a commit. The `finished` commits have been through the filters."""
    work = work_tree(worktree)
    with worktree.git(worktree.origin) as git:
        theirs = tip = git.text("rev-parse", worktree.ref)
        converted = _converted(git, worktree, onto, finished) if converts else {}
        if converted:
            cleaned = git.edited_tree(git.tree_id(tip), converted)
            theirs = git.text("commit-tree", cleaned, "-p", tip, "-m", "Filtered")
        tree, conflicts = merging.merged_tree(git, onto, theirs)
    left = [path for path in left if path not in converted]
    return Candidate(tip, work, onto, tree, conflicts, converted, left)


def _converted(
    user: Git, worktree: Worktree, onto: str, finished: Sequence[str]
) -> dict[str, Blob | None]:
    """Cleans the files that the user's attributes name, and those that the run's kept back."""
    if not any(key.startswith("filter.") for key in user.config):
        return {}
    own, base = user, user.text("merge-base", onto, worktree.ref)
    paths = user.filtered_paths(changes := user.tree_changes(base, worktree.ref))
    if worktree.ready:
        own = open_checkout(worktree.path)
        paths |= own.filtered_paths(commits.uncommitted_work(worktree, own))
    known = {base, user.text("merge-base", "HEAD", worktree.ref, ok=(0, 1)) or base, *finished}
    stored = filters.stored_ids(user, filter(user.commit_id, known)) if paths else ()
    converted: dict[str, Blob | None] = {}
    for path in sorted(paths):
        if not worktree.ready:
            # A fleet's worker has committed the file as the run left it.
            if (new := changes[path][1]) and filters.is_file(new) and new.id not in stored:
                converted[path] = filters.clean_blob(user, path, new)
        elif not status_of(worktree.path, path):
            converted[path] = None
        elif blob := filters.clean(user, worktree.path, path):
            # A worktree has files as they are stored, so one that was only moved is clean already.
            as_it_is = own.text("hash-object", "--no-filters", "--", path)
            converted[path] = blob._replace(id=as_it_is) if as_it_is in stored else blob
    return converted


def ever_had_filtered_files(git: Git, found: Candidate) -> bool:
    """Whether any commit of the branch may hold a file that no filter has converted."""
    options = ("-z", "--format=", "--name-only", "--no-renames", "--no-show-signature")
    return bool(git.filtered_paths({*git.fields("log", *options, f"{found.onto}..{found.tip}")}))


def conflicted_commits(git: Git, found: Candidate) -> list[str]:
    """Lists the branch's commits with which a conflict was handed back."""
    options = ("--merges", "--fixed-strings", f"--grep={CONFLICTED}")
    return git.text("rev-list", *options, f"{found.onto}..{found.tip}").split()


def still_marked(git: Git, found: Candidate) -> list[str]:
    """Lists the files in which the markers of such a conflict remain."""
    sides = [
        git.text("rev-parse", f"{each}^1", f"{each}^2") for each in conflicted_commits(git, found)
    ]
    markers = [
        word
        for ours, theirs in map(str.split, sides)
        for word in ("-e", f"<<<<<<< {ours}", "-e", f">>>>>>> {theirs}")
    ]
    marked = git.fields("grep", "-z", "-l", "-F", *markers, found.tip, ok=(0, 1)) if sides else []
    return [path.removeprefix(f"{found.tip}:") for path in marked]


def overwritten(git: Git, worktree: Worktree, found: Candidate) -> list[str]:
    """Lists the worktree's files that are in no commit, and that the merged tree would replace."""
    if not worktree.ready:
        return []
    top, changes = worktree.path, git.tree_changes(found.tip, found.tree)
    going = {path for path, (_, new) in changes.items() if not new}
    added = (path for path, (old, new) in changes.items() if not old and filters.is_file(new))
    in_the_way = [at for at in added if status_of(top, at) or obstructed(top, at, going)]
    edited = [path for path in found.left if status_of(top, path)]
    copied = worktree.copied_files
    return [at for at in {*in_the_way, *edited} if not (at in copied or at in found.converted)]


def altered_checks(git: Git, found: Candidate, folder: Path, commands: Sequence[str]) -> list[str]:
    """Lists the files that define the checks in the checkout's `folder`, and that would change."""
    known = alterations.survey(folder, commands)
    names = {*known.tables, *WHOLE, *PARTIAL}
    paths = {name: os.path.relpath(folder / name, git.folder) for name in names}
    changes = git.tree_changes(found.onto, found.tree)
    with tempfile.TemporaryDirectory() as scratch:
        sides = [Path(scratch, side) for side in ("old", "new")]
        for path in changes.keys() & paths.values():
            for side, blob in zip(sides, changes[path], strict=True):
                if blob and blob.mode != SUBMODULE:
                    (side / path).parent.mkdir(parents=True, exist_ok=True)
                    (side / path).write_bytes(git.run("cat-file", "blob", blob.id).stdout)
        old, new = (side / folder.relative_to(git.folder) for side in sides)
        for each in (old, new):
            each.mkdir(parents=True, exist_ok=True)
        before = replace(known, digests=alterations.digests_of(old, known.tables))
        return list(alterations.altered(new, before))


def with_users_hook_files(git: Git, tree: str, files: HookFiles) -> str:
    """Returns the tree with all that steers the hooks as the user's checkout has it on disk."""
    changes = git.tree_changes("HEAD", tree)
    differing = {*changes, *(path for path in git.uncommitted_paths() if not path.endswith("/"))}
    steering = {path: tables for path in differing if (tables := files.tables_of(path)) is not None}
    held = [
        path
        for path, tables in steering.items()
        if not tables or (path in changes and _tables_differ(git, path, changes[path][1], tables))
    ]
    if not held:
        return tree
    with tempfile.TemporaryDirectory() as scratch:
        trial = git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
        present = [at for at in held if status_of(git.folder, at) and not _is_folder(git, at)]
        trial.run("read-tree", "--empty")
        trial.update_index(present, "--add")
        on_disk = trial.tree_changes(git.edited_tree(None, {}), trial.text("write-tree"))
    return git.edited_tree(tree, {path: on_disk.get(path, (None, None))[1] for path in held})


def _is_folder(git: Git, path: str) -> bool:
    return os.path.isdir(git.folder / path) and not os.path.islink(git.folder / path)


def _tables_differ(git: Git, path: str, new: Blob | None, tables: set[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        theirs = Path(scratch, os.path.basename(path))
        if new and filters.is_file(new):
            theirs.write_bytes(git.run("cat-file", "blob", new.id).stdout)
        states = (tables_in(each, sorted(tables)) for each in (git.folder / path, theirs))
        return len({state and state.digest for state in states}) > 1
