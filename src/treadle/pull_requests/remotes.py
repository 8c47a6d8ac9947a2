"""Reads and pushes a remote's branches, and chooses the remotes that a pull request joins."""

from collections.abc import Mapping
from typing import NamedTuple

from treadle.core.errors import UsageError
from treadle.pull_requests import Destination
from treadle.pull_requests.forge import ForgeRepository, repository_at, repository_in
from treadle.workspace.git import REMOTE_ACCESS, Git

REMOTE_SECONDS = 1800


def reaching(git: Git, env: Mapping[str, str]) -> Git:
    """Returns a `Git` that signs in to remotes as a shell with these variables would."""
    own = {k: v for k, v in env.items() if k.startswith(REMOTE_ACCESS) or not k.startswith("GIT_")}
    # A run can write refs, and a replacement would show a commit that is not the remote's.
    git = git.with_env(**own | {"GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"})
    return git.with_config({"core.quotePath": "false"})


class Remote(NamedTuple):
    git: Git
    name: str
    # It is read where pushes go, which `pushurl` or `pushInsteadOf` can make another repository.
    for_pushes: bool = False

    def _url(self, *, for_pushes: bool) -> str:
        """Returns its URL after `insteadOf`, which expands a short form or leads to a mirror."""
        flags = ["--push"] * for_pushes
        return self.git.text("remote", "get-url", *flags, "--", self.name, ok=(0, 2))

    @property
    def _address(self) -> str:
        """What to read it by: its name, unless pushes go elsewhere."""
        url = self._url(for_pushes=True) if self.for_pushes else ""
        return url if url and url != self._url(for_pushes=False) else self.name

    def repository(self) -> ForgeRepository | None:
        """Finds the forge's repository that its URL names."""
        written = _setting(self.git, f"remote.{self.name}.pushurl") if self.for_pushes else ""
        written = written or _setting(self.git, f"remote.{self.name}.url")
        return repository_at(self._url(for_pushes=self.for_pushes)) or repository_at(written)

    def default_branch(self) -> str | None:
        for line in self._ask("ls-remote", "--symref", "--", self.name, "HEAD").splitlines():
            if line.startswith("ref: refs/heads/"):
                return line.split()[1].removeprefix("refs/heads/")
        return None

    def tip(self, branch: str) -> str | None:
        """Returns the commit of a branch, with its objects fetched. None if there is no branch."""
        ref = f"refs/heads/{branch}"
        listed = self._ask("ls-remote", "--", self._address, ref).splitlines()
        commit = next((line.split()[0] for line in listed if line.split()[1] == ref), None)
        if commit and not self.git.commit_id(commit):
            self.fetch(ref)
        return commit

    def fetch(self, refspec: str) -> None:
        """Fetches just that, and moves no remote-tracking branch."""
        flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=")
        self._ask("fetch", *flags, "--", self._address, refspec)

    def push(self, commit: str, branch: str) -> None:
        """Moves a branch forward. It fails if that would drop a commit."""
        self._ask("push", "--no-follow-tags", "--", self.name, f"{commit}:refs/heads/{branch}")

    def upload_large_files(self, commit: str) -> None:
        """Does what git-lfs's own hook would, which cannot sign in from the sandbox."""
        if any(key.startswith("filter.lfs.") for key in self.git.config):
            finding = ("grep", "-q", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
            if self.git.run(*finding, ok=(0, 1)).returncode == 0:
                self._ask("lfs", "push", self.name, commit)

    def _ask(self, *arguments: str) -> str:
        return self.git.run(*arguments, seconds=REMOTE_SECONDS).stdout.decode(errors="replace")


def choose_destination(git: Git, base: str | None) -> tuple[Destination, list[str]]:
    """Chooses where a pull request goes, from the checkout's config. Also returns what to tell.

    A remote is never chosen for being called `upstream`: that could publish to a stranger.
    """
    if not (names := git.text("remote").splitlines()):
        raise UsageError(
            f"{git.folder} has no remote to push to",
            "Add one with `git remote add origin URL`, or use `treadle merge`.",
        )
    local = git.current_branch() or ""
    tracked = _setting(git, f"branch.{local}.remote")
    preferred = [_setting(git, f"branch.{local}.pushRemote"), _setting(git, "remote.pushDefault")]
    head = next((name for name in (*preferred, "origin", tracked) if name in names), None)
    if head is None and len(names) > 1:
        hint = "Choose with `git config remote.pushDefault NAME`."
        raise UsageError(f"it is not clear which remote to push to: {', '.join(names)}", hint)
    head = head or names[0]
    # `gh repo set-default` and `gh repo clone` leave this mark.
    marked = [name for name in names if _setting(git, f"remote.{name}.gh-resolved") == "base"]
    remote = Remote(git, next(name for name in (*marked, tracked, head) if name in names))
    repositories = _repository(remote), _repository(Remote(git, head, for_pushes=True))
    notices = []
    if "upstream" in names and remote.name != "upstream" and not marked:
        notices.append(
            f"The pull request is in {repositories[0].name}, and not in the remote upstream. "
            "`gh repo set-default` chooses for later ones."
        )
    if base is None:
        merges = _setting(git, f"branch.{local}.merge").removeprefix("refs/heads/")
        base = next((name for name in (merges, local) if name and remote.tip(name)), None)
    if base is None and (base := remote.default_branch()) and local:
        notices.append(f"{remote.name} has no branch {local}, so the base is {base}.")
    if base is None:
        raise UsageError(f"{remote.name} has no branch to merge into", "Push one first.")
    return Destination(str(repositories[0]), remote.name, base, str(repositories[1]), head), notices


def _repository(remote: Remote) -> ForgeRepository:
    if found := remote.repository() or repository_in(remote.git.env):
        return found
    raise UsageError(
        f"the URL of the remote {remote.name} names no repository on GitHub",
        "Give it one such as https://HOST/OWNER/NAME, with `git remote set-url`, or set GH_REPO.",
    )


def _setting(git: Git, key: str) -> str:
    return git.text("config", "--get", key, ok=(0, 1))
