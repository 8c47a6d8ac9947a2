"""Makes a task of each commit that changed both tests and code."""

import itertools
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.text import path_text
from treadle.evals.results import SkippedTask
from treadle.evals.sources.guarded import guarded_changes
from treadle.evals.sources.objects import (
    MAX_PATCH_CHARS,
    Files,
    Objects,
    open_objects,
    patch_between,
)
from treadle.evals.sources.suite import MENTION, Suite, exemptions
from treadle.evals.task import EvalTask
from treadle.goals.scope import Scope
from treadle.workspace.git import LINK, SUBMODULE, Git, GitError, TreeChanges, checkout_of

COMMITS_PER_PAGE = 200
# A larger commit is an import, a new layout or generated code, and no task.
MAX_CHANGED_FILES = 300

_PROSE = re.compile(
    r"\.(?:md|rst|adoc)$|(?:^|/)(?:changes|changelog|news|authors)(?:\.txt)?$", re.I
)
_LFS_POINTER = re.compile(r"^[-+ ]version https://git-lfs\.github\.com/spec/", re.MULTILINE)
# These name people, or where the answer is published, and are no part of the task.
_TRAILER = re.compile(
    r"^(?:(?:[a-z-]+-(?:by|on|id|url)|cc|differential revision): .*"
    r"|\(cherry picked from commit \w+\))\n?",
    re.IGNORECASE | re.MULTILINE,
)


class _Commit(NamedTuple):
    id: str
    # Empty where the history begins.
    parent: str
    message: str

    @property
    def name(self) -> str:
        return self.id[:10]


def from_commits(
    cwd: Path,
    *,
    until: Sequence[str] = (),
    goal: str = "",
    protect: Sequence[str] = (),
    start: str = "",
) -> Iterator[EvalTask | SkippedTask]:
    """Yields the candidates in the history of `start` or HEAD, newest first, and none proven yet.

    Tests are what `protect` names, or else go by their paths. In a subfolder, only its own count.
    """
    cwd = cwd.resolve()
    if (top := checkout_of(cwd)) is None:
        raise UsageError(f"{cwd} is in no git repository", "Run this in one, or give --tasks FILE.")
    if (head := Git(top).commit_id(start or "HEAD")) is None:
        raise UsageError(f"{top} has no commit yet", "Give --tasks FILE instead.")
    directory = "" if cwd == top else str(cwd.relative_to(top))
    template = EvalTask(
        id="",
        prompt="",
        repository=str(top),
        directory=directory,
        base="",
        until=tuple(until),
        goal=goal,
        # The copies are elsewhere.
        protect=tuple(each.replace(f"{cwd}/", "./") for each in protect),
    )
    return _History(template, Scope(cwd, protect) if protect else None).tasks(head)


class _History:
    def __init__(self, template: EvalTask, scope: Scope | None) -> None:
        self._template, self._scope = template, scope
        self._top = Path(template.repository)
        self._prefix = posixpath.join(template.directory, "")

    def tasks(self, head: str) -> Iterator[EvalTask | SkippedTask]:
        seen: dict[int, str] = {}
        with open_objects(self._top) as objects:
            for commit in _commits(objects.git, head):
                try:
                    task = self._task(objects, commit)
                except GitError as error:
                    why = f"git cannot read it, as in a partial clone: {error.message}"
                    yield SkippedTask(commit.name, why)
                except UsageError as error:
                    yield SkippedTask(commit.name, path_text(error.message))
                else:
                    if task and (first := seen.setdefault(_fingerprint(task), task.id)) != task.id:
                        yield SkippedTask(task.id, f"it makes the same change as {first}")
                    elif task:
                        yield task

    def _task(self, objects: Objects, commit: _Commit) -> EvalTask | None:
        """Returns None for a commit that is no candidate, and raises for one that is unusable."""
        if not commit.parent:
            if b"\nparent " in objects.git.run("cat-file", "commit", commit.id).stdout:
                raise UsageError("the clone is shallow: `git fetch --unshallow` brings older tasks")
            return None
        changes = objects.git.tree_changes(commit.parent, commit.id)
        if len(changes) < 2 or not any(map(self._may_be_test, changes)):
            return None
        files = objects.files(commit.id)
        tests, protect = self._tests(files.keys() | changes.keys())
        fix = {path: sides for path, sides in changes.items() if path not in tests}
        # A commit that only deletes tests has none that could fail before it.
        if not any(path in tests and path in files for path in changes) or not self._has_code(fix):
            return None
        if not (prompt := prompt_of(commit.message)):
            raise UsageError("its message is empty")
        patches = _patches(objects, commit, changes)
        protect += exemptions(self._links_to_code(objects, files, tests))
        start = {path: blob for path, blob in files.items() if path not in fix}
        start |= {path: old for path, (old, _) in fix.items() if old}
        template = self._template
        guarded = guarded_changes(
            objects,
            start,
            fix,
            tests=tests,
            directory=template.directory,
            until=template.until,
            protect=protect,
        )
        given = {path: patch for path, patch in patches.items() if path not in fix}
        withheld = {path: patches[path] for path in fix}
        for path, middle in guarded.items():
            if middle is None:
                given[path] = withheld.pop(path)
            else:
                old, new = objects.contents([start[path], files[path]])
                given[path] = patch_between(path, old, middle)
                withheld[path] = patch_between(path, middle, new)
        if not self._has_code(withheld):
            raise UsageError("besides tests, it changes only what defines the checks")
        return replace(
            template,
            id=commit.name,
            prompt=prompt,
            base=commit.parent,
            tests="".join(given.values()),
            fix="".join(withheld.values()),
            protect=protect,
        )

    def _may_be_test(self, path: str) -> bool:
        if not path.startswith(self._prefix):
            return False
        return self._scope.covers(self._top / path) if self._scope else bool(MENTION.search(path))

    def _tests(self, paths: Collection[str]) -> tuple[set[str], tuple[str, ...]]:
        """Returns the tests among a project's paths, and the globs that protect them."""
        if self._scope:
            return set(filter(self._may_be_test, paths)), self._template.protect
        own = [path.removeprefix(self._prefix) for path in paths if path.startswith(self._prefix)]
        suite = Suite(own)
        return {self._prefix + path for path in own if path in suite}, suite.globs()

    def _has_code(self, paths: Collection[str]) -> bool:
        return any(path.startswith(self._prefix) and not _PROSE.search(path) for path in paths)

    def _links_to_code(self, objects: Objects, files: Files, tests: set[str]) -> list[str]:
        """Lists the tests that are links to the code. Protection would follow them, to any fix."""
        links = {path: files[path] for path in tests if path in files and files[path].mode == LINK}
        found = []
        for path, text in zip(links, objects.contents(list(links.values())), strict=True):
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(text)))
            below = "" if target == "." else f"{target}/"
            if any(each == target or each.startswith(below) for each in files.keys() - tests):
                found.append(path.removeprefix(self._prefix))
        return found


def prompt_of(message: str) -> str:
    """Returns a commit's message as a task: with plain line endings, and without its trailers."""
    subject, _, body = message.replace("\r\n", "\n").strip().partition("\n")
    return re.sub(r"\n{3,}", "\n\n", f"{subject}\n{_TRAILER.sub('', body)}").strip()


def _commits(git: Git, head: str) -> Iterator[_Commit]:
    """Yields the history. A merge is left out, and the commits that it brought are not."""
    options = ("-z", "--no-merges", "--encoding=UTF-8", "--format=%H %P %B")
    for skipped in itertools.count(0, COMMITS_PER_PAGE):
        page = git.run("log", *options, f"--skip={skipped}", f"-{COMMITS_PER_PAGE}", head).stdout
        if not page:
            return
        for record in page.decode(errors="replace").split("\0")[:-1]:
            yield _Commit(*record.split(" ", 2))


def _patches(objects: Objects, commit: _Commit, changes: TreeChanges) -> dict[str, str]:
    if len(changes) > MAX_CHANGED_FILES:
        raise UsageError(f"it changes over {MAX_CHANGED_FILES} files")
    for path, sides in changes.items():
        if any(blob and blob.mode == SUBMODULE for blob in sides):
            raise UsageError(f"it changes the submodule {path}")
    patches = objects.patches(commit.parent, commit.id)
    if sum(map(len, patches.values())) > MAX_PATCH_CHARS:
        raise UsageError(f"its patch is over {MAX_PATCH_CHARS:,} characters")
    for path, patch in patches.items():
        if _LFS_POINTER.search(patch):
            raise UsageError(f"it changes {path}, which is kept in Git LFS")
    return patches


def _fingerprint(task: EvalTask) -> int:
    """Is the same for a commit and its cherry-pick, wherever in the files their lines are."""
    lines = (task.tests + task.fix).split("\n")
    return hash(tuple(line for line in lines if not line.startswith(("@@", " ", "index "))))
