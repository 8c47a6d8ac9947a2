import pytest

from tests.workspace.support import commit, git
from treadle import Conflict
from treadle.slash.merge import parse
from treadle.testing import bash, say
from treadle.work.merging.request import MergeRequest


@pytest.mark.parametrize(
    ("typed", "request_"),
    [
        ("", MergeRequest()),
        ("force --squash", MergeRequest(squash=True, force=True)),
        ('squash -m "Fix it"', MergeRequest(True, "Fix it")),
        ("Force a reload", MergeRequest(message="Force a reload")),
        ("forceful words", MergeRequest(message="forceful words")),
    ],
)
def test_the_options_come_before_the_message(typed, request_):
    assert parse(typed) == request_


@pytest.mark.slow
async def test_a_conflict_is_offered_back_and_then_merged(user, model, project):
    commit(project, {"a": "1\n"})
    user.context.options |= {"worktree": True, "mode": "auto"}
    model.script(bash("echo 2 > a"), say("Raise it"), bash("echo 5 > a"), say("Add both"))
    await user.chat("go")
    commit(project, {"a": "3\n"})
    user.agrees = False
    with pytest.raises(Conflict):
        await user.type("/merge")
    user.agrees = True
    assert "Handed back" in (await user.type("/merge")).text
    await user.settled()
    said = (await user.type("/merge Make it five")).text
    assert "into main" in said and "has no check" in said
    assert git(project, "log", "-1", "--format=%s") == "Make it five"
