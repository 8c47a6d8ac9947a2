"""Finds the repository that a task in a file names: a folder, the current one, or a new clone."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from treadle.core.errors import UsageError
from treadle.evals.sources.objects import without_fetching
from treadle.policy.credential_guard import CredentialGuard
from treadle.util.files import digest
from treadle.workspace.git import Git, GitError, checkout_of
from treadle.workspace.locks import locked
from treadle.workspace.remote_clones import NETWORK_SECONDS

ADDRESS_KEY = "treadle.address"
_COMMIT_ID = re.compile(r"[0-9a-f]{7,64}")
_ON_GITHUB = re.compile(r"\w[\w-]*/[\w.-]+")
_ADDRESS = re.compile(r"(?:https?|ssh|git|file)://\S+|\w[\w.-]*@[\w.-]+:\S+")
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")


def clones_folder(home: Path) -> Path:
    return home / "eval-repositories"


def address_of(home: Path, repository: Path) -> str:
    """Returns where one of the home's clones is from, without any login. Any other has none."""
    if repository.resolve().parent != clones_folder(home).resolve():
        return ""
    return Git(repository, {"GIT_DIR": str(repository)}).text("config", ADDRESS_KEY, ok=(0, 1))


class Repositories:
    def __init__(self, cwd: Path, beside: Path, home: Path) -> None:
        """A relative path counts from `beside`, the folder of the file of tasks."""
        self._current, self._beside, self._home = checkout_of(cwd), beside, home
        self._closed = CredentialGuard(os.environ, cwd, ())
        self._unreachable: dict[str, GitError] = {}

    def local(self, name: str, base: str) -> tuple[Path, str] | None:
        """Returns the repository and the base's id, or None if they have to be fetched."""
        self._refuse_credentials(name)
        folder = self._beside / os.path.expanduser(name) if name else self._current
        is_folder = folder is not None and _is_repository(folder)
        if folder and is_folder and (found := _object_id(folder, base)):
            return folder.resolve(), found
        # A branch of the same name in the current repository would be another commit.
        current = self._current if _COMMIT_ID.fullmatch(base) else None
        if current and (found := _object_id(current, base)):
            return current, found
        if is_folder:
            raise UsageError(f"{folder} has no commit {base}", "Fetch it there, or mend the task.")
        if not name:
            hint = "Run this in the task's repository, or name that in the task."
            raise UsageError("it names no repository, and this folder is in none", hint)
        if not (_ADDRESS.fullmatch(name) or _ON_GITHUB.fullmatch(name)):
            hint = "Give the top folder of a git repository, a URL, or OWNER/NAME for GitHub."
            raise UsageError(f"there is no repository {name}", hint)
        return None

    def _refuse_credentials(self, name: str) -> None:
        """Refuses a repository in a folder of credentials.

        The copy is made outside the sandbox, and would show a set-up what that hides.
        """
        path = unquote(re.sub("^file://[^/]*", "", name)) if name.startswith("file://") else name
        folder = os.path.realpath(self._beside / os.path.expanduser(path))
        if name and (why := self._closed.why(folder)):
            raise UsageError(why, "No task can work on it.")

    def fetched(self, name: str, base: str) -> tuple[Path, str]:
        """Returns a bare clone in the home, and the base's id. A commit is fetched only once."""
        self._refuse_credentials(name)
        address = name if _ADDRESS.fullmatch(name) else f"https://github.com/{name}"
        shown = _LOGIN.sub("", address)
        stem = re.sub(r"\W+", "-", shown.rstrip("/").rpartition("/")[2])[:40]
        folder = clones_folder(self._home) / f"{stem}-{digest(shown.encode())[:12]}"
        with locked(folder / "treadle.lock") as lock:
            git = Git(folder, {"GIT_DIR": str(folder)}, locks=(lock,))
            git.run("init", "--quiet", "--bare", "--template=")
            # Whoever left one held our lock too, and so is dead.
            for stale in (*folder.glob("refs/**/*.lock"), *folder.glob("packed-refs.lock")):
                stale.unlink()
            (folder / "config.lock").unlink(missing_ok=True)
            git.run("config", ADDRESS_KEY, shown)
            is_id = _COMMIT_ID.fullmatch(base)
            if is_id and (found := _object_id(folder, base)):
                return folder, found
            if address in self._unreachable:
                raise self._unreachable[address]
            fetching = ("fetch", "--quiet", "--force", "--", address)
            everything = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
            try:
                git.run(*fetching, *everything, seconds=NETWORK_SECONDS)
            except GitError as error:
                said = _LOGIN.sub("", error.message)
                self._unreachable[address] = GitError(f"cannot fetch {shown}: {said}")
                raise self._unreachable[address] from None
            if base == "HEAD" or (is_id and not _object_id(folder, base)):
                # It is on no branch, as a pull request's commit may not be.
                kept = f"refs/tasks/{base}"
                git.run(*fetching, f"{base}:{kept}", ok=(0, 1, 128), seconds=NETWORK_SECONDS)
                found = _object_id(folder, kept)
            else:
                found = _object_id(folder, base)
        if not found:
            raise GitError(f"{shown} has no commit {base}")
        return folder, found


def _is_repository(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (".git", "objects/info"))


def _object_id(repository: Path, name: str) -> str | None:
    """Returns the id of a commit or a tree. A partial clone does not fetch one that it lacks."""
    git = without_fetching(Git(repository))
    for kind in ("commit", "tree"):
        asking = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{{kind}}}")
        if found := git.text(*asking, ok=(0, 1, 128)):
            return found
    return None
