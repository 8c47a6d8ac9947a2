"""A role that takes tools away, or gives a part of one, in whole runs."""

import pytest

from tests.mcp.support import small
from tests.settings.support import commit_all, put, role
from treadle.testing import bash, call, say


async def test_disallowed_tools_stay_away_from_children_and_later_runs(run, model, project):
    role(project / ".claude/agents", "critic", "disallowedTools: Write, WebFetch")
    write = call("write", path="new", content="x")
    model.script(call("agent", task="help"), say("done"), say("again"), when="go")
    model.script(write, say("no"), when="help")
    await run(role="critic", mode="auto")
    await run(mode="auto")
    assert len(model.requests) == 5 and not (project / "new").exists()
    for request in model.requests:
        assert {"write", "fetch", "loop", "read", "edit"} & {*request.tools} == {"read", "edit"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "full"])
@pytest.mark.parametrize("front", ["tools: Read, Bash(echo:*)", "disallowedTools: Bash(touch *)"])
async def test_a_pattern_divides_a_tool(front, mode, results_of, project):
    role(project / ".claude/agents", "critic", front)
    calls = bash("echo fine"), bash("echo a && touch made")
    fine, refused = await results_of(*calls, role="critic", mode=mode)
    assert "fine" in fine and "Denied" in refused and not (project / "made").exists()


@pytest.mark.slow
async def test_lists_take_a_servers_tools_away(configure, run, model, home):
    configure(small() + small(name="t") + small(name="u", more='disabled_tools = ["ac*"]'))
    role(home / "agents", "critic", "disallowedTools: mcp__s")
    model.script(say("done"))
    await run(role="critic")
    assert [name for name in model.requests[0].tools if name.endswith("__act")] == ["mcp__t__act"]


@pytest.mark.slow
async def test_an_isolated_role_works_in_a_worktree(run, model, project):
    put(project / "README", "x")
    role(project / ".claude/agents", "builder", "isolation: worktree")
    commit_all(project)
    write = call("write", path="new", content="x")
    model.script(call("agent", task="build", role="builder"), say("done"), when="go")
    model.script(write, say("built"), when="build")
    await run(mode="auto")
    assert "on the branch" in model.last_tool_result and not (project / "new").exists()


@pytest.mark.slow
async def test_a_template_takes_tools_away_for_its_run_and_children(run, model, project):
    front = "disallowed-tools: Write, Bash(touch *)"
    put(project / ".claude/commands/look.md", f"---\n{front}\n---\nLook around.")
    write = call("write", path="new", content="x")
    model.script(write, say("no"), when="help")
    steps = write + bash("touch new") + bash("echo x > other"), call("agent", task="help")
    model.script(*steps, say("done"), write, say("again"), when="Look")
    await run("/look", mode="auto")
    assert not (project / "new").exists() and (project / "other").exists()
    await run(mode="auto")
    assert (project / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["read", "bash"])
async def test_a_skill_that_the_model_loads_takes_tools_away(run, model, project, tool):
    path = project / ".claude/skills/audit/SKILL.md"
    put(path, "---\ndescription: Audit\ndisallowed-tools: Write\n---\nOnly look.")
    load = call("read", path=str(path)) if tool == "read" else bash("cat .claude/*/*/SKILL.md")
    first, second = (call("write", path=name, content="x") for name in ("before", "after"))
    model.script(first, load, second, say("done"), second, say("done"))
    await run(mode="auto")
    assert (project / "before").exists() and not (project / "after").exists()
    await run(mode="auto")
    assert (project / "after").exists()
