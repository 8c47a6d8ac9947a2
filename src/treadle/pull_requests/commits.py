"""Works out what the next commit of a pull request holds, among git's objects alone.

Each push adds one commit on top of what the remote has, so nothing is ever force-pushed, and no
history of the run's choosing is published. Two merges give its tree. The first takes out the
user's own commits that the remote lacks. The second puts what has changed since the last push onto
the remote's branch, where others may have added theirs.
"""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.pull_requests import Publication
from treadle.work.fleet import FetchedWork
from treadle.work.message import commit_message
from treadle.workspace.git import Git
from treadle.workspace.worktrees.merging import Conflict, merged_tree
from treadle.workspace.worktrees.worktree import Worktree
from treadle.worktrees.message import from_paths


class Ancestry(NamedTuple):
    """How a session's branch stands to the remote."""

    # The remote's commits. There is no head before the first push.
    base: str
    head: str | None
    # The last commit that the branch shares with the base.
    shared: str
    # All that is on the remote, or was.
    public: tuple[str, ...]
    # The last of the user's own commits in the branch that are not public, and all their subjects.
    private: tuple[str, ...]
    left_out: list[str]


class NextCommit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    message: str


def find_ancestry(
    git: Git, worktree: Worktree, publication: Publication, base: str, head: str | None
) -> Ancestry:
    where = publication.destination
    if not (shared := git.text("merge-base", base, worktree.ref, ok=(0, 1))):
        raise UsageError(
            f"{worktree.branch} has no history in common with {where.remote}'s {where.base}",
            "Name another branch with --base, or fetch the rest of a shallow clone.",
        )
    public = tuple(filter(None, (base, head, _last_pushed(git, publication))))
    users = git.text("merge-base", "--all", worktree.ref, shared, *_users_commits(git, worktree))
    private = tuple(
        each for each in users.split() if not any(git.is_ancestor(each, at) for at in public)
    )
    listing = ("log", "-z", "--no-show-signature", "--format=%h %s", *private, "--not", *public)
    return Ancestry(base, head, shared, public, private, git.fields(*listing) if private else [])


def next_commit(
    git: Git, worktree: Worktree, publication: Publication, ancestry: Ancestry, tree: str
) -> NextCommit:
    """Works out the tree, the parents and the message of the commit to push.

    `tree` is the work's, as the user's filters have left it.
    """
    where, shared = publication.destination, ancestry.shared
    for commit in ancestry.private:
        before = git.text("merge-base", commit, *ancestry.public)
        tree, conflicts = _merge(git, commit, before, tree)
        if conflicts:
            raise Conflict(
                f"the work builds on commits of yours that {where.remote}'s {where.base} lacks",
                conflicts,
                "Nothing was pushed. Push those first, or name a branch that has them with --base.",
            )
    parent = ancestry.head or (ancestry.base if publication.merged else shared)
    if ancestry.head or publication.merged:
        tree, conflicts = _merge(git, _common(git, worktree, publication, parent), parent, tree)
        if conflicts:
            raise _both_changed(worktree, publication, conflicts, in_base=not ancestry.head)
    parents = (parent,) if git.is_ancestor(shared, parent) else (parent, shared)
    known = _scratch(git, tree, *ancestry.public, *ancestry.private)
    if git.text("rev-list", "-1", "--no-merges", f"{known}..{worktree.ref}"):
        return NextCommit(tree, parents, commit_message(git, known, worktree.ref))
    return NextCommit(tree, parents, from_paths(list(git.tree_changes(parent, tree))))


def merge_of_others(worktree: Worktree, publication: Publication, head: str) -> str | None:
    """Returns a commit on top of the session's branch with what others have pushed, if anything."""
    with worktree.git(worktree.origin) as git:
        tip, common = git.text("rev-parse", worktree.ref), _common(git, worktree, publication, head)
        tree, conflicts = _merge(git, common, tip, head)
        if conflicts:
            raise _both_changed(worktree, publication, conflicts)
        if tree == git.tree_id(tip):
            return None
        message = f"Merge {publication.branch} of {publication.destination.head_remote}"
        return git.text("commit-tree", tree, "-p", tip, "-p", head, "-m", message)


def advance_branch(worktree: Worktree, commit: str) -> None:
    with worktree.git() as git:
        git.run("merge", "--quiet", "--ff-only", commit)


def renew_start(worktree: Worktree) -> None:
    """Records where the branch begins, once the commits that it began from have been left out."""
    with worktree.git(worktree.origin) as git:
        if (copy := worktree.copy) and git.commit_id(copy.start):
            start = git.text("merge-base", copy.start, worktree.ref)
            if start != copy.start:
                worktree.record(replace(copy, start=start))


def _users_commits(git: Git, worktree: Worktree) -> list[str]:
    """Returns what the user has checked out now, and what the work began from."""
    # A fork begins from its origin's work.
    with suppress(FileNotFoundError):
        while True:
            origin = (worktree.folder / "forked").read_text()
            worktree = Worktree(worktree.folder.with_name(origin))
    names = ["HEAD", *([worktree.copy.start] if worktree.copy else [])]
    return list(filter(None, map(git.commit_id, names)))


def _last_pushed(git: Git, publication: Publication) -> str | None:
    return git.commit_id(publication.last.commit) if publication.last else None


def _common(git: Git, worktree: Worktree, publication: Publication, head: str) -> str:
    """Returns the latest commit that both the work and the remote's branch grew from.

    Git does not know that a branch which was rebased or squashed has the last push.
    """
    met, last = git.text("merge-base", worktree.ref, head), _last_pushed(git, publication)
    if not last or git.is_ancestor(last, met):
        return met
    # A branch that `gc` removed and a later run made anew never had it, and so takes nothing back.
    once = git.text("rev-list", "--walk-reflogs", worktree.ref, "--").split()
    return last if last in once or git.is_ancestor(last, worktree.ref) else met


def _merge(git: Git, common: str, ours: str, theirs: str) -> tuple[str, tuple[str, ...]]:
    """Merges two trees from a third. `merge-tree` takes one itself only from git 2.40 on."""
    root = _scratch(git, common)
    return merged_tree(git, _scratch(git, ours, root), _scratch(git, theirs, root))


def _scratch(git: Git, content: str, *parents: str) -> str:
    options = (word for parent in dict.fromkeys(parents) for word in ("-p", parent))
    return git.text("commit-tree", git.tree_id(content), *options, "-m", "Scratch")


def _both_changed(
    worktree: Worktree, publication: Publication, paths: tuple[str, ...], in_base: bool = False
) -> Conflict:
    where = publication.destination
    remote, branch = where.head_remote, publication.branch
    remote, branch = (where.remote, where.base) if in_base else (remote, branch)
    settle = f"In {worktree.path}, run `git pull --no-rebase {remote} {branch}`, settle it"
    if isinstance(worktree, FetchedWork):
        settle = "Have the session make their change to those lines, or revert it there"
    return Conflict(
        f"both the session and somebody's commits on {remote}'s {branch} changed these files",
        paths,
        f"Nothing was pushed. {settle}, and try again.",
    )
