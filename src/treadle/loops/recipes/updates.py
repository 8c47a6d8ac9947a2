"""Newer dependencies. The run has no network, so the lock files are updated before it."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from treadle.core.errors import UsageError
from treadle.loops.recipes.plan import WITHHELD
from treadle.loops.recipes.scratch import scratch_of
from treadle.loops.recipes.work import Scene, Work, digest, shell
from treadle.workspace.git import nul_joined
from treadle.workspace.worktrees import ignored
from treadle.workspace.worktrees.working_copy import WorkingCopy

# For each lock file, a command that updates it and runs no dependency's code.
UPDATERS = {
    "uv.lock": "uv lock --upgrade --no-build",
    "package-lock.json": "npm update --package-lock-only --ignore-scripts",
    "Cargo.lock": "cargo update",
    "go.sum": "go get -u ./... && go mod tidy",
    # Go refuses to build with a copy of the modules that is out of date.
    "vendor/modules.txt": "go mod vendor",
}
TITLE = "Update the dependencies"


def updates(scene: Scene) -> Iterator[Work]:
    tree = _updated(scene)
    if diff := scene.git.text("diff-tree", "--patch-with-stat", "--unified=2", scene.tip, tree):
        start = scene.git.text("commit-tree", tree, "-p", scene.tip, "-m", TITLE)
        yield Work(digest(diff), TITLE, lambda: diff, start=start)


def _updated(scene: Scene) -> str:
    """The tree of the remote's commit after the update, which happens in a copy."""
    env = {k: v for k, v in os.environ.items() if not any(fnmatchcase(k, p) for p in WITHHELD)}
    with scratch_of(scene.git, scene.tip) as scratch:
        git, here, own = scratch.staged, scratch.here, scene.plan.settings.get("update")
        usual = [command for name, command in UPDATERS.items() if (here / name).exists()]
        if not (command := own or " && ".join(usual)):
            hint = "Add the recipe with --set update=COMMAND."
            raise UsageError(f"the project has none of {', '.join(UPDATERS)}", hint)
        # Ours need nothing that is installed. The user's may install, and must not do so in theirs.
        copy = scratch.make_working_copy(env) if own else WorkingCopy()
        shell(copy.translate(command), here, copy.environment(env))
        git.run("add", "--update")
        new = git.fields("ls-files", "-z", "-o", "--exclude-standard", "--", str(here / "vendor"))
        brought = set(copy.brought)
        vendored = nul_joined(path for path in new if not ignored.within(path, brought))
        git.run("update-index", "-z", "--add", "--stdin", input=vendored)
        return git.text("write-tree")
