import asyncio
import json
import re
import time

import pytest
from msgspec.structs import replace

from tests.harness import together
from treadle.core.errors import Settled
from treadle.core.events import Message
from treadle.core.grant import Ceiling
from treadle.inbox import items
from treadle.inbox.report import report
from treadle.loops import operations, queries
from treadle.sessions import start
from treadle.sessions.caller import CallerResources
from treadle.sessions.resume import resume
from treadle.slash import loops as slash
from treadle.slash.context import CommandContext
from treadle.store import sessions
from treadle.testing import bash, call, say

PRICE = "providers.openai-chat.models.scripted.price = {input = 1, output = 1}\n"


def reporting(model, found):
    model.respond(lambda request: say("done") if request.step else call("report", **found))


async def test_a_finding_is_updated_and_once_dismissed_needs_new_evidence(
    runtime, model, add, fire
):
    await add()
    reporting(model, found := {"key": "Flaky", "text": "it flakes", "evidence": "a"})
    await fire()
    (first,) = await items.items(runtime)
    found.update(key="flaky ", text="it still flakes")
    await fire()
    assert [(i.id, i.text) for i in await items.items(runtime)] == [(first.id, "it still flakes")]
    await items.dismiss(runtime, first.id, "known upstream")
    await fire()
    assert not await items.items(runtime) and "known upstream" in model.requests[-1].first
    found["evidence"] = "b"
    await fire()
    assert [item.evidence for item in await items.items(runtime)] == ["b"]
    assert len((await report(runtime, 0)).completed) == 1
    (tally,) = (await report(runtime, 0)).loops
    assert (tally.outcomes, tally.found, tally.dismissed) == ({"completed": 4}, 2, 1)


async def test_one_of_those_who_race_settles_an_item(runtime, model, add, fire):
    await add()
    reporting(model, {"key": "k", "text": "a leak"})
    model.script(say("mended"), when="has claimed")
    await fire()
    (item,) = await items.items(runtime)
    claims = (items.claim(runtime, item.id) for _ in range(3))
    ends = await asyncio.gather(*claims, return_exceptions=True)
    (won,) = [end for end in ends if not isinstance(end, Settled)]
    await won.left()
    assert won.result().text == "mended" and "a leak" in model.requests[-1].first
    with pytest.raises(Settled):
        await items.dismiss(runtime, item.id)


async def test_the_pre_check_is_free_and_its_output_joins_the_notes(model, add, fire, project):
    await add(when="cat red")
    model.script(call("note", text="seen up to 7"), say("done"))
    assert (await fire()).outcome == "quiet" and not model.requests
    (project / "red").write_text("```\nbuild 8 failed")
    await fire()
    await fire()
    assert "````\n```\nbuild 8 failed\n````" in model.requests[-1].first
    assert "seen up to 7" in model.requests[-1].first


async def test_the_checker_keeps_drops_or_leaves_unverified(runtime, model, add, fire):
    await add(verify=True)
    reports = [call("report", key=k, text=f"is {k}") for k in ("true", "false", "odd")]
    model.script(*reports, say(""), say(""))
    for key in ("true", "false"):
        verdict = call("verdict", passed=key == "true", findings="saw it")
        model.script(verdict, say("ok"), when=f"```\nis {key}\n```")
    model.respond(lambda request: say("no idea"), when="```\nis odd\n```")
    assert (await fire()).outcome == "completed"
    checked = {item.key: item.checked for item in await items.items(runtime)}
    assert checked == {"true": "verified", "odd": "unverified"}


@pytest.mark.parametrize(("holds", "outcome"), [(True, "completed"), (False, "quiet")])
async def test_a_condition_decides_whether_the_task_runs(model, add, fire, holds, outcome):
    await add(condition="it rains")
    model.script(call("verdict", passed=holds, findings="looked"), when="it rains")
    model.script(say("done"))
    assert (await fire()).outcome == outcome
    assert any("report" in request.tools for request in model.requests) == holds


async def test_only_the_loops_own_command_has_the_token(runtime, model, add, fire, project):
    runtime.env["GH_TOKEN"] = "sesame"
    await add(withheld=("GH_*",), afterwards="cat > given; echo $GH_TOKEN > token")
    model.script(call("report", key="k", text="t"), bash("echo [$GH_TOKEN]"), say("the answer"))
    assert (await fire()).outcome == "completed" and "[]" in model.last_tool_result
    given = json.loads((project / "given").read_text())
    assert (given["answer"], given["findings"][0]["key"]) == ("the answer", "k")
    assert (project / "token").read_text() == "sesame\n"


async def test_three_failures_back_off_and_alert_once(runtime, model, add, fire, project):
    await add(afterwards="test -e mended")
    model.script(say("done"))
    for alerts in (0, 0, 1, 1):
        assert (await fire()).outcome == "failed" and len(await items.items(runtime)) == alerts
    assert (await queries.status(runtime, "watch")).status == "backing-off"
    (project / "mended").touch()
    await fire()
    assert (await queries.status(runtime, "watch")).status == "active"
    assert not await items.items(runtime)


async def test_a_run_at_the_loops_cap_parks_with_its_notes(
    runtime, runner, model, add, fire, configure
):
    configure(PRICE)
    await add(daily_cost=0.05)
    model.script(call("note", text="so far").with_usage(49_990, 10), say("done"))
    parked = await fire()
    assert parked.outcome == "limit" and (await queries.status(runtime, "watch")).notes == "so far"
    (question,) = await items.items(runtime)
    await items.answer(runtime, question.id, "allow")
    await (await runner.resume(parked.session)).wait()
    assert (await queries.history(runtime, "watch"))[0].outcome == "completed"


async def test_runs_in_flight_cannot_pass_the_days_cap_together(model, start, configure):
    configure(PRICE + "budget.daily_cost = 0.04")

    def greedy(request):
        most = request.body.get("max_completion_tokens") or request.body["max_tokens"]
        return call("ls").with_usage(100, most)

    model.respond(greedy)
    runs = [await start(session=f"s{number}") for number in range(4)]
    results = [await run.wait() for run in runs]
    assert {result.status for result in results} == {"limit"}
    assert 0.03 < sum(result.usage.cost_usd or 0 for result in results) <= 0.04


async def test_a_proposed_loop_needs_approval_in_any_mode(runtime, runner, model, run, project):
    model.script(call("loop", name="nightly", schedule="2h", prompt="tidy up"), say("done"))
    (question,) = (await run(tools=["read", "loop"])).questions
    assert "every 2h" in question.text and "tidy up" in question.text
    assert not await queries.listed(runtime)
    await slash.inbox(CommandContext(runtime, project), f"answer {question.id} allow")
    await (await runner.resume("s")).wait()
    assert (await operations.definition_of(runtime, "nightly")).options["tools"] == ["read", "loop"]
    assert "nightly" in (await slash.loop(CommandContext(runtime, project), "")).text


async def test_the_report_says_which_checks_passed(runtime, model, run):
    model.script(say("done"))
    await run(until="true")
    assert [entry.checks for entry in (await report(runtime, 0)).completed] == [("true",)]
    assert not (await report(runtime, time.time() + 1)).sections()


@pytest.mark.slow
def test_kills_repeat_neither_of_a_loops_commands(agent, model):
    step = "echo {0} >> effects; touch {0}; until test -e {0}.go; do sleep 0.05; done"
    model.script(call("report", key="k", text="t"), say("done"))
    flags = ["-m", model.name, "--base-url", model.url, "--mode", "full", "--every", "1h"]
    commands = ["--when", step.format("before"), "--afterwards", step.format("after")]
    agent.cli("loop", "add", "ci", *flags, *commands, "look")
    for name in ("before", "after"):
        agent.spawn("loop", "run", "ci").kill_when(exists=name)
        agent.write(f"{name}.go", "")
    (firing,) = json.loads(agent.cli("loop", "history", "ci", "--json").out)
    assert agent.resume(session=firing["session"]).status == "completed"
    assert agent.read("effects") == "before\nafter\n"
    assert [item["key"] for item in json.loads(agent.cli("inbox", "--json").out)] == ["k"]
    page = agent.cli("report").out
    assert "Recovered" in page and "1 completed" in page


async def test_a_persons_later_run_does_not_mend_a_failed_firing(runtime, model, add, fire, run):
    await add(afterwards="false")
    model.script(say("done"), say("mine"))
    assert (await run(session=(await fire()).session)).status == "completed"
    assert (await queries.history(runtime, "watch"))[0].outcome == "failed"


async def test_an_empty_reply_after_one_finding_does_not_end_the_firing(runtime, model, add, fire):
    await add()
    first, second = (call("report", key=key, text="it flakes") for key in "ab")
    model.script(first, say(""), second, say("done"))
    assert (await fire()).outcome == "completed"
    assert {item.key for item in await items.items(runtime)} == {"a", "b"}


@pytest.mark.slow
async def test_a_loops_notes_and_findings(runtime, add, fire, model):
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


@pytest.mark.slow
async def test_a_loops_command_ends_as_a_failure(add, fire, shorten):
    shorten("loops.commands.DEFAULT_CHECK_SECONDS")
    await add(when="sleep 600")
    fired = await fire()
    assert fired.outcome == "failed" and "timed out" in fired.text


async def test_a_proposal_and_show_tell_of_every_restriction_and_edits_keep_them(
    runtime, model, project
):
    ceiling = Ceiling(
        offline=True, withheld=("GH_*",), lasting_deny=("read(a)",), skills=(), mcp_servers=("m",)
    )
    model.script(call("loop", name="nightly", schedule="2h", prompt="tidy up"), say("done"))
    options = {"model": model.name, "base_url": model.url}
    run = await start.draft(runtime, Message("go"), "s", project, options, CallerResources())
    await (await start.begin(runtime, run._replace(settings=run.settings.narrow(ceiling)))).left()
    (asked,) = await items.items(runtime)
    assert (
        '"offline":true,"withheld":["GH_*"],"deny":["read(a)"],"skills":"none","mcp_servers":["m"]'
    ) in asked.text
    await items.answer(runtime, asked.id, "allow")
    row = await runtime.db.read(sessions.find, "s")
    await (await resume(runtime, row, {}, CallerResources())).left()

    await operations.reword(runtime, "nightly", "tidy more", None)
    # A program that knows nothing of these fields sends a whole definition.
    loop = await operations.definition_of(runtime, "nightly")
    edited = await operations.edit(runtime, replace(loop, skills=None, mcp_servers=None))
    assert (edited.prompt, edited.ceiling) == ("tidy more", ceiling)
    shown = (await queries.status(runtime, "nightly")).description().splitlines()
    assert {"offline: True", "withheld: ('GH_*',)", "deny: ('read(a)',)"} <= set(shown)
    assert {"skills: none", "mcp_servers: ('m',)"} <= set(shown)
    assert f"model: {edited.options['model']}" in shown and "start: HEAD" not in shown


@pytest.mark.parametrize("offline", [True, False])
async def test_a_claim_says_when_its_session_is_offline(
    runtime, model, add, fire, project, offline
):
    await add(offline=offline)
    model.script(call("report", key="k", text="t"), say("done"))
    await fire()
    (item,) = await items.items(runtime)
    outcome = await slash.inbox(CommandContext(runtime, project), f"claim {item.id}")
    assert ("has no network" in outcome.text) == offline


@pytest.mark.slow
def test_the_command_line_says_that_a_claim_is_offline(agent, model):
    model.script(call("report", key="k", text="t"), say("done"))
    flags = ["-m", model.name, "--base-url", model.url, "--every", "1h", "--offline"]
    agent.cli("loop", "add", "ci", *flags, "look")
    agent.cli("loop", "run", "ci")
    (item,) = agent.cli("inbox", "--json").json
    assert agent.cli("inbox", "claim", item["id"]).err.count("has no network") == 1
