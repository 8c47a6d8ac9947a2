import pytest

from tests.workspace.support import commit
from treadle.testing import bash, say


@pytest.mark.slow
async def test_a_merge_shows_its_checks_and_can_be_given_up(terminal, model, project, home):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), say("Raise it"))
    check = "! test -s slow || sleep 300"
    async with terminal(worktree=True, mode="auto", until=check, size=(100, 50)) as user:
        user.send("go")
        await user.idle("brings it in")
        commit(project, {"slow": "yes"})
        before = user.screen.count("checking:")
        user.send("/merge")
        await user.until(lambda: user.screen.count("checking:") > before)
        user.press("escape")
        await user.sees("the command was cancelled")
        await user.until(lambda: not list(home.glob("worktrees/merge-trial*")))
        assert (project / "a").read_text() == "1\n"
        commit(project, {"slow": ""})
        user.send("/merge")
        await user.idle("Merged treadle/s into main", "the checks passed")
