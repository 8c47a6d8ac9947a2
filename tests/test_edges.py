"""The manual's numbers, tried through the tools and runs that a user meets them in.

The numbers are written out, so that a constant cannot drift from the manual unnoticed.
"""

import base64
import io
import json
import os
import re

import pytest

import treadle
from tests import website
from tests.goals.support import JUDGE
from tests.loops.conftest import add, fire, runtime  # noqa: F401
from tests.mcp.small_server import PNG, tool
from tests.mcp.support import small
from tests.runtime.compaction.support import Worker
from tests.settings.support import put, role, skill
from tests.slash.conftest import user  # noqa: F401
from tests.teams.conftest import begin, task, team  # noqa: F401
from tests.teams.scene import make_repository, step
from tests.teams.test_room import cast
from treadle.core.errors import UsageError
from treadle.export import importer
from treadle.inbox import items
from treadle.loops import queue
from treadle.loops.definition import Loop, Webhook
from treadle.sessions import fork
from treadle.sessions.compact import compact
from treadle.store import firings, log
from treadle.teams import manager as managing
from treadle.testing import bash, call, say

pytestmark = pytest.mark.slow
site = website.site
WIDE = {"context_window": 10**8}


def together(calls):
    first, *rest = calls
    return sum(rest, first)


def sized(path, size, start=b""):
    """Sparse, so that a large file costs nothing."""
    os.truncate(put(path, start), size)
    return path


@pytest.fixture
def results(run, model):
    """Makes each call in a turn of its own."""

    async def results(*calls, **options):
        model.script(*calls, say("done"))
        assert (await run(**WIDE, **options)).status == "completed"
        return model.requests[-1].tool_results[-len(calls) :]

    return results


async def test_reading(results, project):
    far = b"x\n" * 5000
    for past in (0, 1):
        put(project / f"lines{past}", "x\n" * (2000 + past))
        put(project / f"line{past}", "x" * (50_000 + past))
        sized(project / f"image{past}", 50_000_000 + past, PNG)
        with sized(project / f"far{past}", 255_999_999 + past, far).open("ab") as file:
            file.write(b"\nreached\n")
    for name, whole, cut in [
        ("lines", "x\n" * 1999 + "x", "offset"),
        ("line", "x" * 50_000, "tail"),
        ("image", "image", "50,000,000"),
        ("far", "reached", "256,000,000"),
    ]:
        offset = 5002 if name == "far" else 1
        at, past = await results(*(call("read", path=f"{name}{n}", offset=offset) for n in (0, 1)))
        assert whole in at and cut not in at and cut in past, name


async def test_editing(results, project):
    def edit(new):
        return call("edit", path="a", edits=[{"old_text": "start", "new_text": new}])

    put(project / "a", "start\n" + ("x" * 999 + "\n") * 15_999 + "y" * 994)
    grown, same = await results(edit("longer"), edit("begin"))
    assert "16,000,000" in grown and "16,000,000" not in same
    assert (project / "a").read_bytes().startswith(b"begin\n")


async def test_searching(results, project):
    for past in (0, 1):
        put(project / f"many{past}", "x\n" * (500 + past))
        put(project / f"wide{past}", "x" * (400 + past))
    names = ("many0", "many1", "wide0", "wide1")
    many, more, wide, wider = await results(*(call("grep", pattern="x", path=n) for n in names))
    assert [many.count(":x"), more.count(":x")] == [500, 500]
    assert "more than" not in many and "more than these 500" in more
    assert f":{'x' * 400}" in wide and "cut" not in wide and f":{'x' * 400} [cut" in wider


async def test_the_web(results, site, configure):
    def page(name, *content, **more):
        return call("fetch", url=site.page(f"/{name}", *content), **more)

    configure(f'[search]\nservice = "searxng"\nurl = "{site.url}"')
    hits = [{"url": f"http://hit{n}.invalid/"} for n in range(11)]
    site.page("/search", json.dumps({"results": hits}))
    site.page("/0", "arrived")
    hops = [site.page(f"/{n}", status=302, Location=f"/{n - 1}") for n in range(1, 7)]
    tags = "<!--" + "<a" * 49_999 + "--><p>last"
    found = await results(
        *(call("fetch", url=url) for url in hops[-2:]),
        *(page(f"body{n}", "x" * (2_000_000 + n), offset=1_999_999) for n in (0, 1)),
        *(page(f"tags{n}", tags + "<p>over" * n, "text/html") for n in (0, 1)),
        call("search", query="q"),
    )
    assert found[:-1] == [
        "arrived",
        f"{hops[-1]} redirects more than 5 times.",
        "x",
        "x\n[Only the first 2,000,000 bytes were downloaded.]",
        "last",
        "last\n[Only the first 50,000 tags were read.]",
    ]
    assert found[-1].count(".invalid") == 10


async def test_the_lists_of_roles_and_skills(results, model, home):
    for number in range(31):
        role(home / "agents", f"r{number:02}")
        path = skill(home / "skills", f"s{number:02}", "x")
    width = 30_000 // 30 - len(f"- s00 ({path}): ")
    for number in range(30):
        skill(home / "skills", f"s{number:02}", "x" * width)
    model.script(say("helped"), when="unlisted")
    (report,) = await results(call("agent", task="unlisted", role="r30"))
    first = model.requests[0]
    assert len(re.findall(r"- r\d\d:", str(first.body["tools"]))) == 30 and "helped" in report
    assert len(re.findall(r"- s\d\d \(", first.system)) == 30


async def test_a_servers_tools_and_images(results, model, configure):
    names = [f"t{number}" for number in range(61)]
    configure(small(tools=map(tool, names)))
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
    looks = [call("mcp_search", query=f"mcp__s__{name}") for name in names]
    await results(together(looks), call("mcp__s__peek", result={"content": [image] * 9}))
    last = model.requests[-1]
    assert {f"mcp__s__{name}" for name in names} - {*last.tools} == {"mcp__s__t0"}
    assert sum(len(message.images) for message in last.messages) == 8


@pytest.mark.parametrize(("count", "looked_up"), [(30, False), (31, True)])
async def test_how_many_tools_are_sent(results, model, configure, count, looked_up):
    own = 7
    configure(small(tools=[tool(f"t{number}") for number in range(count - own)]))
    await results(call("ls"))
    assert ("mcp_search" in model.requests[0].tools) == looked_up


async def test_the_ends_of_hooks_checks_and_jobs(run, model, configure):
    def flood(letter, size):
        return f"printf first; printf %{size}s | tr ' ' {letter}; exit 2"

    configure(f'[[hooks]]\non = "before_call"\ntools = ["ls"]\ncommand = "{flood("H", 10_000)}"')
    job = bash(f"echo; sleep 0.2; {flood('J', 2000)}", background=True)
    model.script(call("ls"), job, *[say("done")] * 9)
    await run(until=flood("C", 8000))
    text = model.requests[-1].text
    longest = [max(map(len, re.findall(f"{letter}+", text))) for letter in "HCJ"]
    assert longest == [10_000, 8000, 2000] and not re.search("first[HCJ]", text)


async def test_a_judges_steps(run, model):
    model.respond(lambda r: call("ls", path=str(r.step)) if JUDGE in r.first else say("done"))
    assert (await run(goal="it works")).status == "failed"
    # The one request after the last step asks it to wrap up.
    assert max(request.step for request in model.requests if JUDGE in request.first) == 50


async def test_a_sessions_name_and_what_a_search_sees(results, runner):
    frame = len('{"path": "')
    await results(call("ls", path="x" * (200 - frame - 7) + " inside" + " beyond"))
    here = runner._runtime
    assert await fork.find(here, "inside") and not await fork.find(here, "beyond")
    assert (await fork.name(here, "s", "é" * 80)).title == "é" * 80
    with pytest.raises(UsageError, match="1 to 80"):
        await fork.name(here, "s", "é" * 81)


async def test_an_import_that_is_too_large(runner):
    with pytest.raises(UsageError, match="256,000,000 bytes"):
        await importer.import_session(runner._runtime, io.BytesIO(bytes(256_000_001)), "large")


async def test_a_consultation(results, model, runner):
    await results(call("ls"))
    before = len(model.requests)
    model.respond(lambda request: call("ls", path=str(request.step)))
    await runner.session("s").consult("Why?")
    assert len(model.requests) - before == 20 + 1


async def test_the_history_tool(model, runner, run):
    model.respond(lambda request: say("noted"))
    for number in range(16):
        await run(f"needle{number:02}".ljust(6000 - len("user: ") + number, "x"), **WIDE)
    await compact(runner._runtime, "s", "")
    seqs = [r.seq for r in await runner._runtime.db.read(log.read, "s") if r.type == "message"]
    pages = [call("history", event=seq) for seq in seqs[:2]]
    Worker(model, call("history", query="needle"), *pages)
    await run(**WIDE)
    found, whole, cut = model.requests[-1].tool_results
    assert re.findall(r"needle(\d\d)", found) == [f"{number:02}" for number in range(1, 16)]
    assert len(whole) == 6000 and cut.endswith("offset 6000.]")


async def test_a_cells_input(results, model, project):
    path = put(project / "data", "x" * 599 + "yz" + "x" * 10**7)
    (size,) = await results(call("python", code="len(input)"), input=str(path))
    assert "10000601" in size and f"'{'x' * 599}y'" in model.requests[0].text


@pytest.mark.parametrize(("size", "shown"), [(6, True), (7, False)])
async def test_the_shortest_key(monkeypatch, model, project, size, shown):
    monkeypatch.setenv("OPENAI_API_KEY", key := "Q" * size)
    model.script(call("read", path=str(put(project / "a", key))), say("done"))
    async with treadle.Runner() as runner:
        await (await runner.start("go", model=model.name, base_url=model.url, cwd=project)).wait()
    assert (key in model.last_tool_result) == shown


async def test_the_shortest_secret_of_a_server(results, configure, project):
    short, long = "S" * 15, "L" * 16
    configure(small(more=f'env.A_KEY = "{short}"\nenv.B_KEY = "{long}"'))
    content = [{"type": "text", "text": f"{short} {long}"}]
    assert await results(call("mcp__s__peek", result={"content": content})) == [
        f"{short} [redacted]"
    ]


async def test_lessons_that_can_be_taken_back(user, model, project):  # noqa: F811
    model.respond(lambda request: say(json.dumps({"text": f"- {len(model.requests)}."})))
    await user.chat("go")
    for _ in range(21):
        await user.type("/learn")
    for _ in range(20):
        await user.type("/learn undo")
    with pytest.raises(UsageError, match="no lesson"):
        await user.type("/learn undo")
    assert (project / "AGENTS.md").read_text() == "- 2.\n"


async def test_a_teams_workers_and_posts(team, task, model):  # noqa: F811
    posts = together(call("room", action="post", text="é" * size) for size in (4000, 4001))
    cast(model, [step("a", review=False)], a=[posts, say("done")])
    with pytest.raises(UsageError, match="1 to 64"):
        await task(workers=65)
    assert (await task(workers=64)).status == "completed"
    posted, refused = team.requests("a")[-1].tool_results
    assert "4000" in refused and "4000" not in posted


async def test_a_managers_tasks(results, runner, project):
    make_repository(project)
    await managing.add_project(runner._runtime, str(project), "shop")
    *_, refused = await results(*[call("task_create", project="shop", goal="g")] * 51, manager=True)
    assert "50 tasks" in refused and len(await managing.tasks(runner._runtime)) == 50


async def test_a_loops_notes_and_findings(runtime, add, fire, model):  # noqa: F811
    await add(when="printf first; printf %32000s | tr ' ' W")
    notes = [call("note", text=text) for text in ("N" * 8000, "O" * 8001)]
    reports = [call("report", key=f"key{number}", text="t") for number in range(51)]
    turns = [together([*notes, *reports]), say("done")]
    model.respond(lambda request: turns.pop(0) if turns else say("again"))
    await fire()
    _, too_long, *_, too_many = model.requests[-1].tool_results
    assert "8,000" in too_long and "50 findings" in too_many
    found = await items.items(runtime)
    assert len(found) == 50
    await fire()
    told = model.requests[-1].last
    assert "N" * 8000 in told and f"shown.]\n{'W' * 32_000}\n" in told
    assert {*re.findall(r"key(\d+)", told)} == {str(number) for number in range(20, 50)}
    for item in found:
        await items.dismiss(runtime, item.id)
    await fire()
    assert len(re.findall(r"key\d+", model.requests[-1].last)) == 30


async def test_a_loops_queue_and_history(runtime, add):  # noqa: F811
    await add(trigger=Webhook(), overlap="queue")
    loop = Loop(name="watch", prompt="p", cwd="/", trigger=Webhook(), overlap="queue")

    def arrive(tx, key, now=0):
        firing = queue.new_firing("watch", "webhook", str(key), now)
        return (arrived := queue.arrive(tx, loop, firing)) and arrived.outcome

    def fill(tx):
        assert [arrive(tx, key) for key in range(101)] == ["queued"] * 100 + ["skipped"]
        # A repeat is known for as long as the skipped firing is remembered.
        assert arrive(tx, 100, 30 * 86_400) is None
        assert arrive(tx, 100, 30 * 86_400 + 1) == "skipped"
        assert len(firings.open_of(tx, "watch")) == 100

    await runtime.db.write(fill)
