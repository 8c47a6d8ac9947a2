"""Newer dependencies. The run has no network, so the lock files are updated before it."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from treadle.core.errors import UsageError
from treadle.loops.recipes.plan import WITHHELD
from treadle.loops.recipes.work import Scene, Work, copy_of, digest, shell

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
    with copy_of(scene.git, scene.tip) as (git, here):
        usual = [command for name, command in UPDATERS.items() if (here / name).exists()]
        if not (command := scene.plan.settings.get("update") or " && ".join(usual)):
            hint = "Add the recipe with --set update=COMMAND."
            raise UsageError(f"the project has none of {', '.join(UPDATERS)}", hint)
        shell(command, here, env)
        git.run("add", "--update")
        if (vendor := here / "vendor").is_dir():
            # Git exits with 1 if it ignores the folder.
            git.run("add", "--", str(vendor), ok=(0, 1))
        return git.text("write-tree")
