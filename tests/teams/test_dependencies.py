"""A team's steps have the project's dependencies, and do not each copy them."""

import os

import pytest

from tests.teams.scene import files, step
from tests.workspace.support import commit, picture, write
from treadle.testing import bash

# A file keeps its number when it is moved, and a copy has another.
LOOK = "(stat -c %i node_modules/a/index.js; cat node_modules/.bin/a; ls node_modules) > {}.txt"


@pytest.mark.slow
async def test_a_step_gets_the_copies_of_the_last_and_what_that_installed(
    team, task, project, home
):
    commit(project, {".gitignore": "node_modules/\n"})
    write(project, {"node_modules/a/index.js": "", "node_modules/.bin/a": f"{project}/src\n"})
    before = picture(project)
    team.steps = [step("one"), step("two", "one"), step("adds", "two"), step("last", "adds")]
    team.work = {id: [bash(LOOK.format(id))] for id in ("one", "two", "last")}
    team.work["adds"] = [bash("mkdir node_modules/b; touch node_modules/b/index.js adds.txt")]
    result = await task(mode="auto", workers=1, until="test -e node_modules/b/index.js")
    assert result.status == "completed", result.text

    merged = files(project)
    one, two, last = (merged[f"{id}.txt"].split() for id in ("one", "two", "last"))
    assert one[0] == two[0] != str((project / "node_modules/a/index.js").stat().st_ino)
    assert two[1:] == [f"{home}/worktrees/s+worker.two/work/src", "a"]
    assert last[2:] == ["a", "b"]
    assert not any(name.startswith("node_modules") for name in merged)
    assert picture(project) == before
    assert "spares" not in os.listdir(home / "worktrees/s")
