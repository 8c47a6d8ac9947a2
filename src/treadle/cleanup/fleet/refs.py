"""Removes a tree's refs under `refs/treadle/` from its remote, as far as the rules let them go.

The remote is listed first and the store is read afterwards, so a ref that no log names by then,
and whose lease is over, never will be named. Each is deleted only if it has not moved since.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.cleanup.fleet.rules import RefFacts, SessionFacts, SweepOptions, why_ref_stays
from treadle.cleanup.fleet.trees import NO_AGE, read_tree, read_workspace_history
from treadle.clones import Workspace, mirrors, pushed_branch, refs_of, snapshot_title
from treadle.core.content import Value
from treadle.core.errors import TreadleError
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.database import Tx
from treadle.workspace import remote_clones
from treadle.workspace.git import Git, GitError, checkout_of
from treadle.workspace.worktrees.merging import has_all_of
from treadle.workspace.worktrees.worktree import BRANCHES

REFS, START = "refs/treadle/", "start-"
# Nobody should wait long for a remote that is away, only to tidy it.
LISTING_SECONDS = 30
REFS_PER_PUSH = 200


class Pusher(Value, frozen=True):
    """What a session's log says of its refs."""

    standing: SessionFacts
    # It is an attempt, and its parent has completed with the work of one.
    lost: bool
    title: str
    epoch: int
    # The ref of each recorded snapshot, by its commit.
    snapshots: dict[str, str]
    # Its latest snapshot or, with none, the commit that it starts from.
    files: str
    starts: list[str]


class TreeRefs(Value, frozen=True):
    root: str
    created: float
    remote: str
    # The submitter's checkout, whose objects need not be fetched on that machine.
    checkout: str
    pushers: list[Pusher]
    # As a `Tree` has them.
    commits: dict[str, str | None]
    # The one to which the root last pushed.
    branch: str

    def pusher_of(self, ref: str) -> Pusher | None:
        folder = f"{ref.rpartition('/')[0]}/"
        return next((each for each in self.pushers if refs_of(each.standing.id) == folder), None)


def read_refs(tx: Tx, root: str, options: SweepOptions = NO_AGE) -> TreeRefs | None:
    if not (tree := read_tree(tx, root, options)):
        return None
    epochs, pushers = dict(tx.all("SELECT id, epoch FROM sessions WHERE root = ?", root)), []
    completed = {row.id for row in tree.rows if row.status == "completed"}
    for row in (row for row in tree.rows if row.id in tree.standings):
        history, workspace = read_workspace_history(tx, row.id), Workspace.of(row.settings)
        latest = history.latest(workspace)
        pusher = Pusher(
            tree.standings[row.id],
            row.kind == sessions.ATTEMPT and row.parent in completed,
            snapshot_title(row),
            epochs[row.id],
            {each.commit: each.ref for each in history.snapshots},
            latest.commit if latest else workspace.start,
            sorted({each.start for _, each in history.workspaces}),
        )
        pushers.append(pusher)
    top = tree.rows[0]
    remote = Workspace.of(top.settings).remote
    checkout, branch = top.settings.checkout or "", pushed_branch(tx, root) or BRANCHES + root
    return TreeRefs(root, top.created, remote, checkout, pushers, tree.commits, branch)


def list_remote(remote: str) -> dict[str, str]:
    """Returns the commit of each of Treadle's refs and branches there, and of its HEAD."""
    patterns = (f"{REFS}*", f"refs/heads/{BRANCHES}*", "HEAD")
    return remote_clones.list_refs(remote, *patterns, seconds=LISTING_SECONDS)


def roots_in(tips: Iterable[str]) -> set[str]:
    names = (ref.removeprefix(REFS).partition("/")[0] for ref in tips if ref.startswith(REFS))
    return {name.partition("+")[0] for name in names}


async def sweep_refs(
    runtime: Runtime, remote: str, roots: set[str], options: SweepOptions
) -> dict[str, str]:
    """Returns, for each ref of those trees, why it stays, or "" if it went."""
    try:
        tips = await asyncio.to_thread(list_remote, remote)
    except GitError as error:
        return {remote: f"the remote could not be listed: {error.message}"}
    verdicts: dict[str, str] = {}
    for root in sorted(roots & roots_in(tips)):
        try:
            verdicts |= await _sweep(runtime, root, tips, options)
        except (OSError, TreadleError, msgspec.ValidationError) as error:
            reason = f"it could not be freed: {getattr(error, 'message', error)}"
            verdicts |= {ref: reason for ref in tips if roots_in([ref]) == {root}}
    return verdicts


async def _sweep(
    runtime: Runtime, root: str, tips: Mapping[str, str], options: SweepOptions
) -> dict[str, str]:
    if not (tree := await runtime.db.read(read_refs, root, options)):
        return {}
    verdicts = await asyncio.to_thread(judge, runtime.home, tree, tips)
    doomed = {ref: tips[ref] for ref, reason in verdicts.items() if not reason}
    if options.dry_run or not doomed:
        return verdicts
    if await runtime.db.read(read_refs, root, options) != tree:
        return verdicts | dict.fromkeys(doomed, f"session {root} has gone on meanwhile")
    return verdicts | await asyncio.to_thread(delete_refs, tree.remote, doomed)


def judge(home: Path, tree: TreeRefs, tips: Mapping[str, str]) -> dict[str, str]:
    """Returns, for each of the tree's refs among `tips`, why it stays, or "" if it may go."""
    pushers = {ref: pusher for ref in tips if (pusher := tree.pusher_of(ref))}
    if not pushers:
        return {}
    # A branch that is gone may have been merged.
    branch = tips.get(f"refs/heads/{tree.branch}") or tips.get("HEAD")
    with remote_clones.scratch(tips[next(iter(pushers))]) as git:
        commits = _Commits(git, tree, {*(tips[ref] for ref in pushers), *filter(None, [branch])})
        commits.borrow(home)
        verdicts = {}
        for ref, pusher in pushers.items():
            facts = _facts(tree, pusher, ref, tips[ref], commits)
            # Git is asked only if the answer matters.
            if (
                branch
                and why_ref_stays(facts)
                and not why_ref_stays(replace(facts, on_branch=True))
            ):
                facts = replace(facts, on_branch=commits.is_on(branch, pusher, ref, tips[ref]))
            verdicts[ref] = why_ref_stays(facts)
        return verdicts


class _Commits:
    """Answers questions about the commits of a tree's refs, which it fetches at the first."""

    def __init__(self, git: Git, tree: TreeRefs, wanted: set[str]) -> None:
        self._git, self._tree, self._wanted = git, tree, wanted

    def borrow(self, home: Path) -> None:
        """Draws on the objects that this machine has already."""
        mirror = mirrors.mirror_of(home, self._tree.remote).content / "objects"
        top = checkout_of(Path(self._tree.checkout or "/"))
        known = (at for at in (mirror, top and top / ".git/objects") if at and at.is_dir())
        # The history in a shallow one has gaps.
        whole = [at for at in known if not at.with_name("shallow").exists()][:1]
        (self._git.folder / "objects/info/alternates").write_bytes(b"".join(map(bytes, whole)))

    def _fetched(self) -> Git:
        if self._wanted:
            wanted = "".join(f"{id}\n" for id in self._wanted).encode()
            options = ("--quiet", "--no-tags", "--update-shallow", "--stdin")
            seconds = remote_clones.NETWORK_SECONDS
            self._git.run("fetch", *options, "--", self._tree.remote, input=wanted, seconds=seconds)
            self._wanted = set()
        return self._git

    def is_snapshot_by(self, pusher: Pusher, commit: str) -> bool:
        said = self._fetched().text("rev-list", "-1", "--format=%P%n%s", commit).split("\n")
        return said[2] == pusher.title or any(id in pusher.snapshots for id in said[1].split())

    def is_on(self, branch: str, pusher: Pusher, ref: str, commit: str) -> bool:
        if ref.endswith(START + commit):
            return self._fetched().is_ancestor(commit, branch)
        # A parent may ask for its child's snapshot again, as when a step is retried.
        if pusher.standing.id != self._tree.root:
            return False
        git = self._fetched()
        head = git.text("rev-parse", f"{commit}^")
        if git.tree_id(commit) != git.tree_id(head):
            return False
        return has_all_of(git, branch, head)


def _facts(tree: TreeRefs, pusher: Pusher, ref: str, commit: str, commits: _Commits) -> RefFacts:
    name = ref.rpartition("/")[2]
    if name == START + commit:
        children = [each for each in tree.pushers if each is not pusher]
        worker = tree.commits.get(commit)
        users = [each for each in children if each.files == commit or each.standing.id == worker]
        users = [each for each in users if not each.standing.spent]
        ours = commit in tree.commits or any(commit in each.starts for each in children)
        standing = (users[0] if users else pusher).standing
        return RefFacts(standing, ours, named=True, latest=bool(users), on_branch=False)
    if not (name.isascii() and name.isdigit()):
        return RefFacts(pusher.standing, False, False, False, False)
    is_live = int(name) >= pusher.epoch
    named = is_live or ref in pusher.snapshots.values()
    is_safe = named and pusher.standing.tree_at_work
    ours = is_safe or commit in pusher.snapshots or commits.is_snapshot_by(pusher, commit)
    latest = pusher.snapshots.get(pusher.files) == ref
    return RefFacts(pusher.standing, ours, named, latest, on_branch=False)


def delete_refs(remote: str, refs: Mapping[str, str]) -> dict[str, str]:
    """Deletes each ref that is still at its commit. Returns the reason for each that stays."""
    names, refused = list(refs), {}
    with remote_clones.scratch(refs[names[0]]) as git:
        for first in range(0, len(names), REFS_PER_PUSH):
            batch = names[first : first + REFS_PER_PUSH]
            leases = (f"--force-with-lease={ref}:{refs[ref]}" for ref in batch)
            pushing = ("push", "--porcelain", *leases, "--", remote, *(f":{ref}" for ref in batch))
            done = git.run(*pushing, ok=(0, 1), seconds=remote_clones.NETWORK_SECONDS)
            lines = (line.split("\t") for line in done.stdout.decode(errors="replace").splitlines())
            said = {line[1].partition(":")[2]: line for line in lines if len(line) == 3}
            for ref in batch:
                flag, _, summary = said.get(ref, ("!", "", "no answer"))
                if flag != "-":
                    refused[ref] = f"the remote did not delete it: {summary}"
    return refused


def work_on_no_branch(home: Path, tree: TreeRefs) -> list[str]:
    """Says what deleting the tree would drop. The attempts that lost go unasked."""
    idle = [replace(e, standing=replace(e.standing, tree_at_work=False)) for e in tree.pushers]
    tree = replace(tree, pushers=idle)
    with suppress(GitError, OSError):
        tips = list_remote(tree.remote)
        kept = [
            (ref, pusher)
            for ref, reason in judge(home, tree, tips).items()
            if reason and (pusher := tree.pusher_of(ref)) and tips[ref] == pusher.files
        ]
        refs = [ref for ref, each in kept if not each.lost]
        return [f"the work in {', '.join(refs)}, which is on no branch"] if refs else []
    return [f"any work that is on no branch of {tree.remote}, which cannot be read"]
