"""More of the manual's numbers: those of budgets, compaction, the kernel, jobs and teams."""

import re
import sys
from pathlib import Path

import pytest

from tests.goals.support import JUDGE
from tests.goals.test_judge import verdict
from tests.kernel.support import asked, cell, echo
from tests.runtime.compaction.support import Worker, compactions, reads
from tests.runtime.compaction.test_choice import add
from tests.runtime.test_budget import output_limit
from tests.teams.conftest import begin, resume, task, team  # noqa: F401
from tests.teams.scene import step
from tests.test_edges import results, site, sized, together  # noqa: F401
from tests.undo.support import Held, after, requests
from treadle.core import events as ev
from treadle.core.content import Text, ToolCall, Usage
from treadle.core.grant import Grant, Limits, RunSettings
from treadle.core.state import State
from treadle.jobs.sandbox.detection import Missing, detect
from treadle.models.facts import Facts
from treadle.runtime import budget
from treadle.runtime.compaction import sizes
from treadle.runtime.compaction.choice import choose
from treadle.store import spend
from treadle.testing import bash, call, fail, say

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("others", "left", "room"),
    [(0, 64, (64, None)), (0, 63, (0, "tokens")), (1, 4000, (4000, None)), (1, 3999, (0, None))],
)
async def test_the_least_output_that_is_reserved(runner, others, left, room):
    db, limits = runner._runtime.db, Limits(tokens=100 + others + left)
    root = RunSettings("/", "m", grant=Grant(limits=limits))

    def reserve(tx):
        if others:
            spend.reserve(tx, "a", db.holder, spend.Charge("b", "s", "/", "m", Usage(others)))
        wanted = spend.Charge("b", "s", "/", "m", Usage(100, output_tokens=16_000))
        return budget._reserve_what_fits(tx, "b", db.holder, wanted, root, None, Facts())

    assert await db.write(reserve) == room


async def test_the_most_output_that_is_reserved(results, model):  # noqa: F811
    await results(call("ls"), max_tokens=10**6)
    assert output_limit(model.requests[0]) == 16_000


def weighing(tokens, make=ev.Message):
    """A turn of exactly this estimate."""
    turn = make("x" * 4 * (tokens - sizes.weight(make(""))))
    assert sizes.weight(turn) == tokens
    return turn


def reply(tokens):
    return weighing(tokens, lambda text: ev.Reply("m", (Text(text),)))


def chosen(room, *turns):
    add(state := State(), ev.RunStarted(RunSettings("/", "m")), *turns)
    return choose(state, room)


def cut(size):
    calling = ev.Reply("m", (ToolCall("ls", "{}", "c"),))
    result = weighing(size - 100 - sizes.weight(calling), lambda text: ev.ToolResult("c", text))
    return chosen(10_000, weighing(100), calling, result).cuts


def recent(room):
    return lambda n: chosen(room, weighing(100), reply(room), reply(n - 100), reply(100)).start == 2


def older(size):
    return 1 in chosen(10_000, weighing(50), weighing(size), weighing(50), reply(100)).pinned


KEPT = {
    "a quarter of the room": (2500, recent(10_000)),
    "recent tokens": (20_000, recent(200_000)),
    "older messages": (1000, older),
    "latest step": (6000, lambda n: not cut(n)),
    "reply": (3000, lambda n: chosen(10_000, weighing(100), reply(n)).start == 1),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_a_compaction_keeps(name):
    limit, is_kept = KEPT[name]
    assert is_kept(limit) and not is_kept(limit + 1)


@pytest.mark.parametrize(("window", "full"), [(20_500, 16_500), (1000, 1300)])
async def test_when_a_history_is_full_and_is_tried_again(run, model, monkeypatch, window, full):
    """The second window leaves less than the least room."""
    tried, tenth = [], (full - 500) // 8
    steps = [full, full + 1, full + 1 + tenth, full + 2 + tenth]

    async def compact(session, cause, focus):
        tried.append(sizes.next_request(session))

    monkeypatch.setattr(sizes, "overhead", lambda session: 500)
    monkeypatch.setattr(sizes, "next_request", lambda session: session.state.billed)
    monkeypatch.setattr("treadle.runtime.compaction.feature.compact", compact)
    model.script(*(call("ls").with_usage(size, 0) for size in steps), say("done"))
    await run(context_window=window)
    assert tried == steps[1::2]


async def test_overflows(run, model, project, home):
    too_long = fail(400, "too long", code="context_length_exceeded")
    Worker(model, *reads(project, 12, size=40_000), *[too_long] * 9)
    assert (await run()).status == "failed" and len(compactions(home)) == 3


def test_the_files_that_a_compaction_remembers():
    state = State(seen={str(number): "" for number in range(1001)})
    add(state, ev.RunStarted(RunSettings("/", "m")), ev.Compacted("full", "", "", (), 0, {}))
    assert [*state.seen] == [str(number) for number in range(1, 1001)]


async def test_a_schemas_attempts_and_the_dead_cells_that_count(results, model):  # noqa: F811
    model.respond(echo, when="ASK")
    for word, wrong in (("THIRD", 2), ("FOURTH", 3)):
        model.respond(
            lambda r, n=wrong: say("1" if r.text.count("Try again") >= n else "no"), when=word
        )
    fitted, unfit, *_ = await results(
        *(cell(f"llm('{word}', schema={{'type': 'integer'}})") for word in ("THIRD", "FOURTH")),
        *(cell(f"import os\nllm('ASK {number}')\nos._exit(9)") for number in range(4)),
        cell("llm('ASK 1'), llm('ASK 0')"),
    )
    assert fitted == "1" and "after 3 attempts" in unfit
    assert asked(model) == [f"ASK {number}" for number in (0, 1, 2, 3, 0)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs bubblewrap")
async def test_the_outputs_that_a_sandbox_shows(run, model):
    if isinstance(found := detect(), Missing):
        pytest.skip(str(found))
    floods = [bash(f"seq {number} 3000") for number in range(11)]

    def reply(request):
        if request.step < len(floods):
            return floods[request.step]
        named = re.findall(r"More is in (\S+)]", "".join(request.tool_results))
        look = bash(f"head -qn1 {' '.join(named)} 2>/dev/null; true")
        return look if request.step == len(floods) else say("done")

    model.respond(reply)
    await run(mode="auto")
    shown = model.last_tool_result
    assert sorted(map(int, shown.split())) == [*range(1, 11)]


async def test_a_commands_output(results):  # noqa: F811
    found = await results(*(bash(f"yes | head -c {10_000_000 + past}") for past in (0, 1)))
    whole, cut = (Path(re.search(r"/\S+/output", each)[0]).read_bytes() for each in found)
    assert whole == b"y\n" * 5_000_000 and b"left out" in cut and cut.endswith(b"\ny")


@pytest.mark.parametrize("size", [10_000, 10_001, 1_000_000])
async def test_the_end_of_a_webhooks_response(results, site, configure, size):  # noqa: F811
    url = site.page("/", "W" * (size - 1) + "!", status=403)
    configure(f'[[hooks]]\non = "before_call"\nurl = "{url}"')
    (denied,) = await results(call("ls"))
    assert "W" * 9999 + "!" in denied and "W" * 10_000 not in denied


async def test_the_copies_of_protected_files(run, model, project, home):
    for past in (0, 1):
        sized(project / f"{past}.bin", 16_000_000 + past)
    model.script(lambda _: say(str([p.stat().st_size for p in home.glob("originals/s/*")])))
    assert (await run(protect="*.bin")).text == "[16000000]"


async def test_the_attempts_at_a_verification(run, model, project):
    def meanwhile(request):
        (project / "restless").write_text(str(len(model.requests)))
        return verdict(True)

    model.script(meanwhile, when=JUDGE)
    model.script(say("done"))
    assert (await run(goal="it is built")).status == "failed"
    assert sum(JUDGE in each.first and not each.step for each in model.requests) == 3


@pytest.mark.parametrize(("wrong", "status"), [(3, "completed"), (4, "failed")])
async def test_the_repairs_of_an_answer(run, model, wrong, status):
    model.script(*[say("no")] * wrong, say("1"))
    assert (await run(schema={"type": "integer"})).status == status


async def test_the_width_of_a_tree(run, model):
    model.script(held := Held(say("helped")), when="help")
    calls = together([call("agent", task="help", background=True)] * 21)
    model.script(calls)
    model.respond(lambda request: held.release() or say("done"))
    await run()
    *started, refused = requests(model, "go")[1].tool_results
    assert "the limit" in refused and not any("the limit" in each for each in started)


async def test_the_size_of_a_report(results, model):  # noqa: F811
    model.respond(lambda request: say("R" * int(request.first.split()[-1])), when="write")
    whole, cut = await results(*(call("agent", task=f"write {n}") for n in (4096, 4097)))
    assert "R" * 4096 in whole and "action output" not in whole and "action output" in cut


async def test_the_wake_ups_of_a_run(run, model, project, monkeypatch):
    monkeypatch.setattr("treadle.core.next_action.GATHER_SECONDS", 0)
    for n in range(21):
        model.script(bash(after(f"open{n}"), background=True))
        model.script(lambda request, n=n: (project / f"open{n}").touch() or say("waiting"))
    result = await run()
    assert (result.questions[0].limit, len(model.requests)) == ("wakeups", 2 * (1 + 20))


async def test_a_planners_turns(team, task, resume, monkeypatch):  # noqa: F811
    """It shares its limit with a run's wake-ups, and 20 would take 60 attempts at the step."""
    monkeypatch.setattr("treadle.teams.next_action.MAX_WAKEUPS", 2)
    team.steps = [step("a", check="false", review=False)]
    team.work["a"] = [say("tried")]
    team.orders["is stuck"] = call("decide", step="a", action="retry", feedback="again")
    result = await task()
    assert (result.status, result.questions[0].limit) == ("limit", "wakeups")
    assert (len(team.briefings()), len(team.requests("a"))) == (2, 2 * 3)
    team.orders["is stuck"] = call("decide", step="a", action="skip")
    assert (await resume("allow")).status == "completed"
