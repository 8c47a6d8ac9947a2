"""Project knowledge, roles and trust in whole runs."""

import re
import sys

import pytest

from tests.settings.support import PNG, put, role, skill, vouch
from treadle.core.errors import UsageError
from treadle.testing import bash, call, say


async def notices(run):
    return [record.event.text async for record in run if record.type == "notice"]


async def test_an_edit_reaches_the_next_run_and_not_this_one(run, model, project):
    put(project / "AGENTS.md", "Use tabs.")
    model.script(bash("echo Use spaces. > AGENTS.md"), say("one"), say("two"))
    await run()
    await run()
    first, second, third = model.requests
    assert "Use tabs." in first.system and "Use spaces." not in second.text
    assert "Use spaces." in third.last and third.extends(second)


async def test_a_skill_is_listed_and_can_be_read_from_the_home_unasked(run, model, home):
    path = skill(home / "skills", "pdf", "Merges PDFs.")
    skill(home / "skills", "deploy", extra="disable-model-invocation: true\n")
    model.script(call("read", path=str(path)), say("done"))
    assert (await run(mode="ask")).status == "completed"
    system = model.requests[0].system
    assert f"- pdf ({path}): Merges PDFs." in system
    assert "Steps of" not in system and "deploy" not in system
    assert "Steps of pdf." in model.last_tool_result


@pytest.mark.slow
async def test_a_skills_script_runs_in_auto_mode(run, model, home):
    script = put(home / "skills/pdf/merge.sh", "echo merged $((1 + 1))")
    model.script(bash(f"sh {script}"), say("done"))
    await run(mode="auto")
    assert "merged 2" in model.last_tool_result


async def test_skills_are_not_listed_to_a_model_that_cannot_read(run, model, home):
    skill(home / "skills", "pdf")
    model.script(say("done"))
    await run(tools=["bash"])
    assert "pdf" not in model.requests[0].system


async def test_a_denied_file_is_neither_instructions_nor_attached(run, model, configure, project):
    configure('[permissions]\ndeny = ["read(.env)"]')
    (project / "AGENTS.md").symlink_to(put(project / ".env", "hunter2"))
    model.script(say("done"))
    await run("see @.env")
    assert "hunter2" not in model.requests[0].text


async def test_a_denied_file_is_no_role(run, model, configure, project):
    configure('[permissions]\ndeny = ["read(private/)"]')
    (project / ".claude/agents").mkdir(parents=True)
    secret = put(project / "private/notes.md", "---\ndescription: hunter2\n---\nhunter2")
    (project / ".claude/agents/critic.md").symlink_to(secret)
    with pytest.raises(UsageError) as refused:
        await run(role="critic")
    assert "a deny rule forbids" in refused.value.hint
    model.script(call("agent", task="review", role="critic"), say("done"))
    await run()
    assert "a deny rule forbids" in model.last_tool_result
    assert not any("hunter2" in str(request.body) for request in model.requests)


async def test_what_is_left_out_is_said_once_and_does_nothing(start, model, home, project):
    hook = '[[hooks]]\non = "run_start"\ncommand = "touch hooked"'
    put(project / ".treadle/config.toml", hook)
    model.script(call("agent", task="help"), say("done"), say("again"), say("trusted"))
    (said,) = await notices(await start())
    assert "Left out: hooks." in said and "treadle trust" in said
    assert await notices(await start()) == []
    assert not (project / "hooked").exists()
    vouch(home, project)
    assert await notices(await start()) == []
    assert (project / "hooked").exists()


async def test_a_role_shapes_a_session_and_flags_beat_it(run, model, home):
    path = role(home / "agents", "critic", "tools: read, grep\nmodel: openai/other")
    model.script(say("one"), say("two"), say("three"))
    await run(role="critic")
    path.unlink()
    await run()
    role(home / "agents", "critic", "tools: read, grep")
    await run(role="critic", tools=["ls"])
    assert [request.tools for request in model.requests] == [["read", "grep"]] * 2 + [["ls"]]
    assert all("\n\nBe strict.\n\n" in request.system for request in model.requests)


async def test_a_role_can_supply_the_only_model(run, model, home):
    role(home / "agents", "critic", f"model: {model.name}")
    model.script(say("done"))
    assert (await run(role="critic", model=None)).text == "done"


async def test_a_misspelt_role_is_refused_before_anything_is_stored(run, runner, home):
    role(home / "agents", "critic")
    with pytest.raises(UsageError, match="Did you mean critic"):
        await run(role="critik")
    assert await runner.sessions() == []


async def test_a_helpers_role_only_narrows(run, model, project):
    role(project / ".claude/agents", "critic", "tools: Read, Bash\nmodel: google/other")
    model.script(
        lambda request: (
            say("fine")
            if request.first == "review"
            else call("agent", task="review", role="critic")
            + call("agent", task="x", role="nobody")
        ),
        say("done"),
    )
    await run(tools=["read", "grep", "agent"])
    parent, child, last = model.requests
    assert "- critic: The critic." in str(parent.body["tools"])
    assert "Be strict." in child.system and "Be strict." not in parent.system
    assert "read" in child.tools and not {"bash", "grep"} & set(child.tools)
    assert "no role named 'nobody'" in last.tool_results[1]


async def test_a_prompt_is_expanded_and_takes_images(run, runner, model, project):
    put(project / ".treadle/prompts/fix.md", "Fix @$1")
    put(project / "a.py", "broken")
    put(project / "shot.png", PNG)
    model.script(say("done"))
    await run("/fix a.py", images=["shot.png", PNG + b"2"])
    assert "broken" in model.requests[0].first
    assert [*model.requests[0].messages[0].images] == [PNG, PNG + b"2"]
    assert (await runner.sessions())[0]["title"] == "/fix a.py"


@pytest.mark.slow
def test_yaml_is_not_imported_without_front_matter(agent, model):
    agent.write("AGENTS.md", "Use tabs.")
    agent.program = [sys.executable, "-X", "importtime", "-m", "treadle"]
    model.script(say("done"))
    imports = agent.run("go").err
    assert "treadle.settings.documents" in imports and "yaml.loader" not in imports


@pytest.mark.slow
async def test_the_lists_of_roles_and_skills(results_of, model, home):
    for number in range(31):
        role(home / "agents", f"r{number:02}")
        path = skill(home / "skills", f"s{number:02}", "x")
    width = 30_000 // 30 - len(f"- s00 ({path}): ")
    for number in range(30):
        skill(home / "skills", f"s{number:02}", "x" * width)
    model.script(say("helped"), when="unlisted")
    (report,) = await results_of(call("agent", task="unlisted", role="r30"))
    first = model.requests[0]
    assert len(re.findall(r"- r\d\d:", str(first.body["tools"]))) == 30 and "helped" in report
    assert len(re.findall(r"- s\d\d \(", first.system)) == 30
