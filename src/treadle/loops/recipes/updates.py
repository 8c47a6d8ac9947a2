"""Newer dependencies. The run has no network, so the lock files are updated before it."""

import os
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.loops.recipes.plan import WITHHELD
from treadle.loops.recipes.work import Scene, Work, digest, shell

# For each lock file, a command that updates it and runs no dependency's code.
UPDATERS = {
    "uv.lock": "uv lock --upgrade --no-build",
    "package-lock.json": "npm update --package-lock-only --ignore-scripts",
    "Cargo.lock": "cargo update",
    "go.sum": "go get -u ./... && go mod tidy",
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
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(scratch, "copy")).mkdir()
        git = scene.git.with_env(GIT_INDEX_FILE=f"{scratch}/index", GIT_WORK_TREE=str(copy))
        git.run("read-tree", "--reset", "-u", scene.tip)
        here = copy / Path.cwd().relative_to(scene.git.folder)
        usual = [command for name, command in UPDATERS.items() if (here / name).exists()]
        if not (command := scene.plan.settings.get("update") or " && ".join(usual)):
            hint = "Add the recipe with --set update=COMMAND."
            raise UsageError(f"the project has none of {', '.join(UPDATERS)}", hint)
        shell(command, here, env)
        git.run("add", "--update")
        return git.text("write-tree")
