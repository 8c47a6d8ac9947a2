"""What a run does not use costs it nothing at the start."""

import json
import sys

from treadle.testing import bash, call, say

LISTING = """
import atexit, json, sys
atexit.register(lambda: open("modules.json", "w").write(json.dumps(list(sys.modules))))
from treadle.cli.main import main
main()
"""
OPTIONAL_AREAS = {
    "acp",
    "extensions",
    "fleet",
    "goals",
    "kernel",
    "loops",
    "server",
    "teams",
    "tui",
}
OPTIONAL_MODULES = {
    "treadle.app.daemon.detaching",
    "treadle.app.managing",
    "treadle.runtime.moving",
    "treadle.store.postgres",
    "treadle.tools.search",
}
# These only describe the default tools to the model.
OFFERS = {"treadle.extensions.extra_tools", "treadle.kernel.feature", "treadle.loops.proposing"}
OPTIONAL_LIBRARIES = {
    *("acp", "bs4", "cronsim", "genai_prices", "jinja2", "jsonschema", "keyring", "lark_oapi"),
    *("markdown_it", "markdownify", "mcp", "prometheus_client", "psycopg", "pydantic", "rich"),
    *("segno", "telegram", "temporalio", "textual", "tomlkit", "tree_sitter", "yaml"),
}


def optional_imports(agent, *flags):
    agent.program = [sys.executable, "-c", LISTING]
    assert agent.run("Go.", *flags).status == "completed"
    modules = set(json.loads(agent.read("modules.json")))
    areas = tuple(f"treadle.{area}." for area in OPTIONAL_AREAS)
    in_areas = {name for name in modules if name.startswith(areas)} - OFFERS
    return in_areas | (modules & (OPTIONAL_MODULES | OPTIONAL_LIBRARIES))


def test_a_run_that_uses_no_optional_feature_imports_none(agent, model):
    model.script(call("write", path="a", content="b"), bash("cat a"), say("Done."))
    assert optional_imports(agent) == set()


def test_a_run_imports_the_optional_feature_that_it_uses(agent, model):
    model.script(say("{}"))
    agent.write("schema.json", '{"type": "object"}')
    imported = optional_imports(agent, "--schema", "schema.json")
    assert {"treadle.goals.structured", "jsonschema"} <= imported
