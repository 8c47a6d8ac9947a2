"""Scripts, faults and refusals, as a plain HTTP client meets them."""

import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.testing import Call, Message, ScriptedModel, bash, empty, fail, raw_call, say
from treadle.testing.request import HistoryWording, Refusal, check_history

CHAT = "/chat/completions"


def user(text):
    return {"role": "user", "content": text}


def calls(*ids, arguments="{}"):
    function = {"name": "read", "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function} for id in ids]}


def result(id, text="ok"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def chat(*messages):
    return json.dumps({"stream": True, "messages": messages}).encode()


HELLO = chat(user("hi"))
HELLO_AT = {
    CHAT: HELLO,
    "/messages": HELLO,
    "/responses": b'{"stream": true, "input": "hi"}',
    "/models/m:streamGenerateContent?alt=sse": b'{"contents": [{"parts": [{"text": "hi"}]}]}',
}


@contextmanager
def opened(model, body=HELLO, path=CHAT):
    url = urlsplit(model.url)
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        connection.request("POST", url.path + path, body)
        yield connection.getresponse()


def post(model, body=HELLO, path=CHAT):
    with opened(model, body, path) as response:
        return response.status, response.read().decode()


def said(model, *messages):
    status, stream = post(model, chat(*messages))
    assert status == 200, stream
    chunks = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]
    return "".join(it["delta"].get("content", "") for chunk in chunks for it in chunk["choices"])


def test_the_history_chooses_the_reply_so_a_repeated_request_gets_the_same_one(model):
    model.script(bash("make"), say("second"))
    assert said(model, user("hi"), calls("a"), result("a", "built")) == "second"
    assert post(model) == post(model)
    assert model.last_tool_result == "built"


def test_the_longest_matching_when_chooses_the_script(model):
    model.script(say("anyone"))
    model.script(say("short"), when="test")
    model.script(say("long"), when="test the parser")
    prompts = ["hello", "please test it", "please test the parser"]
    assert [said(model, user(prompt)) for prompt in prompts] == ["anyone", "short", "long"]


def test_failures_are_used_up_and_take_no_step(model):
    model.script(fail(500, times=2), fail(429), say("at last"))
    assert [post(model)[0] for _ in range(5)] == [500, 500, 429, 200, 200]
    assert model.refusals == []


def test_a_reply_without_a_step_is_used_up_like_a_failure(model):
    model.script(empty().without_step(times=2), say("at last"))
    assert [said(model, user("hi")) for _ in range(4)] == ["", "", "at last", "at last"]


def test_a_function_answers_past_the_end_of_the_script(model):
    model.script(say("scripted"))
    model.respond(lambda request: say(f"{request.step}: {request.last}"))
    assert said(model, user("hi")) == "scripted"
    assert said(model, user("hi"), calls("a"), result("a", "seen")) == "1: seen"


def test_functions_that_block_do_not_hold_each_other_up(model):
    everyone = threading.Barrier(40)
    model.respond(lambda request: say(str(everyone.wait())))
    with ThreadPoolExecutor(everyone.parties) as pool:
        heard = pool.map(lambda _: said(model, user("hi")), range(everyone.parties))
        assert sorted(map(int, heard)) == list(range(everyone.parties))


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ([], "has run out: reply 1 is wanted, of 0"),
        ([lambda request: 1 / 0], "ZeroDivisionError"),
        ([lambda request: "text"], "it returned 'text', not a turn"),
    ],
)
def test_a_fault_of_the_script_is_named(model, entries, reason):
    model.script(*entries)
    assert post(model)[0] == 400
    assert reason in model.refusals[0]


def test_a_bare_string_is_not_an_entry(model):
    with pytest.raises(TypeError, match=r"use say\(\)"):
        model.script("hello")


@pytest.mark.parametrize("path", HELLO_AT)
def test_a_cut_stops_inside_the_last_call_once(model, path):
    model.script((say("Cleaning.") + bash("rm -rf build/tmp/leftovers")).cut_once())
    cut, whole = (post(model, HELLO_AT[path], path)[1] for _ in range(2))
    assert whole.startswith(cut)
    assert "ning." in cut
    assert "leftovers" not in cut
    assert "leftovers" in whole


def test_an_abrupt_cut_drops_the_connection(model):
    model.script(say("firstlater").cut_once(cleanly=False))
    with pytest.raises(http.client.IncompleteRead) as caught:
        post(model)
    assert b"first" in caught.value.partial
    assert said(model, user("hi")) == "firstlater"


def test_a_raw_call_is_sent_as_written(model):
    model.script(raw_call("bash", "{oopsoops}", id="call_0"))
    stream = post(model)[1]
    assert all(f'"{piece}"' in stream for piece in ("call_0", "{oops", "oops}"))


def test_a_delay_follows_the_headers_and_does_not_hold_up_the_exit():
    with ScriptedModel() as model:
        model.script(say("late").with_delay(3600))
        with opened(model) as response:
            assert response.status == 200
            response.fp.raw._sock.settimeout(0.05)
            with pytest.raises(TimeoutError):
                response.read(1)
    with pytest.raises(ConnectionRefusedError):
        post(model)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (chat(user("hi"), calls("a")), "'a' is not followed by its result"),
        (chat(user("hi"), calls("a", "b"), result("a")), "'b' is not followed"),
        (chat(user("hi"), calls("a"), user("wait"), result("a")), "'a' is not followed"),
        (chat(user("hi"), result("a")), "answers no open tool call"),
        (chat(user("hi"), calls("a"), result("a"), result("a")), "answers no open tool call"),
        (chat(user("hi"), calls("a", "a"), result("a"), result("a")), "two tool calls have"),
        (chat(user("hi"), calls("a", arguments='{"a": 1 oops'), result("a")), "not a JSON object"),
        (chat(user("hi"), calls("a", arguments=""), result("a")), "not a JSON object"),
        (chat(user("hi"), calls("a", arguments='{"a": NaN}'), result("a")), "not a JSON object"),
        (chat(user("half a pair: \ud83e")), "valid UTF-8"),
        (chat(user("half a pair: \udc99")), "valid UTF-8"),
        (HELLO.replace(b"hi", b"\xff"), "valid UTF-8"),
        (chat(), "no messages"),
        (chat({"role": "robot"}), "'robot' is not a role"),
        (chat("hi"), "not a chat request"),
        (HELLO.replace(b"true", b"false"), "only streams"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_history_is_refused_with_the_reason(model, body, reason):
    model.respond(lambda request: say("accepted"))
    status, answer = post(model, body)
    assert status == 400
    assert json.loads(answer)["error"]["type"] == "invalid_request_error"
    assert reason in model.refusals[0]


def test_an_unknown_path_is_on_record(model):
    assert post(model, path="/embeddings")[0] == 404
    assert model.refusals == ["no API is served at /v1/embeddings"]


@given(widths=st.lists(st.integers(1, 4), min_size=1, max_size=4), data=st.data())
def test_results_may_come_in_any_order_but_none_may_be_missing_or_doubled(widths, data):
    history = [Message("user", "hi")]
    for turn, width in enumerate(widths):
        ids = [f"{turn}-{index}" for index in range(width)]
        history.append(Message("assistant", calls=tuple(Call("read", "{}", id) for id in ids)))
        history += [Message("tool", call_id=id) for id in data.draw(st.permutations(ids))]
    check_history(history, HistoryWording())
    at = data.draw(st.integers(1, len(history) - 1))
    for broken in (history[:at] + history[at + 1 :], history[: at + 1] + history[at:]):
        with pytest.raises(Refusal):
            check_history(broken, HistoryWording())
