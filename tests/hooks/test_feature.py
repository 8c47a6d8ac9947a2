import asyncio
import json
import re

import pytest

import treadle
from tests import website
from tests.harness import until
from treadle import UsageError
from treadle.sessions.compact import compact
from treadle.settings import config
from treadle.testing import bash, call, say

site = website.site
RECORD = "cat >> heard"


def hook(on, command=None, **fields):
    fields = {"on": on, **({"command": command} if command else {}), **fields}
    return "[[hooks]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in fields.items())


def heard(project):
    return [json.loads(line) for line in (project / "heard").read_text().splitlines()]


async def notices(run):
    return [record.event.text async for record in run if record.type == "notice"]


async def test_each_point_fires_once_however_often_the_run_is_resumed(
    configure, run, runner, model, project
):
    points = ("run_start", "before_call", "question", "after_call", "run_end")
    configure("".join(hook(point, RECORD) for point in points))
    model.script(bash("echo hi"), say("done"))
    assert (await run(mode="ask")).status == "waiting"
    assert (await (await runner.resume("s")).wait()).status == "waiting"
    await runner.session("s").answer("allow")
    for _ in range(2):
        assert (await (await runner.resume("s")).wait()).status == "completed"

    start, before, question, after, end = all_heard = heard(project)
    assert tuple(each["event"] for each in all_heard) == points
    assert (start["session"], start["run"], start["cwd"]) == ("s", 1, str(project))
    assert (before["tool"], before["arguments"]) == ("bash", {"command": "echo hi"})
    assert question["question"]["kind"] == "approval"
    assert (after["result"], after["is_error"]) == ("hi\n", False)
    assert (end["status"], end["text"]) == ("completed", "done")


@pytest.mark.slow
async def test_a_second_run_fires_its_own_hooks(configure, run, model, project):
    configure(hook("run_start", RECORD))
    model.script(say("one"), say("two"))
    await run()
    await run()
    assert [each["run"] for each in heard(project)] == [1, 2]


async def test_compacting_a_finished_run_starts_nothing(configure, run, runner, model, project):
    model.script(say("done"))
    await run()
    configure(hook("run_start", RECORD))
    await compact(runner._runtime, "s")
    assert not (project / "heard").exists()


async def test_status_2_refuses_only_the_calls_that_match(configure, run, model, project):
    configure(hook("before_call", "echo not today >&2; exit 2", tools=["BA*"]))
    model.script(call("write", path="a", content=""), bash("touch b"), say("done"))
    await run()
    assert model.last_tool_result == "Denied: a hook refused it: not today. Nothing ran."
    assert [path.name for path in project.iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"command": "no-such-program"}, "exit status 127"),
        ({"command": "kill -9 $$"}, "SIGKILL"),
        ({"command": "sleep 60", "timeout": "50ms"}, "timed out"),
    ],
)
async def test_a_hook_that_fails_asks(configure, run, runner, model, project, fields, reason):
    configure(hook("before_call", **fields))
    model.script(bash("touch made"), say("done"))
    assert reason in (await run()).questions[0].text
    assert not (project / "made").exists()
    await runner.session("s").answer("allow")
    await (await runner.resume("s")).wait()
    assert (project / "made").exists()


async def test_a_linter_gets_the_changed_files_and_the_model_its_output(configure, run, model):
    configure(hook("after_call", 'grep -hn oops "$@"; exit 1', tools=["edit"]))
    patch = "*** Begin Patch\n*** Add File: $(a b).py\n+oops\n*** End Patch"
    model.script(call("apply_patch", input=patch), say("done"))
    await run(model="openai-chat/gpt-5")
    assert model.last_tool_result.startswith("Created $(a b).py.\n[The hook")
    assert model.last_tool_result.endswith("exit status 1]\n1:oops")


async def test_a_hook_sees_no_key_and_leaves_no_input_behind(configure, model, project, home):
    configure(hook("before_call", "env > env; cat > heard"))
    model.script(bash("true sk-very-secret"), say("done"))
    env = {"PATH": "/usr/bin:/bin", "OPENAI_API_KEY": "sk-very-secret"}
    async with treadle.Runner(home=home, env=env) as runner:
        options = {"model": model.name, "base_url": model.url, "cwd": project, "mode": "full"}
        await (await runner.start("go", **options)).wait()
    assert heard(project)[0]["summary"] == "true [redacted]"
    assert "sk-very-secret" not in (project / "env").read_text()
    assert not list(home.glob("jobs/.input-*"))


async def test_a_stop_ends_the_hook_that_the_run_waits_for(
    configure, start, runner, model, project
):
    guard = "trap 'touch ended; exit' TERM; touch began; sleep 60 & wait"
    configure(hook("before_call", guard, timeout="2m") + hook("run_end", RECORD))
    model.script(bash("touch made"))
    run = await start()
    await asyncio.to_thread(until, (project / "began").exists)
    await runner.session("s").stop()
    assert (await run.wait()).status == heard(project)[0]["status"] == "stopped"
    assert (project / "ended").exists()
    assert not (project / "made").exists()


async def test_a_failed_notification_is_a_warning(configure, start, model):
    configure(hook("run_end", "echo no luck; exit 1"))
    model.script(say("done"))
    run = await start()
    assert any(text.endswith("exit status 1: no luck") for text in await notices(run))
    assert (await run.wait()).status == "completed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "ending"),
    [(204, "completed"), (403, "completed"), (500, "waiting"), (307, "waiting")],
)
async def test_a_webhook_answers_with_its_status(
    configure, run, model, project, site, status, ending
):
    url = site.page("/secret-path", "no", status=status, Location="/secret-path")
    configure(hook("before_call", url=url) + 'headers = {Authorization = "Bearer t"}')
    model.script(bash("touch made"), say("done"))
    result = await run()
    assert (result.status, (project / "made").exists()) == (ending, status == 204)
    assert "secret-path" not in str(result)
    (request,) = site.requests
    assert request.headers["Authorization"] == "Bearer t"
    assert request.headers["Idempotency-Key"] == json.loads(request.body)["id"]


@pytest.mark.slow
def test_a_hook_outlives_the_agent_and_is_not_run_again(configure, agent, model):
    wait = "touch began; until [ -e go ]; do sleep 0.05; done; echo ran | tee -a effects"
    configure(hook("after_call", wait))
    model.script(bash("true"), say("done"))
    agent.start("go").kill_when(exists="began")
    agent.write("go", "")
    assert agent.resume().status == "completed"
    assert agent.read("effects") == "ran\n"
    assert model.last_tool_result.endswith("\nran")


@pytest.mark.slow
def test_a_question_is_sent_before_the_process_exits(configure, agent, model, site):
    configure(hook("question", url=site.page("/")))
    model.script(call("ask", question="Which?"))
    assert agent.run("go").code == agent.resume().code == 3
    assert [json.loads(each.body)["question"]["text"] for each in site.requests] == ["Which?"]


async def test_a_question_that_nobody_was_told_of_is_sent_on_resuming(
    configure, run, runner, model, project
):
    model.script(call("ask", question="Which?"))
    await run()
    configure(hook("question", RECORD))
    await (await runner.resume("s")).wait()
    assert [each["question"]["text"] for each in heard(project)] == ["Which?"]


@pytest.mark.slow
async def test_a_compaction_is_told(configure, run, model, project):
    configure(hook("compaction", RECORD))
    (project / "long").write_text("word word word\n" * 1000)
    steps = (call("read", path="long", limit=1000 + n) for n in range(12))
    model.respond(
        lambda request: (
            next(steps, say("done")) if request.last.startswith(("go", "word")) else say("gist")
        )
    )
    await run(context_window=16_000)
    assert (heard(project)[0]["cause"], heard(project)[0]["summary"]) == ("full", "gist")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (hook("run_end"), "either a `command` or a `url`"),
        (hook("befor_call", "true"), "Did you mean before_call"),
        (hook("run_end", url="example.org"), "begins with http"),
        (hook("run_end", "true", timeout="soon"), "not a duration"),
        (hook("run_end", "true", tools=["bash"]), "go with before_call"),
    ],
)
def test_a_wrong_hook_is_refused_with_its_file(configure, home, project, text, complaint):
    configure(text)
    with pytest.raises(UsageError, match=f"(?s)config.toml.*{complaint}"):
        config.load(home, project)


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("size", [10_000, 10_001, 1_000_000])
async def test_the_end_of_a_webhooks_response(results_of, site, configure, size):
    url = site.page("/", "W" * (size - 1) + "!", status=403)
    configure(f'[[hooks]]\non = "before_call"\nurl = "{url}"')
    (denied,) = await results_of(call("ls"))
    assert "W" * 9999 + "!" in denied and "W" * 10_000 not in denied
