"""Whose variables count, and that no fault of tracing reaches a run."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

import treadle
from tests.harness import until
from tests.tracing.collector import Collector
from treadle.testing import bash, say
from treadle.tracing import configuration

PROGRAM = """
import json, sys
import treadle
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, memory = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(memory))
trace.set_tracer_provider(provider)
with trace.get_tracer("mine").start_as_current_span("request"):
    treadle.run("go", model=sys.argv[1], base_url=sys.argv[2])
assert trace.get_tracer_provider() is provider
trace.get_tracer("mine").start_span("later").end()
spans = memory.get_finished_spans()
names = {span.context.span_id: span.name for span in spans}
print(json.dumps([[span.name, span.parent and names[span.parent.span_id]] for span in spans]))
assert len({span.context.trace_id for span in spans}) == 2
"""
# The exporter takes seconds to start, and then to connect.
SLOW_MACHINE = """
import sys, time
if "treadle.tracing.exporter" in sys.orig_argv:
    time.sleep(4.5)
    sys.addaudithook(lambda event, _: event == "socket.connect" and time.sleep(1.2))
"""


def notices(run):
    return [event["text"] for event in run.events if event["type"] == "notice"]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"OTEL_SERVICE_NAME": "app", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "x"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": " "}, []),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, ["otlp"]),
        ({"OTEL_TRACES_EXPORTER": " Console, otlp,console"}, ["console", "otlp"]),
    ],
)
def test_an_endpoint_or_an_exporter_asks_for_traces(env, expected):
    assert configuration.exporters(env) == expected


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "no exporter 'zipkin'"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "protocol 'http/json'"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "opentelemetry-exporter-otlp-proto-grpc"),
        ({"missing": "opentelemetry.sdk"}, "`otel` extra"),
    ],
)
async def test_a_run_that_cannot_be_traced_says_so_once(
    model, project, collector, monkeypatch, more, words
):
    monkeypatch.setitem(
        sys.modules, more.get("missing", "opentelemetry.exporter.otlp.proto.grpc"), None
    )
    model.script(say("done"))
    said = []
    async with treadle.Runner(env={**os.environ, **collector.env, **more}) as runner:
        for _ in range(2):
            run = await runner.start("go", model=model.name, base_url=model.url, cwd=project)
            said += [each.event.text async for each in run if each.type == "notice"]
            assert (await run.wait()).status == "completed"
    assert [words in text for text in said if "traces" in text] == ([True] if words else [])
    assert collector.bodies == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "words"), [(None, "cannot be reached"), (503, "is busy"), (401, "status 401")]
)
def test_a_bad_collector_is_mentioned_once_and_the_run_goes_on(
    agent, model, collector, dead_end, status, words
):
    collector.status = status
    env = collector.env if status else {"OTEL_EXPORTER_OTLP_ENDPOINT": dead_end}
    model.script(bash("until test -f go; do sleep 0.05; done"), say("done"))
    briefly = {"OTEL_BSP_SCHEDULE_DELAY": "10", "OTEL_EXPORTER_OTLP_TIMEOUT": "2"}
    run = agent.start("go", env=env | briefly)
    run.when(lambda: notices(run))
    agent.write("go", "")
    assert (run.wait().status, run.code, run.err) == ("completed", 0, "")
    assert [words in text for text in notices(run)] == [True]


@pytest.mark.slow
def test_the_spans_are_there_at_the_exit_on_a_slow_machine(agent, model, collector, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_MACHINE)
    model.script(say("done"))
    run = agent.run("go", env=collector.env | {"PYTHONPATH": str(tmp_path)})
    assert (len(collector.spans), run.err) == (2, "")


@pytest.mark.slow
def test_a_silent_collector_does_not_hold_up_the_exit(agent, model, collector):
    collector.answering.clear()
    model.script(say("done"))
    # An exit that waited for the exporter would outlast the test's patience.
    run = agent.run("go", env=collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    assert run.status == "completed" and "has not answered" in run.err
    assert collector.roots()


@pytest.mark.slow
async def test_an_idle_exporter_sends_the_rest_and_a_later_run_gets_another(
    model, project, collector, shorten
):
    shorten("tracing.destinations.IDLE_SECONDS")
    model.script(say("done"))
    env = {**os.environ, **collector.env, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    async with treadle.Runner(env=env) as runner:
        for count in (1, 2):
            run = await runner.start("go", model=model.name, base_url=model.url, cwd=project)
            await run.wait()
            assert len(await asyncio.to_thread(collector.roots, count)) == count


@pytest.mark.slow
def test_the_console_exporter_leaves_the_answer_alone_and_the_sampler_decides(agent, model):
    model.script(say("one"), say("two"))
    env = {"OTEL_TRACES_EXPORTER": "console", "OTEL_SERVICE_NAME": "nightly"}
    run = agent.run("go", env=env)
    until(lambda: "invoke_agent treadle" in run.err)
    assert run.text == "one" and '"service.name": "nightly"' in run.err
    never = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    assert agent.run("go", env=env | never).err == ""


@pytest.mark.slow
def test_a_programs_own_provider_gets_the_spans(model, project, collector):
    model.script(say("done"))
    argv = [sys.executable, "-c", PROGRAM, model.name, model.url]
    done = subprocess.run(argv, cwd=project, env=os.environ | collector.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    (_, under), *rest = json.loads(done.stdout)
    assert under == "invoke_agent treadle"
    assert rest == [[under, "request"], ["request", None], ["later", None]]
    assert collector.bodies == []


@pytest.mark.slow
def test_a_detached_run_goes_by_its_own_shell_and_not_the_daemons(agent, model, collector):
    model.script(say("done"))
    soon = {"OTEL_BSP_SCHEDULE_DELAY": "10"}
    first = {
        "OTEL_EXPORTER_OTLP_HEADERS": "x-key=first",
        "TRACEPARENT": f"00-{'a' * 32}-{'b' * 16}-01",
    }
    with Collector() as other:
        try:
            # The first of them starts the daemon.
            shells = {"a": collector.env | soon | first, "b": {}, "c": other.env | soon}
            for name, env in shells.items():
                agent.run("go", "--mode", "auto", "--detach", "--session", name, env=env)
            (theirs,) = other.roots()
            (ours,) = collector.roots()
        finally:
            agent.cli("service", "stop")
    assert {span.attributes["gen_ai.conversation.id"] for span in collector.spans} == {"a"}
    assert (ours.trace, theirs.parent) == ("a" * 32, "")
    assert {headers["x-key"] for headers in collector.headers} == {"first"}
    assert {headers["x-key"] for headers in other.headers} == {None}
