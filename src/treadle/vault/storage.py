"""The vault on disk: where a vault note may be, and saving one as a commit of its own."""

import os
from pathlib import Path

from treadle.core.errors import ToolError
from treadle.settings.tables import VaultConfig
from treadle.util.files import digest
from treadle.workspace import files, text
from treadle.workspace.git import Git, GitError, checkout_of, open_checkout
from treadle.workspace.locks import locked


class VaultFolder:
    def __init__(self, config: VaultConfig, home: Path) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(config.path)))
        self.writable = config.write
        self._lock = home / "vault.lock"

    def holds(self, path: str) -> bool:
        """Whether a resolved path is a vault note's. Hidden folders hold programs' files."""
        if not Path(path).is_relative_to(self.root):
            return False
        parts = Path(path).relative_to(self.root).parts
        return path.lower().endswith(".md") and not any(part[0] == "." for part in parts)

    def locate(self, name: str, *, writing: bool = False) -> str:
        path = files.resolve(self.root, name)
        if not self.holds(path):
            raise ToolError(f"{name} is not a .md file inside the vault, once links are followed.")
        if writing and not any(Path(path).is_relative_to(self.root / f) for f in self.writable):
            raise ToolError(f"Notes can be written only under: {', '.join(self.writable)}.")
        return path

    def save(self, path: str, content: str, seen: str | None) -> str:
        """Writes and commits a vault note, and returns its hash. It can be redone after a crash."""
        if (top := checkout_of(self.root)) is None:
            raise ToolError("The vault is in no git repository, so it cannot be written to.")
        name = os.path.relpath(path, self.root)
        with locked(self._lock) as lock, files.explained("write", name):
            git = open_checkout(top, lock)
            if obstacle := _obstacle(git, path):
                raise ToolError(f"{name} was not written: {obstacle}.")
            git = git.with_env(GIT_LITERAL_PATHSPECS="1")
            old = files.load(path)
            new = content.encode() if old is None else text.rewrite(old, content)
            if new != old:
                if files.version(old) != seen and old is not None:
                    raise ToolError(f"{name} is not as you last read it. Read it, then write.")
                if _is_uncommitted(git, path):
                    raise ToolError(f"{name} has changes that are not committed. Write a new note.")
                if old is not None:
                    files.check_writable(path)
                files.remove_scratch(path, "vault", intact=True)
                files.save(path, new, "vault")
            try:
                if _is_uncommitted(git, path):
                    git.run("add", "--", path)
                    git.run("commit", "--only", "-m", f"Save {name}", "--", path)
            except GitError as error:
                raise ToolError(f"{name} is saved, but not committed: {error.message}") from None
        return digest(new)


def _obstacle(git: Git, path: str) -> str:
    """Returns why that vault note cannot be committed, if it cannot."""
    if git.operation_in_progress():
        return "the vault's repository is in mid-merge"
    # We run no filter, so a note that one encrypts would be committed in the clear.
    if git.filtered_paths([path]):
        return "it needs one of git's filters"
    return "git ignores it" if git.text("check-ignore", "--", path, ok=(0, 1)) else ""


def _is_uncommitted(git: Git, path: str) -> bool:
    return bool(git.text("status", "--porcelain", "-uall", "--", path))
