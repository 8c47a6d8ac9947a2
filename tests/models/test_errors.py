"""Errors: what each means, which are retried, and how long a request waits."""

import asyncio
import json
import socket
import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import OVERFLOWS
from tests.models.support import HELLO, Talk, serving, until
from treadle.core.content import Image
from treadle.core.errors import ModelError
from treadle.core.events import Message
from treadle.core.live import Notice
from treadle.core.provider import ProviderConfig
from treadle.models import retries
from treadle.models.errors import http_error, stream_error
from treadle.models.retries import Retries
from treadle.testing import ScriptedModel, fail, say

KEY = "sk-made-up-0123456789"


async def failure_of(talk):
    with pytest.raises(ModelError) as caught:
        await talk.step()
    return caught.value


@pytest.mark.parametrize(
    ("status", "message", "fault"),
    [
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "overflow"),
        (400, "input length and `max_tokens` exceed context limit: 9 + 9 > 10", "overflow"),
        (400, "Your input exceeds the context window of this model", "overflow"),
        (400, "This endpoint's maximum context length is 8192 tokens", "overflow"),
        (400, "The input token count (1200000) exceeds the maximum number of tokens", "overflow"),
        (400, "This model's maximum prompt length is 131072 but the request contains", "overflow"),
        (400, "Please reduce the length of the messages or completion.", "overflow"),
        (400, "Prompt has 9 tokens, too large for model with 8 maximum context length", "overflow"),
        (500, "the request exceeds the available context size", "overflow"),
        (400, "Tokens to keep from the prompt is greater than the context length", "overflow"),
        (400, "Token count exceeds the model's maximum context length of 131072", "overflow"),
        (400, "Range of input length should be [1, 129024]", "overflow"),
        (400, "invalid params, context window exceeds limit", "overflow"),
        (400, "Prompt exceeds max length", "overflow"),
        (400, "prompt token count of 140000 exceeds the limit of 128000", "overflow"),
        (400, "Input length 9 exceeds the maximum allowed input length of 8 tokens.", "overflow"),
        (400, "The number of tools exceeds the limit of 128", "refused"),
        (400, "messages.3.content.0: The block is bound to a different conversation.", "binding"),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block", "binding"),
        (400, "messages.1.content.0: Invalid `data` in `redacted_thinking` block", "binding"),
        (400, "`thinking` blocks in the latest assistant message cannot be modified", "binding"),
        (400, "Could not decrypt the provided encrypted_content.", "binding"),
        (400, "Corrupted thought signature.", "binding"),
        (400, "Invalid thought signature.", "binding"),
        (400, "Unable to submit request because Thought signature is not valid.", "binding"),
        (400, "Function call is missing a thought_signature in functionCall parts.", "refused"),
        (429, "Too many tokens a minute: reduce the length of the messages", "transient"),
        (429, "You exceeded your current quota. Please retry in 34.4s.", "transient"),
        (429, "insufficient_quota", "quota"),
        (400, "Your credit balance is too low to access the API", "quota"),
        (402, "Pay", "quota"),
        (400, "API key not valid. Please pass a valid API key.", "auth"),
        (403, "Forbidden", "auth"),
        (400, "image exceeds 5 MB maximum: 6291456 bytes > 5242880 bytes", "refused"),
        (404, "No such model", "refused"),
        (408, "Timeout", "transient"),
        (529, "Overloaded", "transient"),
    ],
)
def test_an_error_means_what_the_provider_means_by_it(status, message, fault):
    error = http_error(status, {}, json.dumps({"error": {"message": message}}))
    assert (error.fault, error.message) == (fault, f"HTTP {status}: {message}")


@pytest.mark.parametrize(
    "code",
    [
        *("server_error", "rate_limit_exceeded", "server_is_overloaded", "bio_policy"),
        *("misalignment_policy_violation", "data_residency_mismatch", "image_too_large"),
        *("image_parse_error", "invalid_base64_image", "empty_image_file"),
    ],
)
def test_an_openai_code_is_final_unless_it_names_a_passing_fault(code):
    passes = code in ("server_error", "rate_limit_exceeded", "server_is_overloaded")
    assert stream_error({"code": code}).fault == ("transient" if passes else "refused")


def test_the_server_can_overrule_whether_to_retry():
    assert http_error(400, {"x-should-retry": "true"}, "").fault == "transient"
    assert http_error(500, {"x-should-retry": "false"}, "").fault == "refused"


NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "0.5"}, "", 0.5),
        ({"retry-after": "7", "retry-after-ms": "6500"}, "", 6.5),
        ({"retry-after": formatdate(NOW + 90, usegmt=True)}, "", 90),
        ({"retry-after": formatdate(NOW - 90, usegmt=True)}, "", 0),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "-1"}, "", None),
        ({"retry-after": "nan"}, "", None),
        ({}, '[{"error": {"details": [{"retryDelay": "34.4s"}]}}]', 34.4),
        ({}, "Rate limit reached. Please try again in 1m2.5s. Visit", 62.5),
        ({}, "Please try again in 20ms.", 0.02),
        ({}, "Please retry after 6 seconds.", 6),
        ({}, "Try again in 2 minutes.", 120),
        ({}, "Try again in 3 months.", None),
        ({}, '{"error": {"type": "usage_limit_reached", "resets_in_seconds": 900}}', 900),
        ({"x-ratelimit-reset": str((NOW + 60) * 1000)}, "", 60),
        ({"x-ratelimit-reset-tokens": "6m0s", "x-ratelimit-remaining-tokens": "0"}, "", 360),
        ({"x-ratelimit-reset-tokens": "6m0s", "x-ratelimit-remaining-tokens": "9"}, "", None),
        ({"a-ratelimit-tokens-reset": datetime.fromtimestamp(NOW + 5, UTC).isoformat()}, "", 5),
        ({"x-ratelimit-reset-tokens": "6s"}, "insufficient_quota", None),
    ],
)
def test_the_servers_wait_is_read_wherever_it_is_stated(headers, body, seconds, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    assert http_error(429, headers, body).retry_after == seconds


@given(st.text("0123456789.:+- mshTZ,GMe", max_size=30))
def test_no_header_gives_a_negative_wait_or_a_crash(value):
    wait = http_error(429, {"retry-after": value}, f"try again in {value}").retry_after
    assert wait is None or wait >= 0


async def test_a_429_is_retried_after_the_stated_wait(api, scripted, connect):
    scripted.script(fail(429, headers={"Retry-After": "0.1"}), say("done"))
    talk, began = Talk(connect(scripted.url, api)), time.monotonic()
    assert (await talk.step()).text == "done"
    assert time.monotonic() - began >= 0.1
    assert [(each.attempt, each.seconds) for each in talk.retries] == [(1, 0.1)]


@pytest.mark.parametrize("code", [None, "insufficient_quota"])
async def test_a_reset_time_uses_up_no_retries(code, scripted, connect, monkeypatch):
    monkeypatch.setattr(retries, "MIN_RESET_SECONDS", 0.01)
    scripted.script(fail(429, headers={"Retry-After": "0.01"}, times=5, code=code), say("done"))
    assert (await Talk(connect(scripted.url, max_retries=1)).step()).text == "done"


async def test_a_reset_that_is_days_away_is_reported(scripted, connect):
    scripted.script(fail(429, headers={"Retry-After": "600000"}))
    assert "10,000.0 minutes" in (await failure_of(Talk(connect(scripted.url)))).hint


@pytest.mark.parametrize(
    "failure", [fail(500, times=99), fail(429, headers={"Retry-After": "0"}, times=99)]
)
async def test_retries_come_to_an_end(failure, scripted, connect):
    scripted.script(failure)
    assert (await failure_of(Talk(connect(scripted.url, max_retries=3)))).fault == "transient"
    assert len(scripted.requests) == 4


async def test_a_bad_key_is_named_redacted_and_not_retried(api, scripted, connect):
    scripted.script(fail(401, f"Wrong key {KEY}\x1b[2J"), say("done"))
    talk = Talk(connect(scripted.url, api, {"MY_KEY": KEY}, key_env="MY_KEY"))
    error = await failure_of(talk)
    assert (error.fault, error.hint) == ("auth", "Check the key from MY_KEY.")
    assert "HTTP 401: Wrong key [redacted][2J" in error.message
    assert len(scripted.requests) == 1
    assert (await talk.step()).text == "done"


async def test_a_key_is_redacted_from_a_retrys_reason(scripted, connect):
    scripted.script(fail(500, "x" * 980 + KEY), say("done"))
    talk = Talk(connect(scripted.url, headers={"Authorization": f"Bearer {KEY}"}))
    await talk.step()
    assert "sk-made" not in talk.retries[0].reason


async def test_an_empty_account_is_not_retried(scripted, connect):
    scripted.script(fail(429, "You exceeded your current quota", code="insufficient_quota"))
    error = await failure_of(Talk(connect(scripted.url)))
    assert (error.fault, len(scripted.requests)) == ("quota", 1)
    assert "insufficient_quota" in error.message


@pytest.mark.refused(*OVERFLOWS)
async def test_each_apis_overflow_is_one(api, connect):
    with ScriptedModel(context_window=100) as small:
        assert (await failure_of(Talk(connect(small.url, api), "x" * 1000))).fault == "overflow"


async def test_too_many_bytes_are_blamed_on_images_if_there_are_any(scripted, connect):
    scripted.script(fail(413, times=2))
    talk = Talk(connect(scripted.url))
    assert (await failure_of(talk)).fault == "overflow"
    talk.history.append(Message("look", (Image("image/png", bytes(6_000_000)),)))
    assert (await failure_of(talk)).fault == "refused"


async def test_a_refusal_that_comes_before_the_whole_body_is_sent_is_heard(connect):
    # This server answers 413 as soon as it has read a megabyte.
    async with serving(HELLO) as server:
        talk = Talk(connect(server.url))
        talk.history.append(Message("look", (Image("image/png", bytes(20_000_000)),)))
        assert (await failure_of(talk)).status == 413
        talk.history = [Message("never mind")]
        assert (await talk.step()).text == "hello"


async def test_a_server_that_is_not_running_is_reported_soon(connect):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        talk = Talk(connect(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"))
        assert "nothing is listening" in (await failure_of(talk)).message
    assert len(talk.retries) == retries.MAX_RETRIES_IF_NEVER_REACHED


async def test_a_redirect_is_not_followed(connect):
    async with serving(web.Response(status=307, headers={"Location": "/away"}), HELLO) as server:
        assert "base URL" in (await failure_of(Talk(connect(server.url)))).hint
    assert len(server.requests) == 1


async def test_one_sessions_rate_limit_holds_back_that_provider_alone(catalog):
    async with serving(web.Response(status=429, headers={"Retry-After": "700"}), HELLO) as server:
        models = catalog(dict.fromkeys("ab", ProviderConfig(base_url=server.url)), max_requests=1)
        first, second = Talk(models.open("a/one")), Talk(models.open("a/two"))
        waiting = [asyncio.create_task(talk.step()) for talk in (first, second)]
        await until(lambda: first.shown and second.shown)
        assert (await Talk(models.open("b/one")).step()).text == "hello"
        for task in waiting:
            task.cancel()
    assert first.retries[0].seconds == 700 and isinstance(second.shown[0], Notice)
    assert len(server.requests) == 2


@pytest.mark.parametrize(("own", "overall"), [(3, 256), (None, 3)])
async def test_sessions_share_a_limit_and_their_connections(own, overall, catalog):
    release, peers = asyncio.Event(), set()

    async def held(request):
        peers.add(request.transport.get_extra_info("peername"))
        await release.wait()
        return web.Response(body=HELLO)

    async with serving(held) as server:
        config = ProviderConfig(base_url=server.url, max_requests=own)
        models = catalog({"own": config}, max_requests=overall)
        steps = asyncio.gather(*(Talk(models.open("own/m")).step() for _ in range(20)))
        await until(lambda: len(peers) >= 3)
        release.set()
        await steps
    assert (len(peers), len(server.requests)) == (3, 20)


async def test_a_cancelled_request_gives_up_its_place(scripted, connect):
    scripted.script(say("slow").with_delay(100), when="first")
    scripted.script(say("quick"), when="second")
    model = connect(scripted.url, max_requests=1)
    slow = asyncio.create_task(Talk(model, "first").step())
    await until(lambda: scripted.requests)
    slow.cancel()
    assert (await Talk(model, "second").step()).text == "quick"


@pytest.mark.slow
def test_the_wait_between_retries_doubles_to_a_minute(monkeypatch):
    monkeypatch.setattr("random.uniform", max)
    retries, error = Retries(9), ModelError("transient", "down")
    waits = [retries.delay(error, reached=True) for _ in range(10)]
    assert waits == [0.5, 1, 2, 4, 8, 16, 32, 60, 60, None]
