"""The remote `origin`, which is the only one that a recipe works with."""

import os
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.pull_requests.forge import Forge, ForgeRepository
from treadle.pull_requests.remotes import Remote, reaching
from treadle.workspace.git import Git, open_checkout


class Origin:
    def __init__(self, top: Path) -> None:
        self.git = reaching(open_checkout(top), os.environ)
        self.forge = Forge(origin_of(self.git))
        self._remote = Remote(self.git, "origin")

    def default_branch(self) -> str:
        if branch := self._remote.default_branch():
            return branch
        raise UsageError("origin has no default branch", "Add the recipe with --set branch=NAME.")

    def fetch(self, branch: str, ref: str) -> str:
        """Fetches a branch to `ref`, and returns its commit. It moves no ref of the user's."""
        # A run could have made it a link to one of theirs.
        self.git.run("update-ref", "--no-deref", "-d", ref)
        self._remote.fetch(f"+refs/heads/{branch}:{ref}")
        return self.git.text("rev-parse", "--verify", ref)

    def propose(self, commit: str, branch: str, base: str, title: str, body: str) -> str:
        """Pushes a commit and opens its pull request, unless that is done. Returns the URL."""
        if url := self.forge.pull_for(branch):
            return url
        self._remote.push(commit, branch)
        return self.forge.open_once(branch, base, title, body)


def origin_of(git: Git) -> ForgeRepository | None:
    """Finds the forge's repository that `origin` is. Left to itself, gh would choose `upstream`.

    None means that its URL names none, and gh has no other remote to take for it.
    """
    found = Remote(git, "origin").repository()
    if found is None and git.text("remote") != "origin":
        raise UsageError(
            "origin's URL names no repository of a forge, so gh would work on another remote",
            "Give it one such as https://HOST/OWNER/NAME, with `git remote set-url`.",
        )
    return found
