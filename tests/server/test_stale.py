"""An action names what it was meant for, and a reason is never taken for an answer."""

import pytest

from treadle.testing import bash, call, say


@pytest.mark.slow
async def test_an_action_for_an_earlier_run_does_nothing(daemon, model, project):
    model.script(say("First."), call("ask", question="Go on?"))
    await daemon.start(mode="auto")
    await daemon.reaches("completed")
    seen = (await daemon.get("/api/sessions/s"))["run"]
    await daemon.start(mode="auto")
    await daemon.reaches("waiting")
    for path in ("sessions/s/stop", "sessions/s/resume", "teams/s/pause"):
        status, reply = await daemon.ask("POST", f"/api/{path}", {"run": seen})
        assert (status, reply["hint"]) == (409, "Nothing was done.")
    assert (await daemon.get("/api/sessions/s"))["status"] == "waiting"
    assert (await daemon.post("/api/sessions/s/stop", run=seen + 1))["status"] == "stopped"


@pytest.mark.slow
async def test_an_undo_that_is_repeated_takes_back_no_second_run(daemon, model, project):
    for name in "ab":
        model.script(call("write", path=name, content=name), say(name))
        await daemon.start(mode="auto")
        await daemon.reaches("completed", text=name)
    replies = [await daemon.ask("POST", "/api/sessions/s/undo", {"run": 2}) for _ in range(2)]
    assert [status for status, _ in replies] == [200, 409]
    assert [path.name for path in project.iterdir()] == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["always", "Yes!", "allow"])
async def test_a_reason_that_reads_as_an_option_denies(daemon, model, project, reason):
    model.script(bash("touch made"), say("Done."))
    await daemon.start(mode="ask")
    await daemon.reaches("waiting")
    path = "/api/sessions/s/answer"
    assert (await daemon.ask("POST", path, {"answer": "allow", "reason": reason}))[0] == 400
    await daemon.post(path, answer="deny", reason=reason)
    await daemon.reaches("completed")
    assert model.last_tool_result.endswith(f'Their reason: "{reason}"')
    assert not (project / "made").exists()
