import pytest

from tests.goals.support import JUDGE, verdict, write
from treadle.inbox.report import report
from treadle.testing import bash, call, say

slow = pytest.mark.slow

REASON = "The fixture needs a licence key, which only you have."
GIVE_UP = call("give_up", reason=REASON)


async def test_it_ends_the_run_with_no_further_call_request_or_check(run, runner, model, project):
    model.script(bash("touch before") + GIVE_UP + bash("touch after"))
    result = await run(mode="auto", until="echo ran >> checks", schema={"type": "object"})
    assert (result.status, result.text, result.value) == ("failed", REASON, None)
    assert (await (await runner.resume("s")).wait()).text == REASON
    assert len(model.requests) == 1
    assert sorted(path.name for path in project.iterdir()) == ["before", "checks"]
    assert (project / "checks").read_text() == "ran\n"


async def test_the_reason_is_the_first_thing_in_the_report(run, runner, model):
    model.script(call("ask", question="Which?"), when="another")
    model.script(GIVE_UP)
    await run("another task", session="t", mode="auto")
    await run(mode="auto")
    page = await report(runner._runtime, 0)
    assert [*page.sections()] == ["Gave up", "Waiting for you", "Parked"]
    assert page.sections()["Gave up"][0] == f"{REASON} · s · go"
    assert [entry.text for entry in page.failed] == [REASON]


async def test_the_session_goes_on_in_its_next_run(run, model):
    model.script(call("give_up", reason=" "), GIVE_UP + call("ls"), say("Thanks for the key."))
    assert (await run(mode="auto")).text == REASON
    assert (await run("Here is the key.", mode="auto")).status == "completed"


async def test_a_child_that_gives_up_fails_alone(run, model):
    model.script(GIVE_UP, when="sub-task")
    model.script(call("agent", task="sub-task"), say("I did it myself."))
    assert (await run(mode="auto")).status == "completed"
    assert f"failed.\n{REASON}" in model.requests[-1].last


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"mode": "read-only"}, True),
        ({"role": "reader"}, False),
        ({"tools": ["read", "give_up"]}, True),
        ({"role": "reader", "goal": "it is read"}, True),
    ],
)
async def test_a_list_of_tools_withholds_it_unless_the_run_has_a_goal(
    run, model, home, options, offered
):
    write(home, {"agents/reader.md": "---\ntools: read\n---\nRead."})
    model.script(verdict(True), when=JUDGE)
    model.script(say("done"))
    await run(**{"mode": "auto", **options})
    worker, *judge = model.requests
    assert ("give_up" in worker.tools) == offered
    assert not any("give_up" in request.tools for request in judge)


@slow
async def test_a_waiting_steer_is_read_first(start, model):
    model.script(bash("sleep 600") + GIVE_UP, say("That helps."))
    run = await start(mode="auto", max_steps=2)
    async for record in run:
        if record.type == "intent":
            await run.send("The key is in vault.txt.")
        if record.type == "reply" and not record.event.calls:
            await run.stop()
    assert "A new message follows" in model.requests[1].tool_results[-1]
    assert "vault.txt" in model.requests[1].last


@slow
async def test_a_cell_can_give_up(run, model, project):
    code = f"tools.give_up(reason={REASON!r})\ntools.write(path='after', content='')"
    model.script(call("python", code=code))
    result = await run(mode="auto")
    assert (result.status, result.text) == ("failed", REASON)
    assert not (project / "after").exists()
