import asyncio
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from treadle import slash
from treadle.core.errors import TreadleError, UsageError
from treadle.core.text import visible
from treadle.testing import bash, say
from treadle.transcript import markdown as md

DOC = Path(__file__).parents[2] / "docs" / "terminal.md"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.lists(
    st.sampled_from([*"\\`*_[]()<>|~&#!-+=.:\n\t a1\x1b\u202e", "```", "<b>", "&lt;", "    ", "\r"])
).map("".join)


def test_the_manual_lists_every_command_as_the_code_has_it():
    rows = re.findall(r"^\| `(/.*)` \| (.*) \|$", DOC.read_text(), re.MULTILINE)
    listed = [(usage.replace("\\|", "|"), summary) for usage, summary in rows]
    assert listed == [(each.usage, each.summary) for each in slash.COMMANDS.values()]


async def test_with_no_session_every_command_answers_or_says_what_to_do(user, model):
    for name in slash.COMMANDS.keys() - {"init"}:
        try:
            outcome = await user.type(f"/{name}")
        except UsageError as error:
            assert error.hint, name
        else:
            assert outcome.text or outcome.action or name == "new"
    assert user.context.session is None and not model.requests


@pytest.mark.slow
async def test_no_argument_brings_a_traceback(user, model):
    model.respond(lambda request: say("ok"))
    user.agrees = False
    await user.chat("hello")
    for name in slash.COMMANDS:
        for odd in ("\0", "\ud800", "-1", "../..", "é" * 5000, "a\nb", "!"):
            with suppress(TreadleError):
                (await user.type(f"/{name} {odd}")).text.encode()
            await user.settled()


async def test_a_misspelt_command_is_not_sent_to_the_model_but_a_path_is(user, model):
    with pytest.raises(UsageError, match="Did you mean /compact"):
        await user.type("/compcat x")
    with pytest.raises(UsageError, match="write it as /new"):
        await user.type("/new thing")
    assert (await user.type(" /QUIT\r\n")).action == "quit"
    model.script(say("ok"))
    await user.chat("/etc/hosts is wrong")
    assert model.requests[0].last == "/etc/hosts is wrong"


async def test_text_steers_an_unfinished_run_with_templates_expanded(user, model, gate, project):
    (project / ".treadle/prompts").mkdir(parents=True)
    (project / ".treadle/prompts/also.md").write_text("Also do $1")
    model.script(bash(gate.command), say("done"))
    await user.type("go")
    await user.until(gate.reached)
    assert (await user.type("/also this")).key
    gate.open()
    assert (await user.settled()).run == 1
    assert model.requests[-1].last == "Also do this"
    assert ("also", "Also do $1") in await slash.completions(user.context)


@pytest.mark.slow
async def test_text_for_an_interrupted_run_resumes_it(user, model, gate):
    model.script(bash(gate.command), say("done"))
    await user.type("go")
    await user.until(gate.reached)
    user.context.runtime.drivers[user.context.session].let_go()
    assert (await user.settled()).status == "interrupted"
    gate.open()
    assert (await user.chat("carry on")).status == "completed"
    assert model.requests[-1].last == "carry on"


async def test_a_users_command_joins_the_conversation_and_asks_no_model(user, model):
    model.script(say("one"), say("two"))
    outcome = await user.type("!echo before $TREADLE_API_KEY; exit 3")
    assert "before\n[exit" in outcome.text and user.context.session is None
    assert (await user.chat("first")).title == "first"
    await user.type("!echo be''tween")
    assert len(model.requests) == 1 and (await user.context.row()).status == "completed"
    await user.chat("second")
    seen = model.requests[-1].text
    assert seen.count("before\n") == seen.count("between") == 1
    assert seen.index("before") < seen.index("first") < seen.index("between")


@pytest.mark.slow
async def test_a_users_command_during_a_run_waits_for_a_safe_point(user, model, gate):
    model.script(bash(gate.command), say("done"))
    await user.type("go")
    await user.until(gate.reached)
    await user.type("!echo as''ide")
    gate.open()
    await user.settled()
    assert len(model.requests) == 2 and "aside" in model.requests[1].last


@pytest.mark.slow
async def test_a_users_command_is_bounded_and_stops_when_cancelled(user, project):
    assert len((await user.type("!seq 300000")).text) < 60_000
    shown = []
    user.context.show = shown.append
    typing = asyncio.create_task(user.type("!echo be''gan; sleep 300"))
    await user.until(lambda: shown)
    typing.cancel()
    await asyncio.wait([typing])
    job_client = user.context.runtime.job_client
    assert all(job_client.job(job.name).state().gone for job in job_client.folder.glob("user-*"))
    assert "began\n[stopped" in user.context.preface[-1].text


def _leaves(markdown):
    tokens = PARSER.parse(markdown)
    return [leaf for token in tokens for leaf in token.children or [token]]


@settings(max_examples=150)
@given(MARKUP)
@pytest.mark.slow
def test_outside_text_stays_text_in_markdown(words):
    line = visible(" ".join(words.split()))
    for wrapped in (md.text(words), md.table([""], [[words]]), md.listed("", [words])):
        leaves = _leaves(wrapped)
        assert "".join(leaf.content for leaf in leaves if leaf.type == "text") == line
    assert [leaf.type for leaf in _leaves(md.block(words))] == ["fence"]
    assert [leaf.content for leaf in _leaves(md.code(words)) if leaf.content] == [line or " "]
    harmless = {"paragraph_open", "paragraph_close", "text", "hardbreak", "fence"}
    assert {leaf.type for leaf in _leaves(md.paragraphs(words))} <= harmless


async def test_a_template_in_a_subfolder_or_behind_a_command_can_be_called(user, model, project):
    folder = project / ".claude/commands"
    (folder / "web").mkdir(parents=True)
    (folder / "web/form.md").write_text("---\nargument-hint: [name]\n---\nBuild $1")
    (folder / "plan.md").write_text("My plan")
    listed = await slash.completions(user.context)
    assert {("web:form", "[name] · Build $1"), ("prompts:plan", "My plan")} <= {*listed}
    model.script(say("one"), say("two"))
    await user.chat("/web:form Login")
    await user.chat("/prompts:plan")
    assert [request.last for request in model.requests] == ["Build Login", "My plan"]
