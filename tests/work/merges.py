"""What the tests of merging share."""

from contextlib import contextmanager

import pytest

from tests.workspace.support import git, picture
from treadle.jobs.sandbox import detection
from treadle.store import sessions
from treadle.testing import bash, say

sandboxed = pytest.mark.skipif(
    isinstance(detection.detect(), detection.Missing), reason="needs a sandbox that works"
)


class Night:
    """Runs of the session `s`, in its worktree and in the default mode."""

    def __init__(self, run, runner, model, project):
        self._run, self._runner, self._model, self._project = run, runner, model, project
        self.session = runner.session("s")

    async def does(self, command, answer="Change the thing", **options):
        self._model.script(bash(command), say(answer))
        usual = {"worktree": True, "mode": "auto", "preflight": False}
        result = await self._run(**(usual | options))
        assert result.status == "completed", result.text

    async def hands_back(self, *commands):
        self._model.script(*map(bash, commands), say("Mend the thing"))
        result = await (await self.session.hand_back()).wait()
        assert result.status == "completed", result.text

    @contextmanager
    def changing_nothing(self):
        project = self._project

        def seen():
            return picture(project), git(project, "rev-parse", "HEAD"), git(project, "status", "-s")

        before = seen()
        yield
        assert seen() == before

    async def refused(self, error, words, **request):
        with self.changing_nothing(), pytest.raises(error, match=words) as raised:
            await self.session.merge(**request)
        await self.left_no_trial()
        return raised.value

    async def left_no_trial(self):
        runtime = self._runner._runtime
        ids = [row.id for row in await runtime.db.read(sessions.select, "")]
        paths = [str(path) for path in runtime.home.glob("*/*")]
        refs = git(self._project, "for-each-ref") + git(self._project, "worktree", "list")
        assert not [each for each in (*ids, *paths, refs) if "merge-trial" in each]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def subjects(project):
    return git(project, "log", "--format=%s").split("\n")
