"""Whatever our parsers are given, only our own errors escape.

Random bytes seldom get past a parser's first check, so most inputs are valid ones, damaged.
"""

import asyncio
import copy
import io
import json
import math
import socket
import time
from contextlib import suppress
from itertools import count, pairwise
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.export.test_importer import CLAUDE, PI
from treadle.core.errors import ModelError, ToolError, UsageError
from treadle.core.events import decode_event, encode_event
from treadle.core.grant import Action, Limits, Rule, Rules
from treadle.export.exporter import export
from treadle.export.importer import import_session
from treadle.kernel.wire import KernelGone, Wire
from treadle.loops import schedule
from treadle.models.apis import APIS
from treadle.models.sse import EventReader
from treadle.policy.policy import Policy
from treadle.settings import options
from treadle.settings.documents import read_document
from treadle.testing import call, say, think
from treadle.testing.apis import chat, gemini, messages, responses
from treadle.testing.stream import encode
from treadle.workspace import patch

pytestmark = pytest.mark.slow
fuzzed = settings(max_examples=150, suppress_health_check=list(HealthCheck))

ODD = [None, True, 0, -1, 2**64, 1e308, math.nan, "", "x", "\0", "\ud800", "~", [], [None], {}]
ODD += [[[]], [{}], {"type": None}, {"": ""}, ["x"], 1.5]
SERVERS = {"anthropic": messages, "openai": responses, "openai-chat": chat, "google": gemini}
COPIES = count()
TURN = think("hm") + say("so é") + call("read", path="a") + call("ls")


def made_of(*pieces, most=14):
    piece = st.sampled_from(pieces)
    return st.lists(piece | piece | piece | st.text(max_size=2), max_size=most).map("".join)


def slots(value):
    """Every place in a JSON value, as its container and its key."""
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in keys:
        yield value, key
        yield from slots(value[key])


def damaged(data, entries):
    """With up to three places, at any depth, dropped, changed or filled from elsewhere."""
    entries = copy.deepcopy(entries)
    for _ in range(data.draw(st.integers(1, 3))):
        if not (places := list(slots(entries))):
            break
        place = st.integers(0, len(places) - 1).map(places.__getitem__)
        (holder, key), how = data.draw(place), data.draw(st.integers(0, 3))
        if how == 0:
            del holder[key]
        else:
            other, at = data.draw(place)
            value = other[at] if how == 1 else data.draw(st.sampled_from(ODD))
            holder[key] = copy.deepcopy(value)
    return entries


def in_pieces(data, content):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(content)), max_size=6)) | {0, len(content)})
    return [content[start:end] for start, end in pairwise(cuts)]


@fuzzed
@given(made_of("data:", "data: é", "\n", "\r", "\r\n", ":", "event: x", "\ufeff"), st.data())
def test_events_do_not_depend_on_how_the_bytes_arrive(text, data):
    def read(pieces):
        reader = EventReader()
        return [event for piece in pieces for event in reader.feed(piece)] + reader.close()

    content = text.encode() + data.draw(st.binary(max_size=4))
    assert read(in_pieces(data, content)) == read([content])


@pytest.mark.parametrize("api", SERVERS)
@fuzzed
@given(data=st.data())
def test_a_damaged_stream_gives_a_reply_that_can_be_stored_or_a_model_error(api, data):
    *frames, end = encode(SERVERS[api].API, TURN, b"request")
    events = [json.loads(frame.partition(b"data: ")[2]) for frame in frames]
    content = "".join(f"data: {json.dumps(each)}\n\n" for each in damaged(data, events))
    parser = APIS[api].parser(encode_event)
    try:
        for piece in in_pieces(data, content.encode() + end):
            parser.feed(piece)
        reply = parser.finish("model")
    except ModelError as error:
        assert error.message.encode()
    else:
        assert decode_event(encode_event(reply)) == reply


PATCH_LINES = ["*** Add File: a", "*** Update File: a", "*** Delete File: a", "*** Move to: b"]
PATCH_LINES += ["*** Move to:", "*** End of File", "@@", "@@ x", "@@ -1 +1 @@", "", " ", "+", "-"]
PATCH_LINES += [" x", "-x", "+y", " y", "-y", "+\r", "-\ufeff", " \u2014"] * 3


@fuzzed
@given(
    st.lists(st.sampled_from(PATCH_LINES), max_size=8),
    made_of("x\n", "y\n", "x", "\r\n", "\n", "\ufeff", "-"),
    st.binary(max_size=2),
)
def test_any_patch_applies_or_says_why_not(lines, text, tail):
    with suppress(ToolError):
        for section in patch.parse("\n".join([patch.BEGIN, PATCH_LINES[1], *lines, patch.END])):
            before = text.encode() + tail
            after = patch.apply(before, section.hunks)
            if all(line[0] == " " for hunk in section.hunks for line in hunk.lines):
                assert after == before


SHELL = ["git", "push", "sudo", "env", "xargs", "find", "-exec", "sh -c", "eval", "cd", "rm -rf"]
SHELL += ["timeout", "-u", "--", "A=1", "cat", "~", "~x/", "*", "[", "]", "..", "/", "\0", "é"]
SHELL += [*"'\"`\\(){};|&<>\n#$", "$(", "${", "$((", "<<E\n", "\nE\n", "<<<", "$'\\x", "2>&"]
PATTERN = [
    "*",
    "**",
    "/",
    "~",
    "~x",
    "..",
    "[",
    "]",
    "{",
    "}",
    ",",
    "\\",
    "!",
    " ",
    "git",
    ":",
    "'",
]


@settings(fuzzed, max_examples=600)
@given(made_of(*SHELL, *(f"{word} " for word in SHELL)))
def test_any_shell_line_gets_a_verdict(project, home, line):
    rules = Rules(allow=("bash(git status*)",), deny=("bash(git push*)", "read(.env)"))
    verdict = Policy("auto", rules, project, home).judge(Action("bash", line, command=line))
    assert verdict.decision in ("allow", "ask", "deny")
    # What an answer of "always" would store has to be readable at the next start.
    Rules(allow=verdict.always)


@fuzzed
@given(st.sampled_from(["bash", "read", "write", "fetch", "*", ""]), made_of(*PATTERN, most=6))
def test_any_rule_is_refused_or_can_judge(project, home, tool, pattern):
    try:
        rule = Rule.parse(f"{tool}({pattern})")
    except ValueError as error:
        assert "is not a rule" in str(error)
        return
    assert Rule.parse(str(rule)) == rule
    reading = Action("read", "a", read_only=True, reads=(str(project / "a"),))
    for kind in ("allow", "deny"):
        policy = Policy("ask", Rules(**{kind: (str(rule),)}), project, home)
        for action in (reading, Action("bash", "cat a > b", command="cat a > b")):
            assert policy.judge(action).decision in ("allow", "ask", "deny")


TIMES = ["1", "0", "9" * 9, ".", "ms", "s", "h", "D", " ", "-", ":", "T", "Z", "2030-01-31", "٣"]


@fuzzed
@given(made_of(*TIMES, most=6) | st.floats() | st.integers() | st.just(10**400))
def test_any_duration_is_positive_and_finite_or_refused(duration):
    with suppress(UsageError):
        checked = options.validate_options({"timeout": duration}, "the test")
        assert 0 < options.limits_from(checked, Limits()).seconds < math.inf


@fuzzed
@given(made_of(*TIMES, most=6), st.none() | made_of("Europe", "/", "Paris", "..", "\0", most=3))
def test_any_time_can_be_shown_or_is_refused(text, zone):
    with suppress(UsageError):
        assert schedule.iso(schedule.parse_time(text, zone, 1.8e9))


FIELD = st.sampled_from(["*", "*", "1", "31", "*/0", "L", "5L", "1#9", "2-1", "LW", "²", "", "1,"])


@fuzzed
@given(st.lists(FIELD, min_size=4, max_size=6).map(" ".join))
def test_any_cron_line_has_a_next_time_or_is_refused(expression):
    with suppress(UsageError):
        schedule.check(cron := schedule.Cron(expression, "Europe/Paris"))
        assert schedule.following(cron, now := time.time()) > now


YAML = ["name: ", "description: ", "\n", "  ", "- ", "? ", ": ", "&a ", "*a", "!!int ", "<<: "]
YAML += [*"[]{}|>'\"#%\t\0", "\\U", "\\ud800", "---\n", "...\n", "x", "\r\n"]


@fuzzed
@given(made_of(*YAML), st.binary(max_size=2))
def test_any_front_matter_gives_text_or_a_message(project, front, tail):
    path = project / "SKILL.md"
    path.write_bytes(f"---\n{front}\n---\n".encode() + tail)
    try:
        document = read_document(path)
    except UsageError as error:
        assert "SKILL.md" in error.message
    else:
        assert all(document.line(key).encode() is not None for key in document.fields)


@pytest.fixture
async def exported(runner, run, model):
    model.script(think("hm") + call("agent", task="dig") + call("ls"), say("done"), when="go")
    model.script(say("dug"), when="dig")
    await run()
    return [json.loads(line) for line in (await export(runner._runtime, "s")).content.splitlines()]


@pytest.mark.parametrize("source", ["treadle", "pi", "claude"])
@fuzzed
@given(data=st.data())
async def test_a_damaged_session_is_refused_or_can_be_read_back(
    runner, project, exported, source, data
):
    entries = damaged(data, {"treadle": exported, "pi": PI, "claude": CLAUDE}[source])
    content = "\n".join(map(json.dumps, entries)).encode()
    try:
        file = io.BytesIO(content)
        row = await import_session(runner._runtime, file, "file", f"c{next(COPIES)}", project)
    except UsageError:
        return
    assert (await export(runner._runtime, row.id)).content


FROM_A_KERNEL = [
    {"type": "request", "cell": "c", "number": 1, "occurrence": 1, "body": {"kind": "input"}},
    {"type": "result", "cell": "c", "text": "t", "images": ["AAEC"]},
    {"type": "result", "cell": "c", "text": "t", "final": {"text": "1", "is_json": True}},
    {"type": "result", "cell": "other", "text": "t"},
    {"type": "busy", "cell": "other"},
]


@fuzzed
@given(data=st.data(), tail=st.binary(max_size=8))
async def test_whatever_a_kernel_writes_is_a_message_or_its_end(data, tail):
    ours, theirs = socket.socketpair()
    with theirs:
        lines = [json.dumps(each) for each in damaged(data, FROM_A_KERNEL)]
        theirs.sendall("\n".join(lines).encode() + tail)
    job = SimpleNamespace(wait=asyncio.Event().wait)
    wire = Wire(*await asyncio.open_unix_connection(sock=ours), job)
    with pytest.raises(KernelGone):
        while True:
            assert (await wire.receive("c")).cell == "c"
    wire.close()
