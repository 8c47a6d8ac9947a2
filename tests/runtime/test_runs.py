"""What models and providers do wrong, and what a run makes of it."""

import json

import pytest

import treadle
from tests.pictures import png
from treadle.runtime.feature import Feature
from treadle.testing import bash, call, fail, raw_call, say, think

KEY = "sk-test-0123456789abcdefghijklmnop"
APPEND = json.dumps({"command": "echo ran >> effects"})


@pytest.fixture(autouse=True)
def keys(home, monkeypatch, model):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "TREADLE_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("ALIAS", KEY)
    monkeypatch.setenv("HEADER", f"Authorization: Bearer {KEY}")
    monkeypatch.setenv("GROQ_API_KEY", "placeholder")
    monkeypatch.setenv("INNOCENT", "/opt/placeholder/bin")
    yield
    assert model.refusals == []


def stored(home):
    return b"".join(path.read_bytes() for path in home.glob("store.db*"))


async def test_identical_calls_with_one_id_each_run(run, model, project):
    same = raw_call("bash", APPEND, id="call_0")
    model.script(same, same, bash("echo ran >> effects") + bash("echo ran >> effects"), say("done"))
    assert (await run()).text == "done"
    assert (project / "effects").read_text() == "ran\n" * 4


@pytest.mark.parametrize(
    ("turn", "told"),
    [
        (raw_call("bash", '{"command": "touch x" oops'), "JSON"),
        (raw_call("bash", '{"command": "touch x').with_finish("length"), "token limit"),
        (raw_call("bash", '{"command": "touch x"}').with_finish("length"), "token limit"),
        (call("bash", comand="touch x"), "comand"),
        (call("teleport", command="touch x"), "no tool named"),
    ],
)
async def test_a_bad_call_runs_nothing_and_the_model_is_told(run, model, project, turn, told):
    model.script(turn, say("done"))
    assert (await run()).text == "done"
    assert told in model.last_tool_result
    assert list(project.iterdir()) == []


async def test_no_call_starts_from_a_cut_stream(run, model, project):
    model.script((bash("echo a >> effects") + bash("echo b >> effects")).cut_once(), say("done"))
    assert (await run()).text == "done"
    assert (project / "effects").read_text() == "a\nb\n"


async def test_an_answer_that_the_token_limit_cut_is_continued(run, model):
    model.script(say("one ").with_finish("length"), say("two"))
    assert (await run()).text == "one two"


async def test_an_answer_that_never_fits_fails(run, model):
    model.respond(lambda request: say("more ").with_finish("length"))
    assert ((await run()).status, len(model.requests)) == ("failed", 3)


async def test_a_refused_image_does_not_poison_the_session(run, model, project):
    (project / "big.png").write_bytes(png())
    model.script(call("read", path="big.png"))
    model.respond(
        lambda request: (
            fail(400, "image exceeds 5 MB")
            if any(m.images for m in request.messages)
            else say("ok")
        )
    )
    assert [(await run()).text, (await run()).text] == ["ok", "ok"]
    assert "image exceeds 5 MB" in model.last_tool_result


@pytest.mark.parametrize(("status", "code"), [(401, None), (429, "insufficient_quota")])
async def test_a_refused_key_fails_at_once_and_resume_goes_on(
    run, runner, model, home, status, code
):
    model.script(call("ls").with_usage(10, 1), fail(status, f"no good: {KEY}", code=code))
    model.script(say("done").with_usage(20, 2))
    failed = await run()
    assert (failed.status, len(model.requests)) == ("failed", 2)
    assert "no good" in failed.text and KEY not in failed.text
    result = await (await runner.resume("s")).wait()
    assert (result.text, result.usage.input_tokens) == ("done", 30)
    assert KEY.encode() not in stored(home)


async def test_another_model_is_not_sent_foreign_reasoning(run, model):
    model.script(think("private") + call("ls"), say("one"), say("two"))
    await run(model="anthropic/scripted")
    signature = model.requests[1].body["messages"][1]["content"][0]["signature"]
    assert (await run(model="openai/scripted")).text == "two"
    assert signature not in json.dumps(model.requests[-1].body)


async def test_each_run_counts_its_own_requests_once(run, model):
    model.script(call("ls").with_usage(100, 10, 40), say("one").with_usage(200, 20, 100))
    model.script(say("two").with_usage(300, 30, 200))
    usages = [(await run(max_steps=2)).usage for _ in range(2)]
    counts = [(each.input_tokens, each.cached_tokens, each.output_tokens) for each in usages]
    assert counts == [(300, 140, 30), (300, 200, 30)]


async def test_keys_reach_neither_commands_nor_the_model_nor_the_store(run, model, project, home):
    (project / "notes").write_text(f"key={KEY}\n")
    edit = call("edit", path="notes", edits=[{"old_text": "key", "new_text": "KEY"}])
    model.script(bash("env > seen; cat notes") + call("read", path="notes") + edit, say("done"))
    await run(f"my key is {KEY}")
    assert KEY not in (project / "seen").read_text()
    assert "INNOCENT=" in (project / "seen").read_text()
    assert KEY not in model.requests[-1].text and "key=[redacted]" in model.requests[-1].text
    assert b"[redacted]" in stored(home) and KEY.encode() not in stored(home)


@pytest.mark.parametrize("moment", ["open", "before_ending", "at_ending"])
async def test_a_feature_that_always_breaks_cannot_keep_a_run_from_ending(
    run, runner, model, monkeypatch, moment
):
    async def broken(*arguments):
        raise treadle.UsageError("it is broken")

    runtime, usual = runner._runtime, runner._runtime.features
    faulty = type("Faulty", (Feature,), {moment: broken})
    monkeypatch.setattr(runtime, "features", lambda session: [*usual(session), faulty(session)])
    model.script(say("done"))
    assert "it is broken" in (await run()).text
    assert [row["status"] for row in await runner.sessions()] == ["failed"]


async def test_a_run_can_be_stopped_after_its_directory_has_gone(run, runner, model, project):
    model.script(call("ask", question="Well?"))
    await run()
    project.rmdir()
    await runner.session("s").stop()
    assert [row["status"] for row in await runner.sessions()] == ["stopped"]


async def test_a_prompt_that_is_not_valid_unicode_is_still_sent(run, runner, model, monkeypatch):
    # A file's name that is not UTF-8 reaches Python with such a character.
    runtime, usual = runner._runtime, runner._runtime.features
    naming = type("Naming", (Feature,), {"prompt": lambda self: "See caf\udce9.md"})
    monkeypatch.setattr(runtime, "features", lambda session: [*usual(session), naming(session)])
    model.script(call("ls"), say("done"))
    assert (await run()).text == "done"
    assert "See caf" in model.requests[-1].system
