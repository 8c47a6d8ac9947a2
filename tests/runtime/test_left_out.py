"""What is found and not used is named once, to somebody who sees it."""

import json

import pytest

from tests.settings.support import commit_all, git, put, role
from treadle.settings.left_out import MAX_NAMED, list_left_out, take_notice
from treadle.store import log
from treadle.testing import call, fail, say


async def notices(run):
    return "".join([each.event.text async for each in run if each.type in ("notice", "noted")])


async def test_a_run_that_nobody_watches_leaves_it_for_the_next(start, model, project):
    role(project / ".claude/agents", "critic", "mode: [")
    model.script(call("agent", task="help"), *[say("done")] * 4)
    await (await start(session="unseen", mode="auto")).wait()
    assert ".claude/agents/critic.md" in await notices(await start(session="seen"))
    assert "Left out" not in await notices(await start(session="later"))


async def test_a_run_that_fails_at_once_has_it_in_its_log(start, runtime, model, project):
    put(project / ".claude/commands/plan.md", "Mine.")
    model.script(fail(400))
    assert "as /prompts:plan" in await notices(await start())
    assert "as /prompts:plan" in str(await runtime.db.read(log.read, "s"))


async def test_a_run_that_parks_before_any_reply_still_tells(start, model, project):
    put(project / ".claude/commands/plan.md", "Mine.")
    run = await start(max_tokens=1)
    assert "as /prompts:plan" in await notices(run) and not model.requests


async def test_every_session_hears_first_that_the_config_is_not_trusted(start, model, project):
    put(project / ".treadle/config.toml", "max_steps = 5")
    model.script(say("one"), say("two"))
    for name in ("a", "b"):
        records = [record async for record in await start(session=name)]
        (at,) = (n for n, each in enumerate(records) if each.type == "notice")
        assert "not trusted" in records[at].event.text
        assert "reply" not in [each.type for each in records[:at]]


def test_it_is_said_again_only_when_it_changes(home, project):
    home.mkdir()
    path = role(project / ".claude/agents", "a", "mode: [")
    commit_all(project)
    assert take_notice(home, project)
    git(project, "worktree", "add", project.parent / "tree")
    assert take_notice(home, project.parent / "tree") == ""
    assert take_notice(home, project / ".claude") == ""
    role(project / ".claude/agents", "b", "mode: [")
    said = take_notice(home, project)
    assert "b.md" in said and "a.md" not in said
    broken = path.read_text()
    path.unlink()
    assert take_notice(home, project) == ""
    path.write_text(broken)
    assert "a.md" in take_notice(home, project)


def test_the_users_files_and_the_projects_are_named_apart(home, project):
    for folder, name in ((project, "a"), (project, "b"), (home.parent, "c")):
        role(folder / ".claude/agents", name, "model: sonnet")
    ours, mine = list_left_out(home, project)
    assert ours.startswith(f"{project}/.claude/agents: ") and ours.endswith("(a.md, b.md).")
    assert mine.startswith(f"{home.parent}/.claude/agents/c.md: ")


def test_eighty_things_take_a_few_lines(home, project):
    for number in range(80):
        put(project / f".agents/skills/s{number}/SKILL.md", "No description")
    put(project / ".cursorignore", "private")
    said = take_notice(home, project)
    assert len(said.splitlines()) == MAX_NAMED + 1 and "76 more" in said and "cursorignore" in said
    assert len(list_left_out(home, project)) == 81


def test_other_agents_files_are_named_without_their_secrets(home, project, configure):
    configure('[mcp.moved]\ncommand = "x"')
    user, server = home.parent, {"command": "x", "env": {"KEY": "hunter2"}}
    projects = {
        str(project): {"mcpServers": {"local": server}},
        "/else": {"mcpServers": {"no": {}}},
    }
    state = {"mcpServers": {"mine": server, "moved": server}, "projects": projects}
    put(user / ".claude.json", json.dumps(state))
    put(
        user / ".codex/config.toml", 'sandbox_mode = "hunter2"\n[mcp_servers.docs]\nurl = "hunter2"'
    )
    put(project / ".vscode/mcp.json", '{"servers": {"editor": {"url": "hunter2"},}, // x\n}')
    put(project / ".cursor/mcp.json", "{hunter2")
    put(project / ".claude/output-styles/terse.md", "")
    (project / ".pi/extensions").mkdir(parents=True)
    said = list_left_out(home, project)
    expected = ["(sandbox_mode)", "(docs)", "output-styles", ".cursor", "(editor)", "(local, mine)"]
    assert all(part in each for part, each in zip(expected, said, strict=True))
    assert "hunter2" not in str(said)


@pytest.mark.slow
def test_the_command_line_says_it_once_on_standard_error(agent, model):
    agent.write(".claude/agents/critic.md", "---\nmode: [\n---\n")
    model.script(say("one"))
    flags = "--model", model.name, "--base-url", model.url
    first, second = (agent.cli("run", "go", *flags) for _ in range(2))
    assert "critic.md" in first.err and first.out == "one\n"
    assert "critic.md" not in second.err
    assert "critic.md" in agent.cli("doctor").out


@pytest.mark.slow
def test_whoever_hands_a_run_to_the_daemon_is_told(agent, model):
    agent.write(".claude/agents/critic.md", "---\nmode: [\n---\n")
    model.script(say("one"))
    try:
        assert "critic.md" in agent.run("go", "--detach").err
    finally:
        agent.cli("service", "stop")


def test_restrictions_for_other_agents_that_do_not_bind_are_named(home, project):
    put(project / ".cursor/cli.json", '{"permissions": {"deny": ["Shell(rm)"]}}')
    put(project / ".claude/settings.json", '{"skillOverrides": {"deploy": "off"}}')
    said = str(list_left_out(home, project))
    assert "Cursor's permissions do not bind" in said and "skillOverrides" in said
