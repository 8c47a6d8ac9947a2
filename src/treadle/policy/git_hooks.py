"""Finds the hooks that git runs from outside `.git/hooks`, at the user's next commit."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from treadle.util.files import list_folder
from treadle.util.git_folders import git_folder
from treadle.workspace.git import Git, GitError

# Git is asked again when the repository's config changes, and after this for any other config.
KNOWN_SECONDS = 60
# Husky's hooks in `.husky/_` only run those of the same names in `.husky`.
HUSKYS_OWN = "_"
HOOK_NAMES = ("pre-", "post-", "prepare-commit-msg", "commit-msg", "reference-transaction")


def hook_paths(root: Path) -> list[Path]:
    """Lists the folder that `core.hooksPath` names, and the scripts that hooks are links to."""
    if not (own := git_folder(root)):
        return []
    named = ""
    with suppress(GitError, OSError):
        named = _named(root, (own / "config").stat().st_ctime_ns, time.monotonic() // KNOWN_SECONDS)
    folder = Path(os.path.realpath(root / named)) if named else own / "hooks"
    hooks = [entry for entry in list_folder(folder) if entry.name.startswith(HOOK_NAMES)]
    # The project as a whole has to stay open to work.
    is_project = root.is_relative_to(folder)
    found = [Path(os.path.realpath(hook)) for hook in hooks if is_project or hook.is_symlink()]
    if named and not is_project:
        found.append(
            folder.parent if folder.name == HUSKYS_OWN and folder.parent != root else folder
        )
    # `/dev/null` is the usual way to have no hooks.
    return [path for path in found if path != Path(os.devnull)]


@lru_cache(64)
def _named(root: Path, *version: float) -> str:
    return Git(root).users_setting("core.hooksPath", "path")
