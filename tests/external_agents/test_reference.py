"""opencode, which `.ci/acp` installs, as the agent. Its model is the scripted one."""

import asyncio
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.harness import until
from treadle.testing import call, say

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-acp"
OPENCODE = {"model": "acp/opencode", "base_url": None}
OFF = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD CLAUDE_CODE EXTERNAL_SKILLS"

pytestmark = [
    pytest.mark.reference,
    pytest.mark.skipif(not (CACHE / "installed").exists(), reason="needs .ci/acp"),
]


@pytest.fixture(autouse=True)
def opencode(configure, model):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model.url, "apiKey": "none"},
        "models": {"m": {}},
    }
    config = {
        "model": "scripted/m",
        "provider": {"scripted": provider},
        "enabled_providers": ["scripted"],
        "permission": {"bash": "ask", "edit": "ask"},
        "share": "disabled",
        "agent": {"title": {"disable": True}},
    }
    # Whatever else it tries to reach meets a port of ours that accepts nothing.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in OFF.split()}
        env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "npm_config_registry"], nowhere)
        env |= {"NO_PROXY": "127.0.0.1", "npm_config_offline": "true", "OPENCODE_PURE": "1"}
        env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        table = "\n".join(f"{name} = '{value}'" for name, value in env.items())
        command = f'command = "{CACHE}/opencode"\nargs = ["acp"]'
        configure(f"[acp.opencode]\n{command}\n[acp.opencode.env]\n{table}")
        yield


async def test_opencode_works_under_our_questions_and_checks(start, model, project):
    model.script(
        say("Writing.") + call("write", filePath=str(project / "a.txt"), content="one\n"),
        say("written"),
        call("bash", command="cat a.txt | tee b.txt", description="Copy"),
        say("copied"),
    )
    run = await start("write", mode="ask", attended=True, until="test -e b.txt", **OPENCODE)
    actions, results = [], []
    async for record in run:
        if record.type == "question":
            actions.append(record.event.action)
            await run.answer("allow")
        elif record.type == "tool_result":
            results.append(record.event.text)
    result = await run.wait()
    assert (result.status, result.text) == ("completed", "copied")
    assert [str(action) for action in actions] == ["edit: a.txt", "bash: cat a.txt | tee b.txt"]
    assert "+one" in actions[0].diff
    assert results[1].strip() == "one"
    assert result.usage.input_tokens


async def test_opencode_goes_on_after_a_parked_approval(run, runner, model, project):
    command = call("bash", command="echo once >> effects", description="Note")
    model.script(command, command, say("done"))
    assert (await run("note it", mode="ask", **OPENCODE)).status == "waiting"
    await runner.session("s").answer("allow")
    result = await (await runner.resume("s")).wait()
    assert (result.status, result.text) == ("completed", "done")
    assert (project / "effects").read_text() == "once\n"
    assert "<conversation>" not in model.requests[-1].text


async def test_stop_ends_opencodes_command(start, model, project):
    model.script(call("bash", command="echo $$ > pid; echo began; sleep 100", description="Wait"))
    run = await start("wait", **OPENCODE)
    pid = project / "pid"
    await asyncio.to_thread(until, lambda: pid.exists() and pid.read_text())
    await run.stop()
    assert (await run.wait()).status == "stopped"
    state = ["ps", "-o", "stat=", "-p", pid.read_text().strip()]
    until(lambda: subprocess.run(state, capture_output=True).stdout.strip()[:1] in (b"", b"Z"))
