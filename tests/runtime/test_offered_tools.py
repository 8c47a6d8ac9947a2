import json
from types import SimpleNamespace

import pytest

from treadle.core.grant import Grant, RunSettings
from treadle.runtime.offered_tools import ExtraTools
from treadle.settings.tables import SearchConfig
from treadle.testing import say


@pytest.mark.parametrize(
    ("name", "granted", "offered"),
    [
        ("gpt-5.1", None, {"apply_patch"}),
        ("openai/gpt-4.1-mini", ["edit"], {"apply_patch"}),
        ("codex-mini-latest", ["read"], set()),
        ("gpt-4o", None, {"edit"}),
        ("qwen3", ["apply_patch"], {"apply_patch"}),
    ],
)
async def test_apply_patch_stands_in_for_edit(run, model, name, granted, offered):
    model.script(say("done"))
    await run(model=f"openai-chat/{name}", tools=granted)
    assert {"edit", "apply_patch"}.intersection(model.requests[0].tools) == offered
    assert len(json.dumps(model.requests[0].body, separators=(",", ":"))) < 9000


@pytest.mark.parametrize(("offline", "offered"), [(False, {"fetch", "search"}), (True, set())])
def test_an_offline_run_has_no_web_tool(offline, offered):
    state = SimpleNamespace(settings=RunSettings("/", "a/b", grant=Grant(offline=offline)))
    environment = SimpleNamespace(config=SimpleNamespace(search=SearchConfig("brave")), env={})
    session = SimpleNamespace(
        state=state, environment=environment, row=SimpleNamespace(kind="chat")
    )
    tools = ExtraTools(session).tools()
    assert {tool.name for tool in tools} - {"apply_patch", "give_up"} == offered
