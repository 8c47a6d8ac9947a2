"""A new context costs only the reasoning that is bound to the old one. A refusal costs it all."""

import json

import pytest

from tests.models.support import body
from tests.undo.support import events
from treadle.core import events as ev
from treadle.core.content import Opaque, Text, Thinking, ToolCall
from treadle.core.history import without_bound_reasoning
from treadle.models.apis.base import UNSIGNED
from treadle.testing import call, fail, say, think


@pytest.fixture(autouse=True)
def keys(home, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "a-made-up-key")


@pytest.mark.parametrize("model_name", ["google/gemini-4-hydrogen", "openai-chat/gemini-3.8-flash"])
async def test_a_signature_that_gemini_refuses_is_replaced(start, model, model_name):
    model.script(call("ls"), fail(400, "Corrupted thought signature."), say("ok"))
    run = await start(model=model_name, mode="auto")
    assert (await run.wait()).status == "completed"
    assert len(await events(run, "reasoning_dropped")) == 1
    assert [UNSIGNED in json.dumps(each.body) for each in model.requests] == [False, False, True]


async def test_plain_reasoning_goes_back_after_a_new_context(run, model):
    """Kimi and DeepSeek refuse a call that comes without it, whichever provider serves them."""
    model.script(think("one") + call("ls"), say("ok"), say("done"))
    options = {"model": "openai-chat/deepseek-flash", "mode": "auto"}
    await run("go", tools=["ls"], **options)
    assert (await run("go on", tools=["ls", "read"], **options)).status == "completed"
    assert model.requests[-1].tools != model.requests[0].tools
    assert model.requests[-1].body["messages"][2]["reasoning_content"] == "one"


@pytest.mark.parametrize(
    "part",
    [
        Thinking("hm", {"signature": "s"}),
        Thinking("hm", {"type": "reasoning", "encrypted_content": "e"}),
        Thinking("hm", {"field": "reasoning", "details": [{"signature": "s"}]}),
        Opaque({"type": "redacted_thinking", "data": "d"}),
    ],
)
def test_signed_reasoning_does_not_outlast_its_context(part):
    assert without_bound_reasoning(ev.Reply("own/m", (part, Text("ok")))).parts == (Text("ok"),)


def test_geminis_signatures_outlast_a_context():
    signed = ToolCall("bash", "{}", "c1", native={"thoughtSignature": "s"})
    reply = without_bound_reasoning(ev.Reply("own/m", (Thinking("hm"), signed)))
    sent = body("google", [ev.Message("go"), reply, ev.ToolResult("c1", "ok")])
    assert sent["contents"][1]["parts"][0]["thoughtSignature"] == "s"
