"""Merges that are worked out among git's objects first, so that a conflict changes nothing."""

import tempfile
from collections.abc import Iterable, Mapping

from treadle.core.errors import TreadleError
from treadle.workspace.git import SUBMODULE, Blob, Git, GitError, nul_joined
from treadle.workspace.snapshots.restore import obstructed
from treadle.workspace.snapshots.store import status_of
from treadle.workspace.worktrees import filters, submodules

MAX_PATHS_NAMED = 50

Changes = Mapping[str, tuple[Blob | None, Blob | None]]


class Conflict(TreadleError):
    """These files are in the way, and nothing was changed."""

    def __init__(self, cause: str, paths: Iterable[str], hint: str) -> None:
        self.paths = sorted(paths)
        lines = [f"{cause}:", *self.paths[:MAX_PATHS_NAMED]]
        if (more := len(self.paths) - MAX_PATHS_NAMED) > 0:
            lines.append(f"and {more:,} more")
        super().__init__("\n    ".join(lines), hint)


def merged_tree(git: Git, ours: str, theirs: str) -> tuple[str, tuple[str, ...]]:
    """Returns the tree that merging two commits gives, and the paths that conflict in it."""
    merging = ("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs)
    done = git.run(*merging, ok=(0, 1))
    tree, *paths = done.stdout.decode(errors="surrogateescape").split("\0")[:-1] or [""]
    # Some conflicts, as between two renames of one folder, are of no one file.
    return tree, tuple(paths or ["."]) if done.returncode else ()


def merge_commit(git: Git, ours: str, theirs: str, message: str) -> str:
    """Returns the id of a commit that has both. No ref moves. Raises `Conflict`."""
    if git.is_ancestor(theirs, ours):
        return git.text("rev-parse", ours)
    if git.is_ancestor(ours, theirs):
        return git.text("rev-parse", theirs)
    tree, paths = merged_tree(git, ours, theirs)
    if paths:
        hint = f"Nothing was changed. To settle it by hand, run `git merge {theirs}`."
        raise Conflict("both sides changed these files", paths, hint)
    return git.text("commit-tree", tree, "-p", ours, "-p", theirs, input=message.encode())


def into_branch(git: Git, branch: str, theirs: str, message: str) -> str:
    """Merges into a branch that is not checked out, in one step. A second time changes nothing."""
    old = git.text("rev-parse", f"refs/heads/{branch}")
    new = merge_commit(git, old, theirs, message)
    git.run("update-ref", "-m", f"merge {theirs}", f"refs/heads/{branch}", new, old)
    return new


def has_all_of(git: Git, ours: str, theirs: str) -> bool:
    """Whether merging would change nothing, as after a merge, a squash or a cherry-pick."""
    if git.is_ancestor(theirs, ours):
        return True
    return merged_tree(git, ours, theirs) == (git.tree_id(ours), ())


def make_way(git: Git, old: str, new: str, source: Git | None, *, converts: bool) -> list[str]:
    """Raises unless the checkout can go from `old` to `new`. Returns the files that already have.

    Its submodules get the commits that were made in those of `source`. No file changes.
    """
    if git.operation_in_progress():
        raise GitError(f"{git.folder} is in a merge or a rebase", "Finish that, or abort it.")
    changes = git.tree_changes(old, new)
    done = _check_files(git, changes, _filtered(git, changes) if converts else {})
    if source:
        if stranded := submodules.stranded(git, source, new):
            raise Conflict(
                "the run made commits in submodules that your checkout lacks",
                stranded,
                f"Nothing was changed. Check them out, or push those commits from {source.folder}, "
                "and merge again.",
            )
        submodules.fetch(git, source, new)
    return done


def into_checkout(
    git: Git, old: str, new: str, source: Git | None = None, *, converts: bool = True
) -> list[str]:
    """Moves HEAD from `old` to `new`, and returns the paths that changed. Uncommitted work stays.

    The files come first and the branch last. A file that already has its merged content is not in
    the way, so a second call finishes one that was cut off. Submodules stay checked out as they
    are. Only the user's own checkout `converts` files with its filters.
    """
    done = set(make_way(git, old, new, source, converts=converts))
    changes = git.tree_changes(old, new)
    filtered = _filtered(git, changes) if converts else {}
    gone = {path for path in done if not changes[path][1]}
    git.update_index(gone, "--force-remove")
    git.update_index(done - gone - filtered.keys(), "--add", "--replace")
    # With `-q`, git would not say that the index is locked.
    git.run("update-index", "--ignore-submodules", "--refresh", ok=(0, 1))
    filters.check_out(git, git, filtered)
    # From the index, and not from HEAD, so that what is already done is no change at all.
    staged = git.text("write-tree")
    merged = git.edited_tree(staged, {path: blob for path, (_, blob) in changes.items()})
    git.run("read-tree", "-m", "-u", staged, merged)
    git.run("update-ref", "-m", "treadle merge", "HEAD", new, old)
    return list(changes)


def _filtered(git: Git, changes: Changes) -> dict[str, Blob | None]:
    """Picks the regular files that have a filter, each with what it becomes."""
    plain = [
        path for path, blobs in changes.items() if all(map(filters.is_file, filter(None, blobs)))
    ]
    return {path: changes[path][1] for path in git.filtered_paths(plain)}


def _check_files(git: Git, changes: Changes, filtered: Iterable[str]) -> list[str]:
    """Raises if a file has the user's work. Returns those that have their new content already."""
    ids = {
        path: [blob and blob.id for blob in blobs]
        for path, blobs in changes.items()
        if not any(blob and blob.mode == SUBMODULE for blob in blobs)
    }
    present = [path for path in ids if status_of(git.folder, path)]
    with tempfile.TemporaryDirectory() as scratch:
        trial = git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
        # Git leaves a file's CRLF alone if its entry in the index has them.
        known = (f"{was.mode} {was.id}\t{path}" for path in present if (was := changes[path][0]))
        trial.run("update-index", "-z", "--index-info", input=nul_joined(known))
        trial.update_index(present, "--add")
        on_disk = _index(trial)
    for path in filtered:
        if on_disk.get(path) not in ids[path] and (blob := filters.clean(git, git.folder, path)):
            on_disk[path] = blob.id
    staged = _index(git)
    going = {path for path, (_, new) in ids.items() if not new}
    blocked = [
        path
        for path, (old, new) in ids.items()
        if on_disk.get(path) not in (old, new, None)
        or staged.get(path) not in (old, new)
        or (new and obstructed(git.folder, path, going))
    ]
    if blocked:
        hint = "Nothing was changed. Commit, stash or move them, and merge again."
        raise Conflict("the merge would overwrite your uncommitted work in", blocked, hint)
    return [path for path, (_, new) in ids.items() if on_disk.get(path) == new != staged.get(path)]


def _index(git: Git) -> dict[str, str]:
    entries = (line.split("\t", 1) for line in git.fields("ls-files", "-z", "--stage"))
    return {path: about.split()[1] for about, path in entries}
