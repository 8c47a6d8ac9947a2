"""Works out what the next commit of a pull request holds, among git's objects alone.

Each push adds one commit on top of what the remote has, so nothing is ever force-pushed, and no
history of the run's choosing is published. Two merges give its tree. The first takes out the
user's own commits that the base lacks. The second puts what has changed since the last push onto
the remote's branch, where others may have added theirs.
"""

from contextlib import suppress
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.pull_requests import Publication, Push
from treadle.work.message import commit_message
from treadle.workspace.git import Git, GitError
from treadle.workspace.worktrees.merging import Conflict, merged_tree
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.message import from_paths


class NextCommit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    message: str
    # All but its `commit`, which is still to be made.
    push: Push
    # The user's own commits that it leaves out, each with its subject.
    left_out: list[str]


def next_commit(
    git: Git, worktree: Worktree, publication: Publication, base: str, head: str | None
) -> NextCommit:
    """`base` and `head` are the remote's commits. There is no head before the first push."""
    where, tip = publication.destination, git.text("rev-parse", worktree.ref)
    if not (shared := git.text("merge-base", base, tip, ok=(0, 1))):
        raise UsageError(
            f"{worktree.branch} has no history in common with {where.remote}'s {where.base}",
            "Name another branch with --base, or fetch the rest of a shallow clone.",
        )
    starts = _starts(git, worktree, publication, shared)
    work = public = tree_of(git, tip)
    left_out = []
    for start in starts:
        private = (start, f"^{base}", *([f"^{head}"] if head else []))
        if subjects := git.fields("log", "-z", "--no-show-signature", "--format=%h %s", *private):
            left_out += subjects
            public, conflicts = _merge(git, start, git.text("merge-base", start, base), public)
            if conflicts:
                raise Conflict(
                    f"the work builds on commits of yours that {where.remote}'s {where.base} lacks",
                    conflicts,
                    "Nothing was pushed. Push those first, or name a branch that has them with "
                    "--base.",
                )
    tree, parents = public, tuple[str, ...]([shared])
    if head or publication.merged:
        parent = head or base
        tree, conflicts = _merge(git, _common(git, worktree, publication, parent), parent, public)
        if conflicts:
            raise _both_changed(worktree, publication, conflicts, in_base=head is None)
        parents = (parent,) if git.is_ancestor(shared, parent) else (parent, shared)
    last = publication.last
    told = [*starts, *parents, *([last.tip] if last and git.commit_id(last.tip) else [])]
    message = _message(git, told, tip) or from_paths(list(git.tree_changes(parents[0], tree)))
    return NextCommit(tree, parents, message, Push("", work, public, tip, starts), left_out)


def _starts(git: Git, worktree: Worktree, publication: Publication, shared: str) -> tuple[str, ...]:
    """Returns the last commits of the session's branch that are the user's or the remote's."""
    theirs = (shared, *_users_commits(git, worktree))
    starts = tuple(git.text("merge-base", "--all", worktree.ref, *theirs).split())
    for push in reversed(publication.pushes):
        # The user has also merged the work at home, and leaving it out would take it back.
        if starts == (push.tip,):
            return push.starts
        is_inside = git.commit_id(push.tip) and any(git.is_ancestor(push.tip, s) for s in starts)
        if is_inside and not git.is_ancestor(push.tip, shared):
            raise UsageError(
                "the pull request's work is also merged into your checkout, among your own commits",
                "Nothing was pushed. Push your branch, which has it all.",
            )
    return starts


def _message(git: Git, told: list[str], tip: str) -> str:
    """Returns one message for the commits that none of `told` has, or "" if there are none."""
    parents = (word for commit in dict.fromkeys(told) for word in ("-p", commit))
    known = git.text("commit-tree", tree_of(git, tip), *parents, "-m", "Scratch")
    is_new = git.text("rev-list", "-1", "--no-merges", f"{known}..{tip}")
    return commit_message(git, known, tip) if is_new else ""


def merge_of_others(worktree: Worktree, publication: Publication, head: str) -> str | None:
    """Makes a commit on top of the session's branch with what others have pushed, if anything."""
    with worktree.git(worktree.origin) as git:
        tip, common = git.text("rev-parse", worktree.ref), _common(git, worktree, publication, head)
        tree, conflicts = _merge(git, common, tip, head)
        if conflicts:
            raise _both_changed(worktree, publication, conflicts)
        if tree == tree_of(git, tip):
            return None
        message = f"Merge {publication.branch} of {publication.destination.head_remote}"
        return git.text("commit-tree", tree, "-p", tip, "-p", head, "-m", message)


def advance_branch(worktree: Worktree, commit: str) -> None:
    with worktree.git() as git:
        git.run("merge", "--quiet", "--ff-only", commit)


def tree_of(git: Git, commit: str) -> str:
    return git.text("rev-parse", f"{commit}^{{tree}}")


def _users_commits(git: Git, worktree: Worktree) -> list[str]:
    """Returns what the user has checked out now, and what the work began from."""
    # A fork begins from its origin's work.
    with suppress(FileNotFoundError):
        while True:
            origin = (worktree.folder / "forked").read_text()
            worktree = Worktree(worktree.folder.with_name(origin))
    names = ["HEAD", *([worktree.copy.start] if worktree.copy else [])]
    return list(filter(None, map(git.commit_id, names)))


def _common(git: Git, worktree: Worktree, publication: Publication, head: str) -> str:
    """Returns the latest tree or commit that both the work and the remote's branch grew from."""
    met = git.text("merge-base", worktree.ref, head)
    last = publication.last
    if last and git.commit_id(last.commit) and git.is_ancestor(last.commit, met):
        return met
    # Git may have pruned a tree that no commit has.
    for known in (last.public, last.commit) if last else ():
        with suppress(GitError):
            return tree_of(git, known)
    return met


def _merge(git: Git, common: str, ours: str, theirs: str) -> tuple[str, tuple[str, ...]]:
    """Merges two trees from a third. `merge-tree` takes one itself only from git 2.40 on."""

    def commit(of: str, *parent: str) -> str:
        return git.text("commit-tree", tree_of(git, of), *parent, "-m", "Scratch")

    root = commit(common)
    return merged_tree(git, commit(ours, "-p", root), commit(theirs, "-p", root))


def _both_changed(
    worktree: Worktree, publication: Publication, paths: tuple[str, ...], in_base: bool = False
) -> Conflict:
    where = publication.destination
    remote, branch = where.head_remote, publication.branch
    remote, branch = (where.remote, where.base) if in_base else (remote, branch)
    return Conflict(
        f"both the session and somebody's commits on {remote}'s {branch} changed these files",
        paths,
        f"Nothing was pushed. In {worktree.path}, run `git pull --no-rebase {remote} {branch}`, "
        "settle it, and try again.",
    )
