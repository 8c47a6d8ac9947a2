"""The vendors' own SDKs write the requests and read the streams."""

import base64
import json
from dataclasses import dataclass

import anthropic
import openai
import pytest
from google import genai

from treadle.testing import ScriptedModel, call, fail, say, think

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
# Its base64 holds both of the characters on which the two alphabets differ.
IMAGE = b"\x89PNG\r\n\xfb\xef\xbe\xff\xff\xff"
ENCODED = base64.b64encode(IMAGE).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"


@dataclass
class Heard:
    text: str
    reasoning: str
    calls: list
    tokens: tuple
    finish: str


class Chat:
    model = "scripted"
    endings = ("stop", "length")

    def __init__(self, url):
        self.client = openai.OpenAI(base_url=url, api_key="dummy", max_retries=0)
        image = {"type": "image_url", "image_url": {"url": DATA_URL}}
        self.history = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Look."}, image]},
        ]

    def ask(self):
        with self.client.chat.completions.stream(
            model=self.model,
            messages=self.history,
            tools=[{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
            stream_options={"include_usage": True},
        ) as stream:
            for event in stream:
                if event.type == "chunk":
                    conforms(event.chunk)
            reply = stream.current_completion_snapshot
        message, usage = reply.choices[0].message, reply.usage
        calls = message.tool_calls or []
        self.history.append(message.to_dict())
        self.history += [{"role": "tool", "tool_call_id": it.id, "content": "ok"} for it in calls]
        cached = usage.prompt_tokens_details.cached_tokens
        return Heard(
            message.content,
            getattr(message, "reasoning_content", ""),
            [(it.function.name, json.loads(it.function.arguments)) for it in calls],
            (usage.prompt_tokens, usage.completion_tokens, cached),
            reply.choices[0].finish_reason,
        )


class Responses:
    model = "scripted"
    endings = ("completed", "incomplete")

    def __init__(self, url):
        self.client = openai.OpenAI(base_url=url, api_key="dummy", max_retries=0)
        image = {"type": "input_image", "image_url": DATA_URL}
        text = {"type": "input_text", "text": "Look."}
        self.history = [{"role": "user", "content": [text, image]}]

    def ask(self):
        with self.client.responses.stream(
            model=self.model,
            instructions="Be brief.",
            input=self.history,
            tools=[{"type": "function", "name": "read", "parameters": SCHEMA, "strict": False}],
        ) as stream:
            events = [conforms(event) for event in stream]
        self.reply = reply = events[-1].response
        calls = [item for item in reply.output if item.type == "function_call"]
        self.history += [item.to_dict(warnings=False) for item in reply.output]
        self.history += [
            {"type": "function_call_output", "call_id": it.call_id, "output": "ok"} for it in calls
        ]

        def deltas(kind):
            return "".join(it.delta for it in events if it.type == f"response.{kind}.delta")

        assert deltas("output_text") == reply.output_text
        assert deltas("function_call_arguments") == "".join(it.arguments for it in calls)
        usage = reply.usage
        return Heard(
            reply.output_text,
            deltas("reasoning_summary_text"),
            [(it.name, json.loads(it.arguments)) for it in calls],
            (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens),
            reply.status,
        )


class Messages:
    model = "scripted"
    endings = ("end_turn", "max_tokens")

    def __init__(self, url):
        root = url.removesuffix("/v1")
        self.client = anthropic.Anthropic(base_url=root, api_key="dummy", max_retries=0)
        source = {"type": "base64", "media_type": "image/png", "data": ENCODED}
        content = [{"type": "text", "text": "Look."}, {"type": "image", "source": source}]
        self.history = [{"role": "user", "content": content}]

    def ask(self):
        with self.client.messages.stream(
            model=self.model,
            max_tokens=100,
            system="Be brief.",
            messages=self.history,
            tools=[{"name": "read", "input_schema": SCHEMA}],
        ) as stream:
            reply = conforms(stream.get_final_message())
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": it.id, "content": "ok"} for it in calls]
        self.history.append({"role": "assistant", "content": reply.content})
        self.history.append({"role": "user", "content": results})
        cached = reply.usage.cache_read_input_tokens
        written = reply.usage.cache_creation_input_tokens
        return Heard(
            "".join(it.text for it in reply.content if it.type == "text"),
            "".join(it.thinking for it in reply.content if it.type == "thinking" and it.signature),
            [(it.name, it.input) for it in calls],
            (reply.usage.input_tokens + cached + written, reply.usage.output_tokens, cached),
            reply.stop_reason,
        )


class Gemini:
    model = "scripted"
    endings = ("STOP", "MAX_TOKENS")

    def __init__(self, url):
        options = {"base_url": url.removesuffix("/v1"), "api_version": "v1"}
        self.client = genai.Client(api_key="dummy", http_options=options)
        image = {"inline_data": {"mime_type": "image/png", "data": IMAGE}}
        self.history = [{"role": "user", "parts": [{"text": "Look."}, image]}]

    def ask(self):
        tool = {"function_declarations": [{"name": "read", "parameters_json_schema": SCHEMA}]}
        config = {"system_instruction": "Be brief.", "tools": [tool]}
        stream = self.client.models.generate_content_stream
        chunks = list(stream(model=self.model, contents=self.history, config=config))
        parts = [part for chunk in chunks for part in chunk.parts]
        calls = [part.function_call for part in parts if part.function_call]
        results = [
            {"function_response": {"id": it.id, "name": it.name, "response": {"output": "ok"}}}
            for it in calls
        ]
        self.history += [{"role": "model", "parts": parts}, {"role": "user", "parts": results}]
        usage = chunks[-1].usage_metadata
        cached = usage.cached_content_token_count
        return Heard(
            "".join(part.text for part in parts if part.text and not part.thought),
            "".join(part.text for part in parts if part.thought),
            [(it.name, it.args) for it in calls],
            (usage.prompt_token_count, usage.candidates_token_count, cached),
            chunks[-1].candidates[0].finish_reason.value,
        )


def edit_the_prompt(sdk):
    prompt = next(message for message in sdk.history if message["role"] == "user")
    (prompt.get("content") or prompt["parts"])[0]["text"] = "See."


def conforms(parsed):
    """The SDKs build their objects without checking them, so check."""
    type(parsed).model_validate(parsed.to_dict(warnings=False))
    return parsed


@pytest.fixture(params=[Chat, Responses, Messages, Gemini])
def sdk(request, model):
    sdk = request.param(model.url)
    with sdk.client:
        yield sdk


@pytest.mark.slow
def test_an_sdk_reads_every_part_of_a_reply(sdk, model):
    turn = think("Hmm…") + say("Voilà 🧵") + call("read", path="é.txt") + call("read")
    model.script(turn.with_usage(100, 20, cached_tokens=60))
    heard = sdk.ask()
    assert (heard.reasoning, heard.text) == ("Hmm…", "Voilà 🧵")
    assert heard.calls == [("read", {"path": "é.txt"}), ("read", {})]
    assert heard.tokens == (100, 20, 60)


@pytest.mark.slow
def test_a_history_reads_the_same_whichever_sdk_sent_it(sdk, model):
    model.script(think("Hmm") + say("Both.") + call("read", path="a") + call("read"), say("Done."))
    sdk.ask()
    assert sdk.ask().text == "Done."
    request = model.requests[-1]
    assert (request.system, request.tools, request.step) == ("Be brief.", ["read"], 1)
    user, reply, *results = request.messages
    assert (user.text, user.images) == ("Look.", (IMAGE,))
    assert reply.text == "Both."
    assert [json.loads(it.arguments) for it in reply.calls] == [{"path": "a"}, {}]
    assert [it.call_id for it in results] == [it.id for it in reply.calls]
    assert request.tool_results == ["ok", "ok"]


@pytest.mark.parametrize(("index", "reason"), [(0, "stop"), (1, "length")])
def test_an_ending_is_put_in_the_apis_own_words(sdk, model, index, reason):
    model.script(say("Well").with_finish(reason))
    assert sdk.ask().finish == sdk.endings[index]


def test_an_sdk_reads_a_failure(sdk, model):
    model.script(fail(429, "slow down", headers={"Retry-After": "7"}))
    kinds = (openai.RateLimitError, anthropic.RateLimitError, genai.errors.ClientError)
    with pytest.raises(kinds, match="slow down") as caught:
        sdk.ask()
    assert caught.value.response.status_code == 429
    assert caught.value.response.headers["retry-after"] == "7"


def test_a_call_without_its_result_is_refused(sdk, model):
    model.script(call("read"), say("Done."))
    sdk.ask()
    sdk.history.pop()
    kinds = (openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError)
    wording = {
        Chat: "must be followed by tool messages",
        Responses: "No tool output found for function call",
        Messages: "were found without `tool_result` blocks",
        Gemini: "number of function response parts",
    }
    with pytest.raises(kinds, match=wording[type(sdk)]):
        sdk.ask()
    assert "is not followed by its result" in model.refusals[0]


def test_a_request_past_the_window_gets_the_vendors_wording(sdk, model):
    model.context_window = 10
    wording = {
        Chat: "maximum context length is 10 tokens",
        Responses: "exceeds the context window",
        Messages: "prompt is too long",
        Gemini: "input token count .* exceeds the maximum",
    }
    with pytest.raises(Exception, match=wording[type(sdk)]):
        sdk.ask()


def test_a_request_extends_another_until_something_in_it_changes(sdk, model):
    model.respond(lambda request: call("read"))
    sdk.ask(), sdk.ask()
    edit_the_prompt(sdk)
    sdk.ask()
    first, second, changed = model.requests
    assert second.extends(first) and second.extends(second)
    assert not first.extends(second) and not changed.extends(first)
    assert changed.difference(first).endswith(("content.0", "parts.0"))


def test_a_refused_request_is_listed_with_its_reason(sdk, model):
    model.script(call("read"))
    sdk.ask()
    with pytest.raises(Exception, match="has run out"):
        sdk.ask()
    assert model.refused == model.requests[1:]
    assert [request.outcome.refusal for request in model.refused] == model.refusals


def test_a_refusal_is_put_in_the_apis_own_words(sdk, model):
    model.script((say("Well") + call("read")).as_refusal())
    words = {Chat: "content_filter", Responses: "incomplete", Messages: "refusal", Gemini: "SAFETY"}
    try:
        heard = sdk.ask()
    except openai.ContentFilterFinishReasonError:
        assert isinstance(sdk, Chat)
    else:
        assert (heard.finish, heard.calls) == (words[type(sdk)], [("read", {})])


def test_a_model_that_thinks_by_default_signs_every_reply_and_shows_no_reasoning(sdk, model):
    sdk.model, field = {
        Chat: ("gemini-3.8-flash", "thought_signature"),
        Responses: ("gpt-6.2-sol", "encrypted_content"),
        Messages: ("claude-sonnet-5-5", "signature"),
        Gemini: ("gemini-3.8-flash", "thoughtSignature"),
    }[type(sdk)]
    model.script(call("read"), call("read"), say("Done."))
    assert [sdk.ask().reasoning for _ in range(3)] == ["", "", ""]
    assert json.dumps(model.requests[-1].body).count(f'"{field}"') == 2
    assert not any(request.outcome.dropped for request in model.requests)


@pytest.mark.parametrize("sdk", [Messages], indirect=True)
def test_anthropic_refuses_thinking_under_a_changed_prefix_even_after_a_restart(sdk, model):
    model.script(think("Hmm") + call("read"))
    sdk.ask()
    with ScriptedModel() as restarted:
        restarted.respond(lambda request: call("read"))
        sdk.client.base_url = restarted.url.removesuffix("/v1")
        sdk.ask()
        edit_the_prompt(sdk)
        for _ in range(2):
            with pytest.raises(
                anthropic.BadRequestError, match=r"messages\.1\.content\.0: Invalid"
            ):
                sdk.ask()
    assert "The block is bound to a different conversation" in restarted.refusals[0]


@pytest.mark.slow
@pytest.mark.parametrize("sdk", [Responses], indirect=True)
def test_openai_drops_reasoning_under_a_changed_prefix_and_reports_it(sdk, model):
    model.script(think("Hmm") + call("read"), say("Done."))
    sdk.ask()
    edit_the_prompt(sdk)
    assert sdk.ask().text == "Done."
    (removed,) = sdk.reply.input_transformations
    assert (removed.id, removed.reason) == (sdk.history[1]["id"], "prefix_mismatch")
    assert model.requests[-1].outcome.dropped == {"input.1": "prefix"}
