"""Approvals and the model's own questions. Each answer comes from a new runner."""

import asyncio

import pytest

import treadle
from treadle.testing import bash, call, say

APPEND = bash("echo ran >> effects")


async def answered(text):
    async with treadle.Runner() as runner:
        await runner.session("s").answer(text)
    async with treadle.Runner() as runner:
        return await (await runner.resume("s")).wait()


async def test_an_approval_survives_a_restart_and_covers_one_call(run, model, project):
    model.script(APPEND + APPEND, say("done"))
    (first,) = (await run(mode="ask")).questions
    assert first.kind == "approval" and "echo ran >> effects" in first.text
    assert not (project / "effects").exists()
    (second,) = (await answered(" Allow\r\n")).questions
    assert second.id != first.id
    assert (project / "effects").read_text() == "ran\n"


@pytest.mark.parametrize("answer", ["deny", "allow, but only on staging"])
async def test_anything_but_allow_denies(run, model, project, answer):
    model.script(APPEND, say("done"))
    await run(mode="ask")
    assert (await answered(answer)).status == "completed"
    assert "denied" in model.last_tool_result
    assert ("staging" in model.last_tool_result) == ("staging" in answer)
    assert not (project / "effects").exists()


async def test_an_approval_lapses_when_the_file_changes(run, model, project):
    file = project / "file"
    file.write_text("old\n")
    model.script(call("edit", path="file", edits=[{"old_text": "old", "new_text": "new"}]))
    model.script(say("done"))
    await run(mode="ask")
    file.write_text("old\nmore\n")
    (again,) = (await answered("allow")).questions
    assert "more" in again.action.diff and file.read_text() == "old\nmore\n"
    assert (await answered("allow")).status == "completed"
    assert file.read_text() == "new\nmore\n"


async def test_an_approval_lapses_when_a_link_leads_elsewhere(run, model, project):
    for name in "ab":
        (project / name).mkdir()
    (project / "link").symlink_to("a")
    model.script(call("write", path="link/file", content="x"))
    await run(mode="ask")
    (project / "link").unlink()
    (project / "link").symlink_to("b")
    assert (await answered("allow")).status == "waiting"
    assert not list(project.glob("*/file"))


async def test_auto_asks_only_before_a_write_outside_the_workspace(run, model, project):
    model.script(call("write", path="in", content="x") + call("write", path="../out", content="x"))
    (question,) = (await run(mode="auto")).questions
    assert "../out" in question.text
    assert (project / "in").exists() and not (project.parent / "out").exists()


async def test_read_only_changes_nothing(run, model, project):
    model.script(call("write", path="file", content="x") + APPEND, say("done"))
    assert (await run(mode="read-only")).status == "completed"
    assert "refuse your calls: write, edit" in model.requests[0].system
    assert list(project.iterdir()) == []


async def test_the_model_gets_the_answer_to_its_question_as_given(run, model):
    model.script(call("ask", question="Which?", options=["red", "blue"]), say("done"))
    (question,) = (await run()).questions
    assert (question.kind, question.text, question.options) == ("ask", "Which?", ("red", "blue"))
    await answered("Neither: Green")
    assert model.last_tool_result == "Neither: Green"


async def test_of_two_answers_at_once_one_counts(run, runner, model):
    model.script(APPEND)
    await run(mode="ask")
    async with treadle.Runner() as other:
        answers = (runner.session("s").answer("allow"), other.session("s").answer("deny"))
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
    assert sorted(isinstance(each, treadle.UsageError) for each in outcomes) == [False, True]


async def test_a_stop_settles_the_question_and_its_call(run, runner, model, project):
    model.script(APPEND, say("next"))
    await run(mode="ask")
    await runner.session("s").stop()
    with pytest.raises(treadle.UsageError, match="no open question"):
        await runner.session("s").answer("allow")
    assert (await run()).text == "next"
    assert not (project / "effects").exists()


@pytest.mark.parametrize(
    ("typed", "said", "written"),
    [("Yes", "allowed", True), ("no", "denied", False), ("yes, later", "denied, with", False)],
)
@pytest.mark.slow
def test_an_answer_means_what_it_does_at_the_prompt(typed, said, written, agent, model, project):
    model.script(call("write", path="a", content="x"), say("done"))
    agent.run("go", "--mode", "ask")
    assert agent.cli("answer", "s", typed).err.startswith(said)
    assert agent.resume().status == "completed" and (project / "a").exists() == written
