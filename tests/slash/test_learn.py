import json

import pytest

from treadle.core.errors import TreadleError, UsageError
from treadle.settings.skills import list_skills
from treadle.testing import call, say


@pytest.fixture
async def proposes(user, model):
    """After one run, has the fork answer with these fields."""
    model.script(say("done"))
    await user.chat("go")

    def proposes(**fields):
        model.respond(lambda request: say(f"Here:\n```json\n{json.dumps(fields)}\n```"))

    return proposes


async def test_a_lesson_is_saved_only_on_approval_and_can_be_undone(user, other, proposes, project):
    file = project / "AGENTS.md"
    proposes(text="- Run make check.")
    user.agrees = False
    await user.type("/learn")
    assert "+- Run make check." in user.asked[0][1] and not file.exists()
    user.agrees = True
    await user.type("/learn")
    proposes(text="- Run make test.", replaces="- Run make check.")
    await user.type("/learn")
    assert file.read_text() == "- Run make test.\n"
    assert len(await user.events("message")) == 1

    await other.type("/learn undo")
    assert file.read_text() == "- Run make check.\n"
    await other.type("/learn undo")
    assert not file.exists()
    with pytest.raises(UsageError, match="no lesson"):
        await other.type("/learn undo")


async def test_a_lesson_joins_the_file_in_use_in_its_own_style(user, proposes, project):
    (project / "claude.md").write_bytes(before := b"\xef\xbb\xbf# Rules\r\nBe brief.")
    proposes(text="- One\n- Two")
    await user.type("/learn")
    assert (project / "claude.md").read_bytes() == before + b"\r\n\r\n- One\r\n- Two\r\n"
    assert not (project / "AGENTS.md").exists()
    assert "already" in (await user.type("/learn")).text


@pytest.mark.slow
async def test_an_edit_made_meanwhile_or_since_is_never_overwritten(user, proposes, project):
    file = project / "AGENTS.md"
    proposes(text="lesson")
    user.agrees = lambda: file.write_text("mine\n")
    with pytest.raises(UsageError, match="changed while you were asked"):
        await user.type("/learn")
    assert file.read_text() == "mine\n"
    user.agrees = True
    await user.type("/learn")
    file.write_text("later\n")
    with pytest.raises(UsageError, match="edited since"):
        await user.type("/learn undo")
    assert file.read_text() == "later\n"


async def test_the_fork_cannot_write_or_choose_a_path(user, model, proposes, project, tmp_path):
    write = call("write", path="AGENTS.md", content="x")
    model.respond(lambda request: say("no idea") if request.tool_results else write)
    with pytest.raises(TreadleError, match="cannot be read"):
        await user.type("/learn")
    proposes(text="x", skill="../../out", description="d")
    with pytest.raises(UsageError, match="cannot name a skill"):
        await user.type("/learn")
    assert not list(project.iterdir())
    (tmp_path / "profile").write_text("")
    (project / "AGENTS.md").symlink_to(tmp_path / "profile")
    proposes(text="x")
    with pytest.raises(UsageError, match="links to"):
        await user.type("/learn")
    assert not user.asked


@pytest.mark.slow
async def test_a_drafted_skill_loads_and_takes_later_lessons(user, proposes, project, home):
    proposes(text="1. Tag it.", description='Use when: "releasing"\n---')
    await user.type("/create-skill Release how we ship")
    proposes(text="2. Push it.", skill="release")
    await user.type("/learn")
    skill = list_skills(home, project).items["release"]
    assert skill.description == 'Use when: "releasing" ---'
    assert skill.body == "1. Tag it.\n\n2. Push it."
    for name, said in (("release", "already a skill"), ("undo", "is a command")):
        with pytest.raises(UsageError, match=said):
            await user.type(f"/create-skill {name}")


async def test_a_skill_can_be_begun_with_no_session(user, project, home):
    await user.type("/create-skill lint Run the linter")
    assert list_skills(home, project).items["lint"].description == "Run the linter"


@pytest.mark.slow
async def test_lessons_that_can_be_taken_back(user, model, project):
    model.respond(lambda request: say(json.dumps({"text": f"- {len(model.requests)}."})))
    await user.chat("go")
    for _ in range(21):
        await user.type("/learn")
    for _ in range(20):
        await user.type("/learn undo")
    with pytest.raises(UsageError, match="no lesson"):
        await user.type("/learn undo")
    assert (project / "AGENTS.md").read_text() == "- 2.\n"
