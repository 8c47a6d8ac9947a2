import pytest

from tests.review.support import BROKEN, CALC, finding, submit
from tests.workspace.support import commit, write
from treadle import UsageError
from treadle.testing import say


async def test_the_findings_reach_the_session_that_asked(user, model, project):
    commit(project, {"calc.py": CALC})
    assert "Nothing to review" in (await user.type("/review")).text
    model.script(say("Hello."), submit(finding()), say("Mended."))
    first = await user.chat("Hi")
    write(project, {"calc.py": BROKEN})
    assert (await user.chat("/review")).kind == "review"
    await user.type(f"/resume {first.id}")
    await user.chat("Mend that")
    assert model.requests[-1].text.count("calc.py:2: high: It subtracts.") == 1


@pytest.mark.slow
async def test_a_front_end_with_one_session_waits_for_the_review(user, model, project):
    commit(project, {"calc.py": CALC})
    model.script(submit(finding()))
    user.context.stays = True
    assert "It subtracts" in (await user.type("/review --commit=HEAD")).text
    assert user.context.session is None
    with pytest.raises(UsageError, match="write it as"):
        await user.type("/review the whole thing")


@pytest.mark.parametrize("path", ["prompts/review.md", "skills/review/SKILL.md"])
async def test_a_template_or_a_skill_keeps_the_name(user, model, home, path):
    write(home, {path: "---\nname: review\ndescription: Mine\n---\nMy own way: $ARGUMENTS"})
    model.script(say("ok"))
    await user.chat("/review calc.py")
    assert "My own way: calc.py" in model.requests[0].text
