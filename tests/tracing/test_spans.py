"""What a collector is sent: the tree of spans, their attributes, and content only if asked."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv.attributes import error_attributes, server_attributes
from opentelemetry.util.genai import types
from pydantic import TypeAdapter

import treadle
from tests.attempts import support as attempts
from tests.goals.support import JUDGE, verdict
from tests.harness import until
from tests.teams.scene import Team, make_repository, step
from treadle.models.profiles import PROFILES
from treadle.testing import ScriptedModel, bash, call, fail, raw_call, say, think
from treadle.tracing import attributes, content
from treadle.tracing.configuration import CAPTURE_CONTENT

MARKER = "zebra7marker"
KEY = "hc4Xk29fJq81LmZp07Rt"
HEADERS = {"OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{KEY}"}
AUTO = ("--mode", "auto")


def official_names():
    modules = (gen_ai_attributes, error_attributes, server_attributes)
    names = {value for each in modules for value in vars(each).values() if isinstance(value, str)}
    # The newest names are only in the GenAI utilities.
    sources = "".join(path.read_text() for path in Path(types.__file__).parent.glob("*.py"))
    return names | set(re.findall(r'"(gen_ai\.[\w.]+)"', sources))


def assert_conventional(spans):
    names = {name for span in spans for name in span.attributes}
    assert {name for name in names if not name.startswith("treadle.")} <= official_names()
    manual = (Path(__file__).parents[2] / "docs/daemon.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_run_is_one_tree_of_spans_with_no_content(agent, model, collector, tmp_path):
    cwd = tmp_path / MARKER
    cwd.mkdir()
    agent.project = cwd
    # The project has no say in where traces go, or in what they hold.
    agent.write(".env", f"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={model.url}\n{CAPTURE_CONTENT}=true\n")
    model.script(
        fail(429, MARKER, headers={"Retry-After": "0"}),
        (think(MARKER) + bash(f"sleep 0.2; echo {MARKER}; exit 3")).with_usage(900, 20, 700),
        raw_call(MARKER, "{}"),
        call("agent", task=f"child {MARKER}", name=MARKER),
        say(MARKER),
        when="root",
    )
    model.script(call("write", path=MARKER, content=MARKER), say(MARKER), when="child")
    model.respond(lambda request: say(MARKER), when="root")
    env = collector.env | HEADERS | {"OTEL_RESOURCE_ATTRIBUTES": "team=night%20shift"}
    run = agent.run(f"root {MARKER}", *AUTO, "--until", f"test -f {MARKER}", env=env)
    assert run.status == "completed"

    (root,) = collector.roots()
    child = {"invoke_agent treadle-agent": ["chat", "execute_tool write", "chat"]}
    below = [each for each in collector.tree(root)[root.name] if each != "chat"]
    calls = ["execute_tool bash", "execute_tool unknown", {"execute_tool agent": [child]}]
    assert below[-4:] == [*calls, "check"]
    spans = collector.spans
    assert len(collector.named("chat")) == len(model.requests)
    assert {span.trace for span in spans} == {root.trace}
    assert all(root.began <= span.began <= span.ended <= root.ended for span in spans)
    assert (root.parent, root.kind, root.failed) == ("", "INTERNAL", False)
    assert root.attributes["gen_ai.conversation.id"] == "s"
    assert {"service.name": "treadle", "team": "night shift"}.items() <= root.resource.items()

    refused, answered, *_ = collector.named("chat")
    assert (refused.failed, refused.attributes["error.type"]) == (True, "429")
    assert (answered.name, answered.kind) == (f"chat {model.name.partition('/')[2]}", "CLIENT")
    assert answered.attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.usage.input_tokens", 900),
        ("gen_ai.usage.output_tokens", 20),
        ("gen_ai.usage.cache_read.input_tokens", 700),
        ("treadle.request.attempt", 2),
    }
    assert answered.attributes["gen_ai.response.finish_reasons"] == ["tool_call"]
    (command,) = collector.named("execute_tool bash")
    assert command.failed
    assert answered.ended <= command.began <= command.ended - 0.2
    assert_conventional(spans)
    assert not any(text.encode() in body for body in collector.bodies for text in (MARKER, KEY))
    assert {headers["Authorization"] for headers in collector.headers} == {f"Bearer {KEY}"}


async def test_content_that_is_asked_for_is_masked_and_bounded(
    model, project, collector, monkeypatch, home
):
    secret = "sk9Qw3Er7Ty1Ui5Op2As8Df"
    (project / ".env").write_text(f"API_TOKEN={secret}\n")
    (project / "notes").write_text(f"{KEY} {secret}")
    for name, value in (collector.env | HEADERS | {CAPTURE_CONTENT: "SPAN_ONLY"}).items():
        monkeypatch.setenv(name, value)
    long = [say("x" * 9000) + call("ls", path="." + "/." * n) for n in range(10)]
    model.script(think("hm") + bash("cat notes; env | grep OTEL"), *long, say(f"{MARKER} {secret}"))
    options = {"model": model.name, "base_url": model.url, "cwd": project, "mode": "full"}
    async with treadle.Runner() as runner:
        await (await runner.start(f"use {secret}", context_window=10**6, **options)).wait()

    (root,) = collector.roots()
    assert "use [redacted]" in root.attributes["gen_ai.input.messages"]
    assert f"{MARKER} [redacted]" in root.attributes["gen_ai.output.messages"]
    (command,) = (span.attributes for span in collector.named("execute_tool bash"))
    assert json.loads(command["gen_ai.tool.call.arguments"])["command"].startswith("cat notes")
    assert command["gen_ai.tool.call.result"].startswith("[redacted] [redacted]")
    assert "ENDPOINT" in command["gen_ai.tool.call.result"]
    assert "HEADERS" not in command["gen_ai.tool.call.result"]
    forms = {
        "gen_ai.input.messages": TypeAdapter(list[types.InputMessage]),
        "gen_ai.output.messages": TypeAdapter(list[types.OutputMessage]),
        "gen_ai.system_instructions": TypeAdapter(list[types.TextPart]),
    }
    for span in collector.named("chat"):
        for name, form in forms.items():
            parsed = form.validate_json(span.attributes[name])
            parts = [part for each in parsed for part in getattr(each, "parts", ())]
            assert parsed and not any(isinstance(part, types.GenericPart) for part in parts)
            assert len(span.attributes[name].encode()) <= content.MAX_ATTRIBUTE_BYTES
    last = span.attributes["gen_ai.input.messages"]
    assert content.CUT in last and "use [redacted]" not in last
    assert json.loads(last)[-1]["parts"][0]["id"] == "c11"
    assert_conventional(collector.spans)
    stored = [path.read_bytes() for path in (*home.glob("store.db*"), *home.glob("environments/*"))]
    assert not any(text.encode() in body for body in collector.bodies for text in (secret, KEY))
    assert stored and not any(KEY.encode() in each for each in stored)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "full"])
async def test_commands_get_the_headers_that_the_config_names(model, project, configure, mode):
    configure('[sandbox]\nenv = ["OTEL_EXPORTER_OTLP_HEADERS"]\n')
    env = {**os.environ, **HEADERS, "OTEL_EXPORTER_OTLP_LOGS_HEADERS": f"x-key={KEY[::-1]}"}
    model.script(bash("env | grep OTEL_ | tee seen"), say("done"))
    options = {"model": model.name, "base_url": model.url, "cwd": project, "mode": mode}
    async with treadle.Runner(env=env) as runner:
        await (await runner.start("go", **options)).wait()
    assert (project / "seen").read_text() == "{}={}\n".format(*HEADERS, *HEADERS.values())
    assert KEY not in model.requests[-1].text


def test_providers_have_the_names_of_the_conventions():
    official = {each.value for each in gen_ai_attributes.GenAiProviderNameValues}
    ours = {attributes.PROVIDERS.get(name, name) for name in PROFILES}
    known = {"anthropic", "openai", "deepseek", "groq", *attributes.PROVIDERS.values()}
    assert ours & official == known


@pytest.mark.slow
def test_a_killed_run_stays_one_trace_and_sends_nothing_twice(agent, model, collector):
    outside, span = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    first = collector.env | HEADERS | {"TRACEPARENT": f"00-{outside}-{span}-01"}
    model.script(call("agent", task="child"), when="root")
    model.respond(lambda request: say("done"), when="root")
    wait = "touch began; until test -f go; do sleep 0.05; done"
    model.script(bash("true"), bash(wait), say("done"), when="child")
    agent.start("root", env=first).kill_when(exists="began")
    # What had ended before the kill is sent all the same.
    until(lambda: collector.named("execute_tool bash"))
    agent.write("go", "")
    # The run keeps its collector, and its parent, in a shell that has neither.
    later = {"TRACEPARENT": f"00-{'1' * 32}-{'2' * 16}-01"}
    assert agent.resume(env=later).status == "completed"

    (root,) = collector.roots()
    spans = collector.spans
    assert (root.parent, {each.trace for each in spans}) == (span, {outside})
    ids = [each.id for each in spans]
    assert len(set(ids)) == len(ids)
    assert {each.parent for each in spans} <= {*ids, span}
    steps = ["chat", "execute_tool bash", "chat", "execute_tool bash", "chat"]
    (child,) = collector.named("invoke_agent treadle-agent")
    assert collector.tree(child) == {child.name: steps}
    began = (agent.project / "began").stat().st_mtime
    assert collector.named("execute_tool bash")[1].began < began + 0.02

    model.script(say("again"), when="root")
    agent.run("root", env=collector.env)
    assert collector.roots(2)[1].trace != outside


@pytest.mark.slow
@pytest.mark.parametrize("outside", [False, True])
def test_a_failed_run_and_its_continuation_share_a_trace(agent, model, collector, outside):
    model.script(fail(400, MARKER), say("done"))
    env = (
        collector.env | {"TRACEPARENT": f"00-{'1' * 32}-{'2' * 16}-01"}
        if outside
        else collector.env
    )
    assert agent.run("go", *AUTO, env=env).status == "failed"
    assert agent.resume(env=collector.env).status == "completed"
    failed, continued = collector.roots(2)
    assert (failed.failed, continued.failed) == (True, False)
    assert failed.trace == continued.trace and failed.id != continued.id
    assert not any(MARKER.encode() in body for body in collector.bodies)


@pytest.mark.slow
def test_cells_and_judges_are_under_what_started_them(agent, model, collector):
    cell = "print(llm('sub question'), agent('sub task'))"
    model.script(call("python", code=cell), say("done"), when="root")
    model.script(say("answer"), when="sub")
    model.script(verdict(True), when=JUDGE)
    run = agent.run("root", *AUTO, "--goal", "GOAL", env=collector.env)
    assert run.status == "completed", run.text
    (root,) = collector.roots()
    child = {"execute_tool agent": [{"invoke_agent treadle-agent": ["chat"]}]}
    judge = {"invoke_agent treadle-judge": ["chat", "execute_tool verdict"]}
    cell = {"execute_tool python": ["chat", child]}
    assert collector.tree(root) == {root.name: ["chat", cell, "chat", judge]}


@pytest.mark.slow
def test_a_compaction_and_a_fallback_are_requests_too(agent, model, collector, configure):
    with ScriptedModel() as spare:
        configure(f'[providers.spare]\nbase_url = "{spare.url}"')
        model.script(fail(402, "no credit", times=9, code="insufficient_quota"))
        spare.script(*(bash(f"seq {n} 4000") for n in range(3)), say("done"))
        spare.respond(lambda request: say("A summary."))
        run = agent.run("go", *AUTO, "--fallback", "spare/second", env=collector.env)
        assert run.status == "completed"
        assert agent.cli("compact", "s", env=collector.env).code == 0
    until(lambda: len(collector.named("chat")) == 6)
    seen = [
        (each["gen_ai.request.model"], each["treadle.request.purpose"], each.get("error.type"))
        for each in (span.attributes for span in collector.named("chat"))
    ]
    first = model.name.partition("/")[2]
    steps = [("second", "step", None)] * 4
    assert seen == [(first, "step", "402"), *steps, ("second", "compaction", None)]


@pytest.mark.slow
def test_a_wait_for_approval_is_part_of_the_run_and_not_of_the_call(agent, model, collector):
    model.script(call("write", path="a", content="b"), say("done"))
    parked = agent.run("go", "--mode", "ask", env=collector.env)
    assert parked.status == "waiting"
    answered = time.time()
    assert agent.cli("answer", "s", "allow").code == 0
    agent.resume()
    (root,) = collector.roots()
    assert collector.tree(root) == {root.name: ["chat", "execute_tool write", "chat"]}
    assert root.began < answered < collector.named("execute_tool")[0].began


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "children"),
    [
        (["run", "--attempts", "2"], {"attempt", "judge"}),
        (["team", "run"], {"planner", "worker", "judge"}),
    ],
)
def test_attempts_and_seats_are_under_their_parents_run(
    agent, model, project, collector, command, children
):
    make_repository(project)
    if "team" in command:
        Team(model).steps = [step("a")]
    else:
        attempts.attempts(model, attempts.writes("one"), attempts.writes("two"))
        model.script(call("choose", attempt=2, reasons="neat"), when=attempts.JUDGE)
    flags = ["-m", model.name, "--base-url", model.url, "--until", "true", *AUTO]
    run = agent.cli(*command, *flags, "go", env=collector.env)
    assert run.code == 0, run.err
    (root,) = until(lambda: [span for span in collector.spans if not span.parent])
    spans = collector.spans
    runs = collector.named("invoke_agent")[1:]
    assert {span.name.partition("-")[2] for span in runs} == children
    assert {span.parent for span in runs} == {root.id}
    assert {span.parent for span in spans} <= {"", *(span.id for span in spans)}
    assert {span.trace for span in spans} == {root.trace}
    assert len(collector.named("chat")) == len(model.requests)
