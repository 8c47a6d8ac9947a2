"""The commands that people bring from other agents."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.core.errors import UsageError
from treadle.slash.tasks import edited
from treadle.store import log
from treadle.testing import bash, call, say
from treadle.tools.todo import TodoItem
from treadle.tui.conversation import Conversation


async def test_clear_starts_a_new_session_and_exit_leaves(user, model):
    model.script(say("one"))
    await user.chat("hello")
    assert (await user.type("/COST")).text == (await user.type("/stats")).text
    await user.type("/clear")
    assert user.context.session is None
    assert (await user.type("/exit")).action == "quit"
    assert len(model.requests) == 1


@pytest.mark.parametrize("name", ["init", "cost"])
async def test_a_template_keeps_a_name_that_a_newer_command_has(user, model, project, name):
    (project / ".treadle/prompts").mkdir(parents=True)
    (project / f".treadle/prompts/{name}.md").write_text("My own words")
    model.script(say("ok"))
    await user.chat(f"/{name}")
    assert model.requests[0].last == "My own words"


async def test_init_asks_for_the_file_that_the_project_already_has(user, model, project):
    (project / "CLAUDE.md").write_text("Be brief.")
    model.script(say("ok"))
    await user.chat("/init mind the docs")
    assert f"in {project / 'CLAUDE.md'}." in model.requests[0].last
    assert model.requests[0].last.endswith("mind the docs")


async def test_status_names_the_session_and_its_settings(user, model):
    assert "Session: none yet" in (await user.type("/status")).text
    model.script(say("ok"))
    row = await user.chat("hello")
    await user.type("/mode ask")
    shown = (await user.type("/status")).text.replace("\\", "")
    assert f"Session: {row.id}, completed" in shown and "Mode: ask" in shown
    assert f"Model: {model.name}" in shown


async def test_a_doubled_mark_keeps_a_command_out_of_the_conversation(user, model):
    model.script(say("one"), say("two"))
    assert "early42" in (await user.type("!!echo early$((6*7))")).text
    await user.chat("hello")
    assert "late42" in (await user.type("!! echo late$((6*7))")).text
    await user.type("!echo told$((6*7))")
    await user.chat("again")
    sent = "".join(message.text for message in await user.events("message"))
    assert "told42" in sent and "early" not in sent and "late" not in sent


async def test_a_side_question_follows_up_the_ones_before_it(user, model):
    model.script(say("done"))
    await user.chat("hello")
    model.respond(lambda request: say(f"answer-{len(model.requests)}"))
    await user.type("/btw why blue?")
    await user.type("/btw and red?")
    assert "why blue?" in str(model.requests[-1].body) and "answer-2" in str(
        model.requests[-1].body
    )
    await user.type("/btw clear")
    await user.type("/btw anew")
    assert "why blue?" not in str(model.requests[-1].body)
    assert len(await user.events("message")) == 1


async def test_edits_of_the_list_reach_a_working_model_in_order(user, model, gate):
    items = [{"text": "Parse"}, {"text": "Print"}]
    model.script(call("todo", items=items), bash(gate.command), say("done"))
    await user.type("go")
    await user.until(gate.reached)
    for edit in ("add Test  it", "done 1", "move 3 2", "remove 3"):
        await user.type(f"/tasks {edit}")
    assert (await user.type("/tasks edit 2")).draft == "/tasks edit 2 Test it"
    gate.open()
    await user.settled()
    assert model.requests[-1].last.rpartition("now:\n")[2].startswith("[x] Parse\n[ ] Test it\n<")
    assert "1. [x] Parse\n2. [ ] Test it\n" in (await user.type("/tasks")).text
    with pytest.raises(UsageError, match="no item '3'"):
        await user.type("/tasks done 3")
    await user.type("/tasks clear")
    assert "is empty" in (await user.type("/tasks")).text and len(model.requests) == 3


async def test_a_list_can_be_written_before_the_first_prompt(user, model):
    await user.type("/tasks add One")
    await user.type("/tasks add Two")
    model.script(say("ok"))
    await user.chat("go")
    assert "[ ] One\\n[ ] Two" in str(model.requests[0].body)
    assert "2. [ ] Two" in (await user.type("/tasks")).text


@settings(max_examples=50, derandomize=True)
@given(st.data(), st.integers(1, 8))
def test_moving_an_item_back_restores_the_list(data, count):
    items = [TodoItem(f"item {n}", "pending") for n in range(count)]
    here, there = (str(data.draw(st.integers(1, count))) for _ in range(2))
    moved = edited(items, "move", [here, there])
    assert moved[int(there) - 1] == items[int(here) - 1]
    assert edited(moved, "move", [there, here]) == items


async def test_logs_show_events_a_jobs_output_and_the_daemons_log(user, model):
    model.script(bash("echo built$((6*7))", background=True), say("waiting"), say("done"))
    await user.chat("go")
    last = (await user.type("/logs 1")).text
    assert "run_ended completed" in last and "job_started" not in last
    assert "job_started c1" in (await user.type("/logs")).text
    assert "built42" in (await user.type("/logs C1")).text
    assert "no log" in (await user.type("/logs daemon")).text
    (user.context.home / "daemon.log").write_text("old\n" * 9000 + "sk-a-key-of-the-test new\n")
    shown = (await user.type("/logs daemon")).text
    assert " new" in shown and "sk-a-key" not in shown and len(shown) < 9000


@pytest.mark.slow
@pytest.mark.parametrize("word", ["allow", "message"])
async def test_with_wake_ups_off_a_jobs_ending_asks_no_model(user, model, gate, word):
    from treadle.sessions import resume

    user.context.options["wakeups"] = False
    model.script(bash(gate.command, background=True), say("waiting"), say("done"))
    await user.type("go")
    await user.until(lambda: len(model.requests) == 2)
    gate.open()
    row = await user.settled()
    assert (row.status, len(model.requests)) == ("limit", 2)
    assert "wake-ups are off" in (await user.events("question"))[0].text
    session = await user.context.handle()
    await (session.answer("allow") if word == "allow" else session.send("look"))
    await resume.resume_if_unheld(user.context.runtime, row, user.context.caller)
    assert (await user.settled()).status == "completed"
    assert len(await user.events("question")) == 1 and len(model.requests) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "town"), [(None, r"Besan\xe7on"), ("cp1252", "Besançon")])
async def test_a_diff_labels_a_notebooks_images_and_loses_no_byte(user, model, encoding, town):
    data = "QUJD" * 100
    user.context.options["encoding"] = encoding
    made = rf"echo {data} | tee plot.ipynb > token.txt; printf 'Besan\347on\n' > towns.csv"
    model.script(bash(made), say("done"))
    await user.chat("go")
    diff = (await user.type("/diff")).diff
    assert "+[400 characters of data, " in diff and diff.count(data) == 1
    assert f"+{town}\n" in diff


async def test_a_command_is_shown_as_it_was_typed_but_for_its_secrets(user, model, home, gate):
    (home / "prompts").mkdir(exist_ok=True)
    (home / "prompts/fix.md").write_text("Mend $ARGUMENTS with care.")
    model.script(bash(gate.command), say("ok"), say("ok"))
    await user.type("/init briefly")
    await user.until(gate.reached)
    await user.type("/fix the steer")
    gate.open()
    assert (await user.settled()).title == "/init briefly"
    await user.chat("/fix sk-a-key-of-the-test")
    records = await user.context.runtime.db.read(log.read, user.context.session)
    *said, last = [
        it.text for it in Conversation.of(records[0].session, records).blocks if it.kind == "user"
    ]
    assert said == ["/init briefly", "/fix the steer"]
    assert last.startswith("/fix ") and "sk-a-key" not in repr(records)
    assert "Mend the steer with care." in model.requests[-1].text
    assert "/fix" not in model.requests[-1].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "typed", "is_tried"),
    [("", "hello", False), ("preflight = true", "hello", True), ("", "/goal !touch ran", True)],
)
async def test_a_message_does_not_wait_for_the_configs_check(
    user, model, project, configure, config, typed, is_tried
):
    configure(f'until = "touch ran"\n{config}')
    user.context.options["mode"] = "auto"
    had_run = []
    model.respond(lambda request: had_run.append((project / "ran").exists()) or say("ok"))
    assert (await user.chat(typed)).status == "completed"
    assert had_run == [is_tried] and (project / "ran").exists()
