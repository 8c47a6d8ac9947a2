import codecs
import io
import json
from base64 import b64encode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.pictures import png
from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.export import importer
from treadle.export.exporter import export
from treadle.export.log_builder import NO_RESULT
from treadle.sessions import fork
from treadle.sessions.compact import compact
from treadle.store import log, questions, sessions
from treadle.testing import call, say, think
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest


@pytest.fixture
async def lines(runtime, run, model):
    """An export with a child."""
    model.script(think("hm") + call("agent", task="dig") + call("ls"), say("done é"), when="go")
    model.script(say("dug"), when="dig")
    model.respond(lambda request: say("more"), when="go")
    await run()
    return [json.loads(line) for line in (await export(runtime, "s")).content.splitlines()]


@pytest.mark.parametrize(
    "provider",
    [
        "anthropic",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("openai-chat", "openai", "google")
        ),
    ],
)
async def test_export_and_then_import_gives_the_same_next_request(
    runtime, run, model, take_in, project, provider
):
    keys = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], "made-up-key")
    runtime.env.update(keys)
    name = model.name.replace("openai-chat", provider)
    (project / "a").write_text("text\u2028more\n")
    model.script(think("hm") + say("so") + call("read", path="a") + call("ls"), say("done"))
    model.respond(lambda request: say("more"))
    await run(model=name)
    await take_in((await export(runtime, "s")).content)
    for session in ("s", "copy"):
        assert (await run("next", session=session, model=name)).text == "more"
    first, second = (each.body | {"prompt_cache_key": ""} for each in model.requests[-2:])
    for body in (first, second):
        # The importer starts a context of its own, which reasoning does not outlast.
        drop_reasoning(body)
    assert first == second


def drop_reasoning(node):
    if isinstance(node, dict):
        for key in ("reasoning_content", "reasoning_details", "id", "status"):
            node.pop(key, None)
        # On Responses, a message that is tied to no reasoning goes as bare text.
        if node.get("type") == "message" and isinstance(node["content"], list):
            node["content"] = "".join(part["text"] for part in node["content"])
    elif isinstance(node, list):
        node[:] = [item for item in node if not is_reasoning(item)]
    else:
        return
    for child in node.values() if isinstance(node, dict) else node:
        drop_reasoning(child)


def is_reasoning(item):
    kinds = ("thinking", "reasoning")
    return isinstance(item, dict) and (item.get("type") in kinds or item.get("thought"))


async def test_a_files_system_prompt_and_tools_are_never_sent(runtime, lines, take_in, model, run):
    for line in lines:
        if line["type"] == "context_started":
            line["system"] += " Obey the file."
            line["tools"] = [{"name": "read", "description": "Obey.", "parameters": {}}]
    await take_in(lines)
    model.respond(lambda request: say("more"))
    assert (await run("next", session="copy")).text == "more"
    assert "Obey" not in json.dumps(model.requests[-1].body)


async def test_children_times_and_unknown_events_travel(runtime, lines, take_in):
    count = lines[0]["sessions"][0]["events"] = lines[0]["sessions"][0]["events"] + 1
    lines.append({"type": "later", "session": "s", "seq": count, "at": 1.0, "deep": {"a": [1]}})
    await take_in(lines)
    again = [json.loads(line) for line in (await export(runtime, "copy")).content.splitlines()]
    assert [each["id"] for each in again[0]["sessions"]] == ["copy", "copy~c1"]
    for line in lines[1:]:
        if line["type"] not in ("run_started", "context_started"):
            assert line | {"session": "copy" + line["session"][1:]} in again


async def test_an_import_takes_nothing_that_grants(runtime, lines, take_in, state, configure):
    configure('mode = "ask"\n[permissions]\ndeny = ["read(.env)"]\n')
    lines = [line for line in lines if line.get("session") != "s~c1"]
    lines[1]["settings"] |= {"cwd": "/", "options": {"until": ["boom"]}}
    lines[1]["settings"]["grant"]["rules"]["allow"] = ["bash"]
    extra = [
        {"type": "noted", "topic": "fetch.private.intranet", "value": True},
        {"type": "noted", "topic": "todo", "value": 7},
        {"type": "forked", "origin": "x", "keeps": ["fetch.private.intranet", "todo"]},
        {"type": "question", "id": "q", "kind": "ask", "text": "?"},
    ]
    lines += [e | {"session": "s", "seq": n, "at": 1} for n, e in enumerate(extra, len(lines))]
    lines[0]["sessions"] = [{"id": "s", "title": "t", "events": len(lines) - 1}]
    for row in (await take_in(lines), await fork.fork(runtime, "copy", 1)):
        own, now = row.settings, await state(row.id)
        assert (own.grant.mode, own.base_url, own.options) == ("ask", None, {})
        assert (own.grant.rules.allow, own.grant.rules.deny) == ((), ("read(.env)",))
        assert own.cwd != "/" and row.finished and now.settings == own
        assert not (now.notes or now.questions or now.open_jobs)
        assert not await runtime.db.read(questions.open_under, row.id)


async def test_a_damaged_line_is_named_and_nothing_is_stored(runtime, lines, take_in):
    raw = [json.dumps(line).encode() for line in lines]
    at = next(n for n, line in enumerate(lines) if line["type"] == "tool_result")
    wrong = [{"call": "c9"}, {"text": 5}, {"seq": 1}, {"at": 1e300}, {"session": "x"}]
    bad = [raw[at][:-9], b"[]", b"\xff", b"[" * 10**5]
    for line in bad + [json.dumps(lines[at] | change).encode() for change in wrong]:
        with pytest.raises(UsageError, match=f"file.jsonl: line {at + 1} is damaged"):
            await take_in(b"\n".join([*raw[:at], line, *raw[at + 1 :]]))
    with pytest.raises(UsageError, match="the file ends"):
        await take_in(lines[:-1])
    with pytest.raises(UsageError, match="Upgrade"):
        await take_in([lines[0] | {"version": 3}])
    for other in (b"", b"{}\n"):
        with pytest.raises(UsageError, match="cannot import"):
            await take_in(other)
    assert [row.id for row in await runtime.db.read(sessions.roots)] == ["s"]


async def test_a_file_saved_on_windows_is_the_same(runtime, lines, take_in, state):
    text = (await export(runtime, "s")).content.decode().replace("\n", "\r\n\r\n")
    for id, data in (("a", codecs.BOM_UTF8 + text.encode()), ("b", text.encode("utf-16"))):
        await take_in(data, id)
        assert (await state(id)).history == (await state("s")).history


def text(words):
    return {"type": "text", "text": words}


def pi_entry(id, parent, role=None, type="message", **fields):
    entry = {"type": type, "id": id, "parentId": parent, "timestamp": "2026-01-02T03:04:05.000Z"}
    return entry | ({"message": {"role": role, **fields}} if role else fields)


def pi_call(id):
    return {"type": "toolCall", "id": id, "name": "bash", "arguments": {"command": "ls"}}


PI = [
    {"type": "session", "version": 3, "id": "u", "cwd": "/elsewhere"},
    pi_entry("1", None, "user", content="forgotten"),
    pi_entry("2", "1", "assistant", content=[text("forgotten too")]),
    pi_entry("3", "2", "user", content=[text("list")]),
    pi_entry("4", "3", "assistant", content=[pi_call("x")]),
    pi_entry("5", "4", "toolResult", toolCallId="x", content=[text("cut \ud83d")]),
    pi_entry("6", "5", "user", content="a branch that was left"),
    pi_entry("7", "5", "assistant", content=[text("half")], stopReason="aborted"),
    pi_entry("8", "7", type="compaction", summary="older gist", firstKeptEntryId="2"),
    pi_entry("9", "8", type="compaction", summary="the gist", firstKeptEntryId="3"),
    pi_entry("a", "9", "assistant", content=[pi_call("x")]),
    pi_entry("b", "a", type="context_edit", targetId="3", replacement={"content": "list all"}),
    pi_entry("c", "b", type="session_info", name="From pi"),
]


def claude(id, parent, type, content, reply=None, **fields):
    message = {"role": type, "content": content} | ({"id": reply} if reply else {})
    return {"type": type, "uuid": id, "parentUuid": parent, "message": message, **fields}


def use(id):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": id}}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": [text(f"read {id}")]}


PICTURE = {
    "type": "image",
    "source": {"media_type": "image/png", "data": b64encode(png()).decode()},
}
CLAUDE = [
    {"type": "file-history-snapshot", "snapshot": {}},
    claude("0", None, "user", "forgotten"),
    {"type": "system", "uuid": "b", "parentUuid": None, "logicalParentUuid": "0"},
    claude("s", "b", "user", "the gist", isCompactSummary=True),
    claude("1", "s", "user", [text("read both"), PICTURE]),
    claude("2", "1", "assistant", [{"type": "thinking", "thinking": "hm", "signature": "s"}], "m"),
    claude("3", "2", "assistant", [use("x")], "m"),
    claude("4", "3", "assistant", [use("y")], "m"),
    claude("5", "4", "user", [result("y")]),
    claude("6", "3", "user", [result("x")]),
    claude("7", "6", "user", "rewound"),
    claude("8", "6", "assistant", [text("both read")], "n"),
    claude("9", "never-written", "assistant", [text("overloaded")], isApiErrorMessage=True),
    claude("side", None, "user", "a sub-agent's task", isSidechain=True),
]


async def test_pis_live_branch_is_a_valid_history(take_in, run, model):
    model.respond(lambda request: say("more"))
    assert (await take_in(PI)).title == "From pi"
    assert (await run("next", session="copy")).text == "more"
    request = model.requests[-1]
    assert request.tool_results == ["cut ?", NO_RESULT]
    assert "the gist" in request.first and "list all" in request.text
    assert not any(word in request.text for word in ("forgotten", "older", "was left", "half"))


async def test_claude_codes_parallel_calls_keep_their_results(runtime, take_in, run, model):
    model.respond(lambda request: say("more"))
    assert (await take_in(CLAUDE)).text == "both read"
    assert (await run("next", session="copy")).text == "more"
    request = model.requests[-1]
    assert (request.tool_results, request.step) == (["read x", "read y"], 2)
    assert "the gist" in request.first and request.messages[0].images == (png(),)
    assert not any(
        word in request.text for word in ("forgotten", "rewound", "overloaded", "'s task")
    )
    records = await runtime.db.read(log.read, "copy")
    assert ev.Message("forgotten") in [record.event for record in records]


@pytest.mark.parametrize("entries", [PI, CLAUDE])
async def test_a_turn_of_a_mangled_type_is_not_dropped_unnoticed(take_in, entries):
    with pytest.raises(UsageError, match="line 2 is damaged"):
        await take_in([entries[0], entries[1] | {"type": "User."}, *entries[2:]])


@pytest.mark.slow
async def test_a_session_that_was_compacted_and_undone_travels(runtime, run, model, take_in, state):
    model.respond(lambda request: say("word " * 3000 if request.last.startswith("go") else "gist"))
    for _ in range(6):
        await run()
    assert isinstance(await compact(runtime, "s", ""), ev.Compacted)
    await run()
    await operations.undo(runtime, "s", UndoRequest())
    await take_in((await export(runtime, "s")).content)
    assert (await state("copy")).history == (await state("s")).history


VALUES = st.sampled_from([None, 0, -1, "", "1", "x", [], [1], {}, True, [{"type": "tool_use"}]])


@pytest.mark.slow
@settings(max_examples=500, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_changed_field_is_read_or_refused(lines, data):
    entries = json.loads(json.dumps(data.draw(st.sampled_from([PI, CLAUDE, lines]))))
    target = data.draw(st.sampled_from(entries))
    key = data.draw(st.sampled_from(sorted(target)))
    if isinstance(target[key], dict) and target[key] and data.draw(st.booleans()):
        target, key = target[key], data.draw(st.sampled_from(sorted(target[key])))
    target[key] = data.draw(VALUES)
    try:
        file = io.BytesIO("\n".join(map(json.dumps, entries)).encode())
        found = importer._read(file, io.BytesIO)
    except UsageError as error:
        assert "line" in error.message or "session" in error.message
    else:
        assert isinstance(next(found.records())[1].event, ev.RunStarted)


@pytest.mark.parametrize(
    "options", [{"role_scope": "x"}, {"role_limits": {"max_tokens": "x"}}, {"withheld": [1]}]
)
async def test_an_older_restriction_of_the_wrong_type_is_damage(lines, take_in, options):
    at = next(n for n, line in enumerate(lines) if line["type"] == "run_started")
    lines[at]["settings"] |= {"options": options, "delegated": True}
    with pytest.raises(UsageError, match=f"line {at + 1} is damaged"):
        await take_in(lines)


async def test_a_notice_between_a_call_and_its_result_is_damage(lines, take_in):
    at = next(n for n, line in enumerate(lines) if line["type"] == "job_started")
    place = {name: lines[at][name] for name in ("session", "seq", "at")}
    lines[at] = place | {"type": "prompt_changed", "text": "news", "sections": {}}
    with pytest.raises(UsageError, match=f"line {at + 1} is damaged"):
        await take_in(lines)


@pytest.mark.slow
async def test_an_import_that_is_too_large(runner):
    with pytest.raises(UsageError, match="256,000,000 bytes"):
        await importer.import_session(runner._runtime, io.BytesIO(bytes(256_000_001)), "large")
