"""Keeps what a worktree was given out of its commits."""

import os
from functools import cache
from pathlib import Path

from treadle.workspace.dependencies import holds_dependencies
from treadle.workspace.git import Git, joined
from treadle.workspace.repository import commit_id
from treadle.workspace.working_copy import WorkingCopy


class Brought:
    """The files that were brought along, by their paths from the top of the worktree.

    A new file in a folder that was brought is the run's own, unless that folder holds dependencies.
    """

    def __init__(self, copy: WorkingCopy, top: Path, source: Path) -> None:
        self._entries, self._start, self._source = set(copy.brought), copy.start, source
        self._is_installed = cache(lambda entry: holds_dependencies(top / entry))

    def __contains__(self, path: str) -> bool:
        if not (entry := self._entry_of(path := path.rstrip("/"))):
            return False
        return path == entry or self._is_installed(entry) or os.path.lexists(self._source / path)

    def _entry_of(self, path: str) -> str:
        while path and path not in self._entries:
            path = os.path.dirname(path)
        return path

    def untracked(self, git: Git) -> list[str]:
        """Those that git does not ignore, as after an edit of `.gitignore`, by folder if it can."""
        listing = ("ls-files", "-z", "--others", "--exclude-standard")
        paths = [path.rstrip("/") for path in git.fields(*listing)] if self._entries else []
        entries = {path: entry for path in paths if (entry := self._entry_of(path))}
        mixed = {entry for path, entry in entries.items() if path not in self}
        return sorted({p if e in mixed else e for p, e in entries.items() if p in self})

    def uncommit(self, git: Git) -> None:
        """Takes them out of the index, and out of the commits that nobody else has yet.

        The commits from the first that added any are undone, and their changes stay staged.
        """
        if not self._entries:
            return
        theirs = commit_id(Git(self._source), "HEAD") if self._source.is_dir() else None
        others = (self._start, *filter(None, [theirs]), "--remotes")
        added = ("-z", "--diff-filter=A", "--no-renames", "--name-only")
        # No path begins with a slash, so that marks each commit's parents.
        history = ("--reverse", "--first-parent", "--format=/%P", "--no-show-signature", "HEAD")
        parent = ""
        for field in git.fields("log", "--ignore-missing", *added, *history, "--not", *others):
            if field.startswith("/"):
                parent = field[1:].partition(" ")[0]
            elif parent and field.removeprefix("\n") in self:
                git.run("reset", "--quiet", "--soft", parent)
                break
        staged = git.fields("diff-index", *added, "--cached", "HEAD")
        if copies := [path for path in staged if path in self]:
            git.run("update-index", "-z", "--force-remove", "--stdin", input=joined(copies))
