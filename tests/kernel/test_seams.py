"""The kernel together with undo, gc, limits, MCP and the manual."""

import asyncio
import os

import pytest

import treadle
from tests.crash.harness import Forked
from tests.docs.test_examples import CELL, DOCS
from tests.kernel.support import cell, echo, eventually, kernels
from tests.mcp.support import small
from treadle.cleanup.gc import collect
from treadle.sessions import steer
from treadle.testing import bash, say

pytestmark = pytest.mark.slow

ANY_AGE = -60
BELONGINGS = {"kernel", "input", "baseline"}


@pytest.fixture
def runtime(runner):
    return runner._runtime


async def freed(runtime):
    return {item.kind for item in (await collect(runtime, ANY_AGE)).freed} & BELONGINGS


async def test_gc_frees_an_old_kernel_and_its_input(model, run, runtime, project, home):
    (project / "data").write_text("text")
    model.script(cell("x = input"), say("."), cell("1 + 1"), say("."))
    await run(input=[str(project / "data")])
    assert await freed(runtime) == set()
    await steer.stop(runtime, "s")
    assert (await collect(runtime, 3600)).freed == []
    assert await freed(runtime) == {"kernel", "input"}
    assert [*home.glob("kernels/*"), *home.glob("inputs/*")] == []
    await run("again")
    said = model.last_tool_result
    assert "cleared away" in said and "give it again" in said and said.endswith("\n2")


async def test_gc_frees_the_copies_that_a_failed_goal_left(model, run, runtime, project, home):
    (project / "kept").write_text("text")
    model.script(bash("rm kept"))
    model.respond(lambda request: say("done"))
    assert (await run(protect=["kept"])).status == "failed"
    assert await freed(runtime) == {"baseline"}
    assert list(home.glob("originals/*")) == []


async def test_gc_never_lets_a_dead_cell_run_again(model, run, runner, runtime, project, home):
    (project / "data").write_text("text")
    code = "open('effects', 'a').write('once')\ntools.ask(question='Which?')"
    model.script(cell(code), cell("input"), say("."))
    assert (await run(input=[str(project / "data")])).status == "waiting"
    (kernel,) = kernels(home)
    await kernel.stop()
    # As a power cut leaves a kernel that an earlier run started.
    for path in [*home.glob("jobs/**/*"), *home.glob("kernels/*"), *home.glob("inputs/*")]:
        os.utime(path, (1, 1), follow_symlinks=False)
    assert await freed(runtime) == set()
    await runner.session("s").answer("blue")
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert (project / "effects").read_text() == "once"
    assert model.last_tool_result == "'text'"


def test_cells_work_after_an_undo_and_stop_all_ends_their_kernel(model, tmp_path):
    model.script(cell("open('made', 'w').write(input)"), say("."))
    with Forked(model, tmp_path) as agent:
        agent.run("go", "--input", agent.write("data", "text"))
        assert agent.cli("undo", "s").code == 0
        model.respond(lambda r: say(".") if r.tool_results else cell("open('made')"), when="anew")
        agent.run("anew")
        assert "FileNotFoundError" in model.last_tool_result
        assert len(kernels(agent.home)) == 1
        agent.cli("stop", "--all")
        assert kernels(agent.home) == []


async def test_a_limit_lets_a_call_that_cannot_be_recovered_finish(model, start, runner):
    began, release = asyncio.Event(), asyncio.Event()

    @treadle.tool
    async def deploy() -> str:
        """Deploy."""
        began.set()
        await release.wait()
        return "deployed"

    model.script(cell("final(tools.deploy())"))
    going = await start(extra_tools=[deploy], timeout=8)
    await eventually(began.is_set)
    driver = runner._runtime.drivers["s"]
    halt_at, reached = driver._halt_at, asyncio.Event()

    async def watched(limit):
        asyncio.get_running_loop().call_soon(reached.set)
        await halt_at(limit)

    driver._halt_at = watched
    await eventually(reached.is_set)
    release.set()
    assert (await going.wait()).status == "limit"
    result = await (await runner.resume("s", extra_tools=[deploy], timeout=600)).wait()
    assert (result.status, result.text) == ("completed", "deployed")


async def test_a_cell_calls_an_mcp_tool(model, run, configure):
    configure(small())
    model.script(cell("import json\nfinal('MORE_TOOLS' in json.loads(tools.mcp__s__env()))"))
    assert (await run()).text == "true"


def test_progress_counts_the_sub_calls(model, tmp_path):
    model.respond(echo, when="ASK")
    model.script(cell("final(len(llm_map(['ASK'] * 3)))"))
    with Forked(model, tmp_path) as agent:
        process = agent.cli("run", "go", "-m", model.name, "--base-url", model.url)
        assert "sub-calls done: 3 · spent:" in process.err
        agent.cli("stop", "--all")


async def test_the_manuals_graph_of_stages_runs(model, run, project):
    (code,) = CELL.findall((DOCS / "tools.md").read_text())
    (project / "reports").write_text("it crashes\n\nthank you")
    model.respond(lambda r: say('"bug"' if "crashes" in r.first else '"other"'), when="Classify:")
    model.script(cell("final('because ' + input)"), when="Find the cause")
    model.respond(echo, when="Rank these")
    model.script(cell(code))
    result = await run(input=[str(project / "reports")])
    assert result.text == "rank these by severity:\n['because it crashes']"
