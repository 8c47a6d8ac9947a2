"""Our requests and parsers against a real llama-server, which `.ci/llama` installs.

The model is tiny, so these check what the protocol guarantees and never what the model says.
"""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from treadle.core.content import Text, ToolCall, ToolSpec
from treadle.core.errors import ModelError
from treadle.core.events import Message, Reply, ToolResult
from treadle.core.live import Fragment
from treadle.models.catalog import Models
from treadle.models.request import ModelRequest

pytestmark = pytest.mark.llama

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-llama"
WEIGHTS = CACHE / "smol-q8.gguf"
TEMPLATE = Path(__file__).parents[3] / "shared/local-model/tools.jinja"
CONTEXT_WINDOW = 1024
# The least that the Responses API allows.
MAX_OUTPUT = 16
READ = ToolSpec(
    "read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not (WEIGHTS.exists() and TEMPLATE.exists()):
        pytest.skip("needs the ../shared folder, and a run of .ci/llama")
    folder = tmp_path_factory.mktemp("llama")
    command = [CACHE / "llama/bin/llama-server", "--model", WEIGHTS]
    command += ["--host", "127.0.0.1", "--port", "0", "--jinja", "--chat-template-file", TEMPLATE]
    # Several threads spin as they wait for each other, which crawls on a loaded machine.
    command += ["--ctx-size", str(CONTEXT_WINDOW), "--parallel", "1", "--threads", "1"]
    command += ["--temp", "0"]
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env={"HOME": str(folder)}, stdout=output, stderr=output)
    try:
        while not (listening := re.search(r"listening on (http://\S+)\s", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        yield f"{listening[1]}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(params=["llama.cpp", "openai", "anthropic"])
async def ask(request, url):
    models = Models({}, {})
    model = models.open(f"{request.param}/smol", url)

    async def ask(*history, tools=(), max_output=MAX_OUTPUT, show=lambda event: None):
        asked = ModelRequest("Be brief.", tools, list(history), max_output=max_output)
        return await model.complete(asked, show)

    yield ask
    await models.close()


async def test_text_streams_up_to_the_limit_and_usage_arrives(ask):
    shown = []
    reply = await ask(Message("Tell me a long story."), show=shown.append)
    assert len(shown) > 1
    assert all(isinstance(event, Fragment) for event in shown)
    assert "".join(event.text for event in shown) == reply.text
    assert not reply.usage.estimated
    assert reply.usage.input_tokens > 10
    assert reply.usage.output_tokens == MAX_OUTPUT
    # On Responses, llama-server calls a reply "completed" even when the limit cut it.
    assert reply.stop == "length" or reply.model == "openai/smol"


async def test_cached_tokens_are_part_of_the_input(ask, request):
    # The server caches every earlier prompt, whichever API brought it.
    unheard = Message(f"Say {request.node.name}")
    first, second = [(await ask(unheard, max_output=1)).usage for _ in range(2)]
    assert first.input_tokens == second.input_tokens
    assert first.cached_tokens < second.cached_tokens <= second.input_tokens


async def test_tools_calls_and_results_all_reach_the_prompt(ask):
    async def input_tokens(path="a", content="one", tools=(READ,)):
        calls = [ToolCall("read", f'{{"path": "{path}"}}', id=id) for id in ("c1", "c2")]
        reply = await ask(
            Message("Read it twice."),
            Reply("other/model", (Text("Reading."), *calls)),
            ToolResult("c1", content),
            ToolResult("c2", "no such file", is_error=True),
            tools=tools,
            max_output=1,
        )
        return reply.usage.input_tokens

    plain = await input_tokens()
    assert await input_tokens(content="one two three four") > plain
    assert await input_tokens(path="a/b/c/d") > plain
    assert await input_tokens(tools=()) < plain


async def test_an_overflow_is_recognised(ask):
    with pytest.raises(ModelError) as caught:
        await ask(Message("word " * 2 * CONTEXT_WINDOW))
    assert caught.value.fault == "overflow"
