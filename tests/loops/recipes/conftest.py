"""A fork with a real remote on disk, and a stand-in for its forge."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from treadle.jobs.sandbox.detection import Missing, detect
from treadle.loops.recipes import operations


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)
    return done.stdout.decode().strip()


class Forge:
    def __init__(self, project, folder):
        self.project, self.folder, self.remote = project, folder, folder / "remote.git"
        self._file = folder / "forge.json"
        git(folder, "init", "--bare", "--initial-branch=main", self.remote)
        git(project, "init", "--initial-branch=main")
        git(project, "remote", "add", "origin", self.remote)
        git(project, "remote", "add", "upstream", "https://github.com/them/project.git")
        empty = {"remote": str(self.remote), "run": [], "pr": [], "issue": [], "api": {}}
        self._file.write_text(json.dumps(empty))
        self.move("https://github.com/me/project.git", "github.com/me/project")
        source = Path(__file__).with_name("gh.py").read_text()
        (folder / "gh").write_text(f"#!{sys.executable} -IS\n{source}")
        (folder / "gh").chmod(0o755)
        self.push("Begin", {"answer": "41\n"})

    def move(self, url, repository):
        """Git reaches the remote on disk in place of that URL."""
        git(self.project, "config", f"url.{self.remote}.insteadOf", url)
        git(self.project, "remote", "set-url", "origin", url)
        self.set(repository=repository)

    def commit(self, subject, files):
        for name, text in files.items():
            (self.project / name).write_text(text)
        git(self.project, "add", *files)
        git(self.project, "commit", "-m", subject)

    def push(self, subject, files):
        self.commit(subject, files)
        git(self.project, "push", "origin", "main")

    def set(self, **lists):
        self._file.write_text(json.dumps(json.loads(self._file.read_text()) | lists))

    def ci(self, *conclusions, event="push"):
        """Oldest first, for the remote's commit."""
        run = {"workflowName": "tests", "headBranch": "main", "event": event, "url": "u"}
        run |= {"headSha": git(self.remote, "rev-parse", "main"), "log": "expected 42, got 41"}
        self.set(run=[run | {"databaseId": n, "conclusion": c} for n, c in enumerate(conclusions)])

    @property
    def pulls(self):
        return json.loads(self._file.read_text())["pr"]

    def proposed(self):
        """The files that the only pull request changes, with their text."""
        (pull,) = self.pulls
        head = pull["headRefName"]
        assert git(self.remote, "rev-parse", f"{head}^") == git(self.remote, "rev-parse", "main")
        names = git(self.remote, "diff", "--name-only", "main", head).splitlines()
        return {name: git(self.remote, "show", f"{head}:{name}") for name in names}


@pytest.fixture
def forge(project, tmp_path, monkeypatch):
    if isinstance(found := detect(), Missing):
        pytest.skip(str(found))
    (folder := tmp_path / "forge").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GH_TOKEN", "forge-token")
    return Forge(project, folder)


@pytest.fixture
def cook(forge, runtime, model, project):
    """Adds a recipe as the loop `watch`."""

    async def cook(recipe, options=(), **fields):
        options = {"model": model.name, "base_url": model.url, **dict(options)}
        request = operations.RecipeRequest(
            recipe=recipe, cwd=str(project), name="watch", options=options, **fields
        )
        return await operations.add(
            runtime, request, (await operations.preview(runtime, request)).digest
        )

    return cook
