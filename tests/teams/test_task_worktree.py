"""What is not the team's work stays out of its result, and is not lost."""

import re

import pytest

from tests.teams.scene import files, git, step
from tests.workspace.support import commit, write
from treadle.testing import bash, call

pytestmark = pytest.mark.slow


async def test_the_users_edits_in_the_tasks_worktree_are_set_aside(team, begin, project, home):
    def edit_meanwhile(request):
        write(home / "worktrees/s/work", {"shared.txt": "mine\n", "notes.txt": "new\n"})
        return call("verdict", passed=True)

    team.steps, team.review = [step("one")], edit_meanwhile
    run = await begin(mode="auto", until="test -e one.txt")
    assert (await run.wait()).status == "completed"
    assert files(project) == {"shared.txt": "base", "one.txt": "one"}

    said = "\n".join([record.event.text async for record in run if record.type == "noted"])
    (remedy,) = re.findall(r"notes.txt, shared.txt. `git (.*)` brings them back", said)
    git(project, *remedy.split())
    assert [(project / name).read_text() for name in ("shared.txt", "notes.txt")] == [
        "mine\n",
        "new\n",
    ]


async def test_a_step_that_edited_an_installed_package_goes_back(team, task, project):
    commit(project, {".gitignore": "node_modules/\n"})
    write(project, {"node_modules/a/package.json": "{}", "node_modules/a/index.js": "no\n"})
    team.steps = [step("one")]
    team.work["one"] = [
        bash(f"echo {word} | tee node_modules/a/index.js > one.txt") for word in ("ok", "no")
    ]
    assert (await task(mode="auto")).status == "completed"
    assert "node_modules/a/index.js" in team.requests("one")[2].last
    assert files(project)["one.txt"] == "no"
