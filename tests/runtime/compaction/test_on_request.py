import asyncio
import threading

import pytest

from tests.runtime.compaction.support import Worker, compactions, reads
from treadle.core.errors import UsageError
from treadle.sessions.compact import compact
from treadle.testing import bash, call, say


async def status(runner):
    return (await runner.sessions())[0]["status"]


async def test_an_idle_session_is_compacted_with_a_focus(run, runner, model, project):
    worker = Worker(model, *reads(project, 4))
    await run("first")
    done = await compact(runner._runtime, "s", "the shuttle")
    assert done.tokens_after < done.tokens_before
    assert "the shuttle" in worker.summaries[0].last
    assert await status(runner) == "completed"
    assert await compact(runner._runtime, "s") == "unchanged"
    await run("second")
    assert "SUMMARY-1." in worker.steps[-1].text and "fact-0!" not in worker.steps[-1].text


async def test_a_parked_session_keeps_its_open_call(run, runner, model, project):
    worker = Worker(model, *reads(project, 4), call("read", path="f0") + call("ask", question="?"))
    await run()
    assert (await compact(runner._runtime, "s")).cause == "asked"
    assert await status(runner) == "waiting"
    await runner.session("s").answer("blue")
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert worker.steps[-1].last.endswith("blue") and not model.refusals


async def test_a_spent_budget_refuses_and_frees_the_session(run, runner, model, project):
    Worker(model, *reads(project, 20))
    assert (await run(max_tokens=15_000)).status == "limit"
    with pytest.raises(UsageError, match="--max-tokens"):
        await compact(runner._runtime, "s")
    assert (await (await runner.resume("s", max_tokens=10**7)).wait()).status == "completed"


@pytest.mark.parametrize("last", [False, True], ids=["in mid-run", "as the run ends"])
async def test_a_live_session_compacts_before_its_next_request(
    start, run, runner, model, project, home, last
):
    reached, go = threading.Event(), threading.Event()

    def held(request):
        reached.set()
        go.wait(60)
        return say("done") if last else call("ls")

    worker = Worker(model, *reads(project, 4), held)
    running = await start()
    await asyncio.to_thread(reached.wait, 60)
    assert await compact(runner._runtime, "s") == "requested"
    go.set()
    assert (await running.wait()).status == "completed"
    await run("more")
    assert "SUMMARY-1." in worker.steps[5].text
    assert len(worker.summaries) == len(compactions(home)) == 1


@pytest.mark.slow
def test_the_command_compacts_a_killed_run_whose_command_goes_on(agent, model, project):
    command = bash("touch began; until [ -e go ]; do sleep 0.02; done; echo built | tee -a effects")
    worker = Worker(model, *reads(project, 4), command)
    agent.start("build").kill_when(exists="began")
    assert agent.cli("compact", "s", "--json").json["status"] == "compacted"
    assert agent.cli("sessions", "--json").json[0]["status"] == "interrupted"
    assert agent.cli("compact", "nope").code == 2
    agent.write("go", "")
    assert agent.resume().status == "completed"
    assert agent.read("effects") == "built\n"
    assert "SUMMARY-1." in worker.steps[-1].text and "built" in worker.steps[-1].last


@pytest.mark.slow
def test_a_kill_during_the_summary_loses_nothing(agent, model, project):
    def summary(request):
        return say("brief").with_delay(60 if len(worker.summaries) == 1 else 0)

    worker = Worker(model, *reads(project, 9), summary=summary)
    agent.start("go", "--context-window", 8000).kill_when(lambda: worker.summaries)
    assert agent.resume().status == "completed"
    assert worker.summaries[0].messages == worker.summaries[1].messages
    assert "compacted: about" in (shown := agent.cli("show", "s")).out + shown.err
