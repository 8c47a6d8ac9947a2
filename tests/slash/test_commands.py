import os
import re
import subprocess

import pytest

from tests.runtime.compaction.support import Worker, reads
from treadle.core.errors import UsageError
from treadle.testing import bash, call, say


async def test_reload_reaches_a_live_run(user, model, gate, project, configure):
    model.script(bash(gate.command), call("write", path="a", content="x"), say("done"))
    await user.type("go")
    await user.until(gate.reached)
    (project / "AGENTS.md").write_text("Prefer tabs.")
    configure('[permissions]\ndeny = ["write(a)"]\n')
    await user.type("/reload")
    gate.open()
    assert (await user.settled()).status == "completed"
    assert ["Prefer tabs." in each.last for each in model.requests] == [False, True, False]
    assert (await user.type("/system")).text.count("Prefer tabs.") == 1
    assert "Denied" in model.last_tool_result


async def test_system_and_tools_show_what_is_sent_and_run_no_hook(user, model, project, configure):
    (project / "AGENTS.md").write_text("```\nPrefer tabs.")
    configure('[[hooks]]\non = "run_start"\ncommand = "echo x >> ../fired"\n')
    model.script(say("ok"))
    before, tools = await user.type("/system"), await user.type("/tools")
    assert not (project / "../fired").exists()
    row = await user.chat("go")
    (request,) = model.requests
    assert before.text == (await user.type("/system")).text
    blocks = re.findall(r"(?ms)^(`{3,})text\n(.*?)\n\1$", before.text)
    assert " ".join(text for _, text in blocks).split() == request.system.split()
    listed = [line.split()[1] for line in tools.text.splitlines()[2:]]
    assert listed == [name.replace("_", r"\_") for name in request.tools]
    assert (await user.context.row()).seq == row.seq and (project / "../fired").read_text() == "x\n"


async def test_trust_is_given_to_what_was_shown(user, project):
    (project / ".treadle").mkdir()
    (file := project / ".treadle/config.toml").write_text('think = "low"\n')
    for agrees in (False, lambda: file.write_text('think = "high"\n')):
        user.agrees = agrees
        assert "not trusted" in (await user.type("/trust")).text
        assert (await user.context.next_settings()).think is None
    user.agrees = True
    await user.type("/trust")
    assert 'think = "high"' in user.asked[-1][0]
    assert (await user.context.next_settings()).think == "high"
    await user.type("/trust revoke")
    assert (await user.context.next_settings()).think is None


@pytest.mark.slow
async def test_a_goal_holds_for_one_run_and_can_join_a_live_one(user, model, gate):
    model.script(say("early"), bash("touch one"), say("done"))
    assert (await user.chat("/goal !test -e one")).text == "done"
    model.script(bash(gate.command), say("early"), bash("touch two"), say("done again"))
    await user.type("more")
    await user.until(gate.reached)
    assert (await user.type("/goal")).text == "There is no goal."
    await user.type("/goal !test -e two")
    gate.open()
    assert (await user.settled()).text == "done again"


async def test_a_side_answer_is_text_and_stays_off_the_record(user, model):
    model.script(say("done"), say("[click](http://127.0.0.1) <b>"))
    row = await user.chat("go")
    assert (await user.type("/btw why?")).text.startswith(r"\[click\]")
    assert (await user.context.row()).seq == row.seq


@pytest.mark.slow
async def test_diff_undo_and_rewind(user, model, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    for name in "ab":
        model.script(call("write", path=name, content=f"{name}\n"), say("done"))
        await user.chat(f"make {name}")
    assert "+a\n" in (await user.type("/diff")).diff
    assert "+a\n" not in (await user.type("/diff last")).diff
    undone = await user.type("/undo")
    assert (undone.draft, undone.action, (project / "b").exists()) == ("make b", "reload", False)
    await user.type("/undo redo")
    assert "| 2 | make b |" in (await user.type("/rewind")).text

    (project / "a").write_text("mine")
    user.agrees = False
    await user.type("/rewind 1")
    assert (project / "b").exists()
    user.agrees = True
    assert (await user.type("/rewind 1")).draft == "make a"
    assert (project / "a").read_text() == "mine" and not (project / "b").exists()


@pytest.mark.slow
async def test_rewind_to_a_step_asks_about_what_may_not_be_the_runs(user, model, project):
    def think(request):
        if len(turns) == 2:
            (project / "thesis.md").write_text("mine")
        return turns.pop(0)

    service = call("bash", command="echo up; sleep 60", ready="up")
    turns = [call("write", path="a", content=""), service, call("write", path="b", content="")]
    turns.append(say("done"))
    model.respond(think)
    await user.chat("go")
    listed = (await user.type("/rewind")).text.split("\n")
    (event,) = (line.split("|")[1].strip() for line in listed if "echo up" in line)
    answers = [True]
    user.agrees = lambda: answers.pop(0)
    await user.type(f"/rewind to {event}")
    assert "thesis.md (it changed while a background job ran)" in user.asked[0][0]
    assert sorted(path.name for path in project.iterdir()) == ["a", "thesis.md"]


async def test_fork_name_tree_and_stats(user, model):
    model.script(say("ok").with_usage(1000, 20, 500))
    await user.chat("unrelated")
    await user.type("/new")
    origin = await user.chat("go")
    assert "| This session | 1,000 | 50% | 20 |" in (await user.type("/stats")).text
    await user.type("/fork twig")
    await user.type("/name Second try")
    assert (await user.type("/tree")).text.split("\n")[1:4] == [
        f"  {origin.id}  completed  go",
        "*   twig  completed  Second try",
        "```",
    ]


@pytest.mark.slow
async def test_export_and_share_ask_first(user, model, project, tmp_path):
    (gh := tmp_path / "gh").write_text(f"#!/bin/sh\ncat > {tmp_path}/gist; echo the-address\n")
    gh.chmod(0o755)
    user.context.runtime.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    model.script(say("the answer"))
    await user.chat("go")
    (project / "notes.md").write_text("mine")
    user.agrees = False
    await user.type("/export notes.md")
    await user.type("/share")
    assert (project / "notes.md").read_text() == "mine" and not (tmp_path / "gist").exists()
    with pytest.raises(UsageError, match="html"):
        await user.type("/export notes.pdf")
    user.agrees = True
    await user.type("/export notes.md")
    assert "the-address" in (await user.type("/share")).text
    assert "the answer" in (project / "notes.md").read_text() == (tmp_path / "gist").read_text()
    assert (await user.type("/export run.atif.json")).exported == "atif"
    assert (project / "run.atif.json").read_text().startswith('{"schema_version":"ATIF-')


async def test_compact_leaves_it_to_the_transcript_to_say_so(user, model, project):
    Worker(model, *reads(project, 4))
    await user.chat("go")
    assert (await user.type("/compact")).text == ""
    assert len(await user.events("compacted")) == 1
    assert "no shorter" in (await user.type("/compact")).text


@pytest.mark.slow
async def test_jobs_and_compact_during_a_run(user, model, gate):
    model.script(bash(gate.command, background=True))
    model.respond(lambda request: say("waiting"))
    await user.type("go")
    await user.until(lambda: len(model.requests) == 2)
    assert "| c1 | command | running |" in (await user.type("/jobs")).text
    assert "before its next request" in (await user.type("/compact")).text


@pytest.mark.slow
async def test_mcp_names_a_server_that_fails(user, configure):
    configure('[mcp.broken]\ncommand = "false"\n')
    assert "| broken | failed | 0 |" in (await user.type("/mcp")).text


@pytest.mark.slow
async def test_a_users_command_ends(user, shorten):
    shorten("client.shell.MAX_SECONDS")
    assert "timed out" in (await user.type("!sleep 600")).text
