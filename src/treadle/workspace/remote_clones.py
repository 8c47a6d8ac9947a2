"""Clones that travel through a git remote.

A snapshot is a commit of every file that is not ignored. Its first parent is the clone's HEAD, so
commits travel too. Its second is the snapshot before, so one ref keeps all that a log may name.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from treadle.workspace.git import DEFAULT_AUTHOR, HASHES, Git, GitError, checkout_of, open_checkout
from treadle.workspace.locks import locked
from treadle.workspace.worktrees import submodules

NETWORK_SECONDS = 600


def locate(directory: Path, remote: str, ref: str | None) -> tuple[str, str, str]:
    """Returns the remote's address, the commit to start from, and the path in the checkout."""
    top = checkout_of(directory)
    if top is None and ref is None:
        raise GitError(
            f"a fleet run starts from a commit, and {directory} is in no git repository",
            "Run it in a checkout, or give --remote and --ref.",
        )
    git = Git(top or directory)
    address = git.text("ls-remote", "--get-url", "--", remote)
    if (git.folder / address).exists():
        address = str((git.folder / address).resolve())
    elif ":" not in address:
        raise GitError(f"there is no remote {remote!r}", "Add it, or name another with --remote.")
    listed = git.run("ls-remote", "--", address, seconds=NETWORK_SECONDS).stdout
    tips = {name: id for id, name in map(str.split, listed.decode(errors="replace").splitlines())}
    names = [f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}"]
    commit = next((tips[name] for name in names if ref and name in tips), None)
    if commit is None and top and (commit := git.commit_id(ref or "HEAD")):
        known = "".join(f"^{id}\n" for id in tips.values()).encode()
        # A tip that is newer than the last fetch is not here, so the tracking refs count too.
        walk = ("rev-list", "-1", "--ignore-missing", "--stdin", commit)
        if git.text(*walk, "--not", f"--remotes={remote}", input=known):
            raise GitError(
                f"commit {commit[:12]} is not on {remote}, so no worker could fetch it",
                "Push it, or start from another with --ref.",
            )
    if commit is None:
        raise GitError(f"{remote} has no {ref or 'commit'} to start from", "Push one first.")
    return _without_password(address), commit, str(directory.relative_to(git.folder))


def _without_password(address: str) -> str:
    """Removes the login: the address is stored, and each worker has credentials of its own."""
    if not address.startswith(("http://", "https://")):
        return address
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def init(git: Git, commit: str, *options: str) -> None:
    """Makes an empty repository that can hold the commit."""
    git.run("init", "--quiet", "--template=", f"--object-format={HASHES[len(commit)]}", *options)


@contextmanager
def scratch(commit: str) -> Iterator[Git]:
    """Yields such a repository, with no checkout, that lasts for the block."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        init(git := Git(Path(folder), {"GIT_DIR": folder}), commit, "--bare")
        yield git


def list_refs(remote: str, *patterns: str, seconds: float = NETWORK_SECONDS) -> dict[str, str]:
    """Returns the commit of each ref of the remote that matches."""
    listed = Git(Path("/")).run("ls-remote", "--", remote, *patterns, seconds=seconds).stdout
    pairs = (line.decode(errors="replace").split("\t") for line in listed.splitlines())
    return {name: id for id, name in pairs}


def fetch(git: Git, remote: str, refspec: str) -> None:
    options = ("--quiet", "--no-tags", "--update-shallow")
    git.run("fetch", *options, "--", remote, refspec, seconds=NETWORK_SECONDS)


def check_out(git: Git, branch: str, commit: str, *, is_snapshot: bool) -> None:
    """Gives an empty checkout its files. What a snapshot had not committed stays uncommitted."""
    git.run("checkout", "--quiet", "-b", branch, f"{commit}^" if is_snapshot else commit)
    if is_snapshot:
        git.run("read-tree", "--reset", "-u", commit)
        git.run("reset", "--quiet")


def snapshot(
    top: Path, before: str | None, message: str | None = None, title: str = "Snapshot"
) -> str:
    """Commits a snapshot of the clone and returns it, or `before` if nothing has changed since.

    With a `message`, what is uncommitted is first committed on top of HEAD.
    """
    with locked(top.parent / "lock") as lock:
        own = open_checkout(top, lock)
        index = top.parent / "index"
        git = own.with_env(GIT_INDEX_FILE=str(index))
        # Whoever made this held our lock too, and so is dead.
        index.with_suffix(".lock").unlink(missing_ok=True)
        git.run("read-tree", "--reset", "HEAD")
        submodules.add_all(git, partly=True)
        tree = git.text("write-tree")
        earlier = [f"{before}^", f"{before}^{{tree}}"] if before else []
        head, head_tree, *last = git.text("rev-parse", "HEAD", "HEAD^{tree}", *earlier).split()
        if message and tree != head_tree:
            head = git.text("commit-tree", "-p", head, tree, input=message.encode())
            own.run("reset", "--quiet", head)
        if before and last == [head, tree]:
            return before
        parents = ["-p", head, *(["-p", before] if before else [])]
        as_treadle = replace(git, config=DEFAULT_AUTHOR)
        return as_treadle.text("commit-tree", *parents, "-m", title, tree)


def has_more_than_files(git: Git) -> bool:
    """Whether it has work that no push takes: on another branch, stashed, or in a repository."""
    tips = ("--branches", "refs/stash")
    return bool(
        git.text("rev-list", "-1", "--ignore-missing", *tips, "--not", "HEAD", "--remotes")
        or any(path.endswith("/") for path in git.uncommitted_paths())
        or any(submodules.holding_work(git, Path(os.devnull)))
    )


def push(top: Path, remote: str, refspec: str) -> None:
    Git(top).run("push", "--quiet", "--", remote, refspec, seconds=NETWORK_SECONDS)
