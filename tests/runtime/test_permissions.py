import pytest

from treadle.core.errors import UsageError
from treadle.settings import permissions as stored
from treadle.testing import bash, call, say


@pytest.fixture
def answer(runner):
    async def answer(text, question=None):
        await runner.session("s").answer(text, question=question)
        return await (await runner.resume("s")).wait()

    return answer


def write(path):
    return call("write", path=path, content="x")


async def test_a_denied_file_is_shown_by_no_file_tool(run, model, project, configure):
    configure('[permissions]\ndeny = ["read(.env)"]')
    (project / ".env").write_text("KEY=hunter2\n")
    (project / "notes").write_text("KEY=public\n")
    near_miss = call("edit", path=".env", edits=[{"old_text": "KEY=hunter3", "new_text": ""}])
    model.script(call("read", path=".env"), call("grep", pattern="KEY"), near_miss, say("done"))
    await run()
    read, grep, edit = model.requests[-1].tool_results
    assert "read(.env) forbids" in read
    assert "public" in grep
    assert "hunter2" not in read + grep + edit


async def test_a_failed_move_does_not_quote_a_denied_file(run, model, project, configure):
    configure('[permissions]\ndeny = ["read(.env)"]')
    (project / ".env").write_text("KEY=hunter2\n")
    hunk = "*** Update File: .env\n*** Move to: open\n@@\n-KEY=hunter3\n+KEY="
    model.script(call("apply_patch", input=f"*** Begin Patch\n{hunk}\n*** End Patch"), say("done"))
    await run(tools=["apply_patch"])
    assert model.last_tool_result == "Denied: a rule forbids reading .env. Nothing ran."


async def test_a_failed_edit_does_not_quote_what_takes_a_question_to_read(
    run, model, project, home, configure
):
    configure('# KEY=hunter2\n[permissions]\nask = ["read(keys)"]')
    (project / "keys").write_text("# KEY=hunter2\n")
    (project / "notes").write_text("# KEY=hunter1\n")
    for path in ("keys", str(home / "config.toml"), "notes"):
        model.script(call("edit", path=path, edits=[{"old_text": "# KEY=hunter3", "new_text": ""}]))
    model.script(say("done"))
    await run(mode="auto")
    assert "hunter1" in model.last_tool_result
    assert "hunter2" not in model.requests[-1].text


async def test_a_search_skips_what_it_would_have_to_ask_for(
    run, answer, model, project, home, configure
):
    configure('# KEY=home\n[permissions]\nask = ["read(keys)"]')
    (project / "keys").write_text("KEY=guarded\n")
    model.script(call("grep", pattern="KEY=", path=".."), call("grep", pattern="KEY", path="keys"))
    model.script(say("done"))
    assert (await run(mode="auto")).status == "waiting"
    assert "No matches" in model.last_tool_result
    await answer("allow")
    assert "guarded" in model.last_tool_result


async def test_always_stores_the_shown_rule_in_the_home(run, answer, model, project, home):
    model.script(bash("touch a"), bash("touch a"), bash("touch b"), say("done"))
    (question,) = (await run(mode="ask")).questions
    assert question.text.endswith("always allows, in this project: bash(touch a)")
    (question,) = (await answer("Always")).questions
    assert "touch b" in question.text
    assert stored.remembered(home, project) == ("bash(touch a)",)
    assert stored.remembered(home, project.parent) == ()
    assert [path.name for path in project.iterdir()] == ["a"]


async def test_always_settles_the_same_question_across_the_tree(run, answer, model, project):
    for task in ("left", "right"):
        model.script(bash("echo x >> log"), say("did it"), when=task)
    model.script(call("agent", task="left") + call("agent", task="right"), say("done"))
    first, _ = (await run(mode="ask")).questions
    assert (await answer("always", first.id)).status == "completed"
    assert (project / "log").read_text() == "x\nx\n"


async def test_a_deny_added_since_binds_a_resumed_run(run, answer, model, project, configure):
    model.script(write("a"), say("done"))
    await run(mode="ask")
    configure('[permissions]\ndeny = ["write(a)"]')
    await answer("allow")
    assert "Denied" in model.last_tool_result
    assert not (project / "a").exists()


async def test_a_rule_that_raises_asks(run, model, configure):
    configure(f'[permissions]\ndeny = ["write({"{a,b}" * 10})"]')
    model.script(write("x"))
    (question,) = (await run(mode="auto")).questions
    assert "a check of it failed" in question.text


@pytest.mark.parametrize("rule", ["bash(git", "git status", "bash()", ""])
async def test_a_malformed_rule_is_a_config_error(run, configure, rule):
    configure(f'[permissions]\ndeny = ["{rule}"]')
    with pytest.raises(UsageError, match=r"config\.toml: .* is not a rule: write TOOL"):
        await run()


async def test_a_rule_for_a_misspelt_tool_is_pointed_out(start, model, configure):
    configure('[permissions]\ndeny = ["bsh(rm *)"]')
    model.script(say("done"))
    notes = [record.event.text async for record in await start() if record.type == "noted"]
    assert "a rule names bsh, which is no tool here. Did you mean bash?" in notes


def test_stored_rules_survive_an_editor(home, project):
    path = stored.file_for(home, project)
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbf# mine\r\n\r\n Bash(make) ")
    stored.remember(home, project, ["bash(make)", "bash(ls)"])
    assert stored.remembered(home, project) == ("bash(make)", "bash(ls)")


async def test_plan_mode_is_read_only_until_a_plan_is_accepted(run, answer, model, project):
    plans = [call("submit_plan", plan=text) for text in ("Write a.", "Write b.")]
    model.script(write("a"), *plans, write("b"), call("ask", question="More?"))
    model.script(write("c"), say("done"))
    (question,) = (await run(plan=True)).questions
    assert "Write a." in question.text
    assert (await answer("call it b")).status == "waiting"
    assert "call it b" in model.last_tool_result
    assert not list(project.iterdir())
    await answer("allow")
    assert (await answer("yes")).status == "completed"
    assert sorted(path.name for path in project.iterdir()) == ["b", "c"]


async def test_children_are_read_only_before_the_plan_and_not_after(run, answer, model, project):
    for task in ("early", "late"):
        model.script(write(task), say("tried"), when=task)
    model.script(call("agent", task="early"), call("submit_plan", plan="Do it."))
    model.script(call("agent", task="late"), say("done"))
    await run(plan=True)
    await answer("allow")
    assert [path.name for path in project.iterdir()] == ["late"]


async def test_the_next_run_goes_on_planning_for_the_real_mode(run, answer, model, project):
    model.script(say("Which file?"), write("a"), call("submit_plan", plan="Write b."))
    model.script(write("b"), say("done"))
    await run(plan=True)
    await run("b", mode=None)
    await answer("allow")
    assert [path.name for path in project.iterdir()] == ["b"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "full"])
async def test_commands_write_only_once_the_plan_is_accepted(run, answer, model, project, mode):
    model.script(bash("touch early"), call("submit_plan", plan="Do it."))
    model.script(bash("touch late"), say("done"))
    await run(plan=True, mode=mode)
    assert (await answer("allow")).status == "completed"
    assert [path.name for path in project.iterdir()] == ["late"]
