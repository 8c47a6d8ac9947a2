"""What is on the screen."""

from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from treadle.core import events as ev
from treadle.core import live
from treadle.core.content import Text, ToolCall
from treadle.core.grant import Action
from treadle.core.text import visible
from treadle.testing import bash, call, say, think
from treadle.tui.conversation import Block, Conversation
from treadle.tui.drawing import BlockDrawing
from treadle.tui.markdown import Document

SNAPSHOTS = Path(__file__).with_name("snapshots")
KINDS = ["user", "answer", "thought", "call", "aside", "error", "diff", "question"]
PIECES = [
    *("\n", "\n\n", "word ", "日本語", "# ", "- ", "1. ", "> ", "```", "`", "**", "    ", "\t"),
    *("|a|b|\n", "|-|-|\n", "---", "\x1b]52;c;AA\x07", "\r", "&#x202e;", "[a](http://b)", "[/]"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


def drawn(block, width=60, opened=True):
    return "\n".join(line.text.rstrip() for line in BlockDrawing(block, width).lines(opened))


def test_a_cells_progress_takes_one_line():
    shown = Conversation("s")
    for text in ("done: 1", "done: 2"):
        shown.apply(ev.Record("s", None, 0, ev.Noted("kernel.progress", text=text)))
    assert [block.text for block in shown.blocks] == ["done: 2"]


@pytest.mark.parametrize(
    ("between", "ended", "row"),
    [
        ((), 75, "● bash make test-e… · 1m 05s"),
        ((), 10.5, "● bash make test-everything…"),
        ((ev.Resumed(),), 75, "● bash make test-everything…"),
        ((ev.JobStarted("j", "command", "make", "k", "c"),), 75, "○ bash make test-everything…"),
    ],
)
def test_a_command_gives_its_time_where_that_is_known(between, ended, row):
    command = "make test-everything-twice"
    made = ev.InnerCall("outer", "k", ToolCall("bash", f'{{"command": "{command}"}}', "c"))
    begun = ev.Intent("c", Action("bash", command), "home", "k")
    events = [(0, made), (10, begun), *((20, each) for each in between)]
    events.append((ended, ev.ToolResult("c", "")))
    page = [ev.Record("s", seq, *each) for seq, each in enumerate(events, 1)]
    assert drawn(Conversation.of("s", page).blocks[0], 28, opened=False) == row


@pytest.mark.slow
async def test_a_plan_is_drawn_as_markdown_and_typed_words_send_it_back(terminal, model):
    model.script(call("submit_plan", plan="Add `slug` **first**"), say("rethinking"))
    async with terminal(mode="auto", plan=True) as user:
        user.send("plan it")
        await user.sees("Add slug first", "Accept this plan?", "Keep planning")
        user.send("tests first")
        await user.idle("rethinking")
        assert "tests first" in model.last_tool_result
        await user.sees("scripted · plan")


@pytest.mark.slow
async def test_a_command_typed_during_a_run_is_timed_from_its_own_start(terminal, model):
    model.script(call("ask", question="Which?"))
    async with terminal() as user:
        user.send("go")
        await user.sees("Type your answer")
        user.chat._activity()
        user.chat._since -= 3600
        with user.chat.waiting_for("/btw"):
            assert "1h" not in user.chat._activity()[0].plain


@pytest.mark.slow
async def test_an_edit_of_the_tasks_leaves_no_row_meant_for_the_model(terminal, model, run):
    model.script(say("hello"), say("noted"))
    await run("hi", session="s")
    async with terminal() as user:
        await user.idle("hello")
        user.send("/tasks add write docs")
        await user.sees("1. ")
        user.send("go on")
        await user.idle("noted")
        assert "aside" not in [block.kind for block in user.chat.transcript.conversation.blocks]


@pytest.fixture(autouse=True)
def the_same_time_and_place(monkeypatch):
    monkeypatch.setattr("treadle.tui.drawing.LEAST_TIMED_SECONDS", 60)
    monkeypatch.setattr("treadle.tui.conversation.elapsed", lambda seconds: "1s")
    monkeypatch.setattr("treadle.tui.view.shown_path", lambda path: "~/project")


@pytest.fixture(autouse=True)
def no_notice_of_a_slow_snapshot(monkeypatch):
    """On a busy machine it would be on the screen."""
    monkeypatch.setattr("treadle.undo.recorder.SLOW_SECONDS", 3600)


async def matches(user, name):
    """A snapshot that is deleted is written anew, by a run that fails."""
    path = SNAPSHOTS / f"{name}.txt"
    if not path.exists():
        await user.pilot.pause(1)
        path.write_text(user.screen)
        pytest.fail(f"wrote {path.name}: look at it")
    await user.until(lambda: user.screen == path.read_text())


@pytest.mark.slow
async def test_a_conversation_at_80_by_24(terminal, model, project):
    (project / "a.py").write_text("x = 1\n")
    items = [{"text": "Fix it", "status": "done"}, {"text": "確認する", "status": "in_progress"}]
    edit = call("edit", path="a.py", edits=[{"old_text": "1", "new_text": "2"}])
    turns = [
        think("It is off by one.") + call("read", path="a.py"),
        edit + call("todo", items=items) + bash("seq 9; exit 1"),
        say("Now `x` is **2**:\n\n- 日本語\n- [red]text[/]"),
    ]
    model.script(*(turn.with_usage(900, 100, 450) for turn in turns))
    async with terminal(context_window=100_000) as user:
        user.send("fix it")
        await user.idle("[red]text[/]")
        await matches(user, "conversation")


@pytest.mark.slow
async def test_a_question_too_long_for_the_screen_says_so(terminal, model):
    model.script(bash("rm first\n" + "true\n" * 30 + "echo \x1b[8mhidden").with_usage(900, 100))
    async with terminal(mode="ask") as user:
        user.send("go")
        await user.sees("Allow once")
        await matches(user, "question")
        user.press("pageup", "pageup")
        await user.sees("Allow bash: rm first")


@settings(max_examples=60)
@given(st.sampled_from(KINDS), texts, st.integers(12, 40), st.booleans())
@example("answer", "&#x202e;", 12, False)
def test_any_content_stays_inert_and_inside_the_width(kind, text, width, opened):
    block = Block(kind, text, tool=text, summary=text, diff=text if len(text) % 2 else "")
    for line in BlockDrawing(block, width).lines(opened):
        assert line.strip.cell_length <= width
        assert visible(line.text) == line.text
        assert not {"\n", "\t"} & set(line.text)
        assert not any(style and (style.link or style.meta) for _, style, _ in line.segments)


@settings(max_examples=40)
@given(texts, st.integers(1, 9))
@pytest.mark.slow
def test_a_reply_looks_the_same_however_it_was_streamed(text, step):
    text, streamed = visible(text), Document(30)
    for end in range(0, len(text), step):
        streamed.lines(text[:end], growing=True)
    assert streamed.lines(text, growing=False) == Document(30).lines(text, growing=False)


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("a List<String> <b>b</b>", "a List<String> <b>b</b>"),
        ("[here](http://a.example)", "here (http://a.example)"),
        ("[a]: http://a.example", "[a]: http://a.example"),
        ("&#x202e;x :smile: [@click=app.quit]y[/]", "\\u202ex :smile: [@click=app.quit]y[/]"),
        ("```python\nif x:\n    y()\n```", "if x:\n    y()"),
    ],
)
def test_markdown_hides_nothing(source, shown):
    assert drawn(Block("answer", source)) == shown


def fold(*events):
    records = [ev.Record("s", seq, 0, event) for seq, event in enumerate(events, 1)]
    return Conversation.of("s", records)


def test_a_retry_voids_what_was_streamed_and_unknown_events_are_harmless():
    shown = fold(
        live.Fragment("text", "half"),
        live.Retrying(1, 2, "overloaded"),
        ev.Foreign({"type": "new"}),
        ev.ToolResult("unheard-of", "text"),
        live.Fragment("text", "who"),
        ev.Reply("m", (Text("whole"),)),
    )
    assert [block.text for block in shown.blocks] == ["overloaded; trying again in 2 s", "whole"]


def test_an_undo_leaves_what_stands_to_be_read_again():
    shown = fold(
        ev.Message("kept"), ev.Message("undone"), ev.Rewound(1, 1, False, 1, (), {}, {}, 0, None)
    )
    assert [block.text for block in shown.blocks] == ["undid 1 run (no longer shown)"]
    assert shown.after == 1


def test_a_plans_row_shows_no_markup():
    row = Block(
        "call", tool="submit_plan", summary="## Steps\n\nAdd `slug` **first**", progress="done"
    )
    assert drawn(row, opened=False) == "● submit_plan Steps Add slug first"
    assert "Add slug first" in drawn(row) and not {"*", "`"} & set(drawn(row))
