"""What a run does not use costs it nothing at the start, and what it stood for ends with it."""

import json
import sys

import pytest

from treadle.loops import operations, queries, triggers
from treadle.loops.definition import Loop
from treadle.loops.schedule import Every
from treadle.testing import bash, call, say

LISTING = """
import atexit, json, sys
atexit.register(lambda: open("modules.json", "w").write(json.dumps(list(sys.modules))))
from treadle.cli.main import main
main()
"""
OPTIONAL_AREAS = {
    "acp",
    "external_agents",
    "fleet",
    "goals",
    "kernel",
    "loops",
    "server",
    "teams",
    "tui",
    "worktrees",
}
OPTIONAL_MODULES = {
    "treadle.daemon.client",
    "treadle.teams.manager",
    "treadle.fleet.workspace",
    "treadle.store.postgres",
    "treadle.tools.web_search",
    "treadle.tracing",
}
# Each of these describes a default tool to the model, so every run uses it.
OFFERS = {
    "treadle.runtime.offered_tools": "fetch",
    "treadle.kernel.feature": "python",
    "treadle.loops.propose_tool": "loop",
}
OPTIONAL_LIBRARIES = {
    *("acp", "bs4", "cronsim", "genai_prices", "jinja2", "jsonschema", "keyring", "lark_oapi"),
    *("markdown_it", "markdownify", "mcp", "prometheus_client", "psycopg", "pydantic", "rich"),
    *("segno", "telegram", "temporalio", "textual", "tomlkit", "yaml", "opentelemetry"),
    *("botocore", "google.auth", "json5", "jwt", "pypdfium2"),
}


def optional_imports(agent, *flags):
    agent.program = [sys.executable, "-c", LISTING]
    assert agent.run("Go.", *flags).status == "completed"
    modules = set(json.loads(agent.read("modules.json")))
    areas = tuple(f"treadle.{area}." for area in OPTIONAL_AREAS)
    in_areas = {name for name in modules if name.startswith(areas)} - OFFERS.keys()
    return in_areas | (modules & (OPTIONAL_MODULES | OPTIONAL_LIBRARIES))


def test_a_run_that_uses_no_optional_feature_imports_none(agent, model):
    model.script(call("write", path="a", content="b"), bash("cat a"), say("Done."))
    assert optional_imports(agent) == set()
    assert set(OFFERS.values()) <= set(model.requests[0].tools)


def test_a_run_with_no_effect_does_not_load_what_records_one(agent, model):
    model.script(say("Done."))
    optional_imports(agent, "--mode", "auto")
    recording = {"treadle.workspace.snapshots.capture", "treadle.workspace.git_state.capture"}
    assert not recording & set(json.loads(agent.read("modules.json")))


@pytest.mark.slow
def test_variables_that_ask_for_no_traces_load_no_opentelemetry(agent, model, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
    model.script(say("Done."))
    assert "opentelemetry" not in optional_imports(agent)


def test_a_run_imports_the_optional_feature_that_it_uses(agent, model):
    model.script(say("{}"))
    agent.write("schema.json", '{"type": "object"}')
    imported = optional_imports(agent, "--schema", "schema.json")
    assert {"treadle.goals.structured", "jsonschema"} <= imported


async def test_an_ending_closes_its_firing_though_no_feature_can_open(runner, model, project):
    def broken(session):
        raise ImportError("a module is missing")

    runtime, options = runner._runtime, {"model": model.name, "base_url": model.url}
    loop = Loop(name="watch", trigger=Every(3600), prompt="Go.", cwd=str(project), options=options)
    await operations.add(runtime, loop)
    runtime.features = broken
    await (await triggers.run_now(runtime, "watch")).left()
    (firing,) = await queries.history(runtime, "watch")
    assert firing.outcome == "failed"
    assert "a module is missing" in firing.text
