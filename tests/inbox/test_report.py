import shutil

import pytest

import treadle
from tests.frozen.tour import PRICE
from tests.workspace.support import commit, git
from treadle.inbox.report import daemon_notice, report
from treadle.store import alerts, sessions
from treadle.testing import bash, call, fail, say
from treadle.work import ChangeSize


@pytest.fixture
async def parked(run, model):
    model.script(call("ask", question="Which?"), say("done"))
    assert (await run("go", session="s")).status == "waiting"


async def interrupted(runner):
    return [entry.text for entry in (await report(runner._runtime, 0)).interrupted]


async def test_an_answered_run_stays_in_the_report_until_it_is_resumed(parked, runner):
    assert await interrupted(runner) == []
    await runner.session("s").answer("this")
    (text,) = await interrupted(runner)
    assert text.endswith("treadle resume s")
    await (await runner.resume("s")).wait()
    assert await interrupted(runner) == []


async def test_a_run_of_the_daemon_is_listed_only_for_an_obstacle(parked, runner):
    await runner.session("s").answer("this")
    await runner._runtime.db.write(sessions.set_detached, "s")
    assert await interrupted(runner) == []
    await runner._runtime.db.write(sessions.set_obstacle, "s", "no API key")
    assert await interrupted(runner) == ["no API key"]


async def test_a_dead_daemon_is_named_with_what_it_holds_up(start, model, runtime):
    model.script(say("Late.").with_delay(60))
    run = await start()
    runtime.drivers["s"].let_go()
    assert (await run.wait()).status == "interrupted"
    assert await daemon_notice(runtime) == ""
    await runtime.db.write(sessions.set_detached, "s")
    assert "holds up 1 run: treadle service start" in await daemon_notice(runtime)
    (entry,) = (await report(runtime, 0)).interrupted
    assert entry.next_command == "treadle service start"


async def test_a_parked_run_has_its_question_and_the_way_on(parked, runner):
    (entry,) = (await report(runner._runtime, 0)).parked
    assert (entry.text, entry.next_command) == ("Which?", "treadle resume s")


async def test_a_stopped_run_is_listed_too(parked, runner):
    await runner.session("s").stop()
    found = await report(runner._runtime, 0)
    assert [entry.session for entry in found.stopped] == ["s"] and "Stopped" in found.sections()


@pytest.mark.slow
async def test_work_that_waits_to_be_merged_comes_first(run, model, project, runtime):
    commit(project, {"a": "1\n"})
    model.script(say("Hello."), when="Greet")
    model.script(bash("echo 2 > a"), say("Done."))
    await run("Greet", session="chat")
    await run(worktree=True)
    assert (await report(runtime, 0)).sections()["Completed, with no check"][0].startswith("s · ")


async def completed(runner):
    return (await report(runner._runtime, 0)).completed


@pytest.mark.slow
async def test_a_branch_has_its_size_cost_state_and_next_command(
    run, model, project, runner, configure, shorten
):
    shorten("models.retries.FIRST_DELAY_SECONDS", 0.01)
    configure(PRICE)
    commit(project, {"a": "1\n2\n"})
    model.script(fail(500), fail(500), bash("echo 3 > a; seq 3 > b"), say("Done."))
    result = await run(worktree=True, until="true", mode="auto")
    (entry,) = await completed(runner)
    assert (entry.branch, entry.size, entry.retries) == ("treadle/s", ChangeSize(2, 4, 2), 2)
    assert entry.cost_usd == result.usage.cost_usd > 0
    lines = (await report(runner._runtime, 0)).sections()["Completed and checked"]
    assert lines[1].startswith("  verified · treadle/s · 2 files +4 -2 · $")
    assert lines[2] == "  next: treadle merge s"
    await runner.session("s").merge()
    (entry,) = await completed(runner)
    assert (entry.state, entry.size.files, entry.next_command) == ("merged", 2, "treadle show s")


@pytest.mark.slow
@pytest.mark.parametrize(("inspected", "state"), [(20, "merged"), (0, "unchecked")])
async def test_git_is_asked_only_about_the_latest(
    run, model, project, runner, monkeypatch, inspected, state
):
    monkeypatch.setattr("treadle.inbox.entries.MAX_INSPECTED", inspected)
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), say("Done."))
    await run(worktree=True, mode="auto")
    git(project, "merge", "treadle/s")
    assert (await completed(runner))[0].state == state


@pytest.mark.slow
async def test_each_run_in_a_checkout_has_its_own_size_and_marks(run, model, project, runner, home):
    commit(project, {"a": "1\n2\n", "gone": "x\n"})
    first = [bash("seq 9 > new; rm gone"), call("write", path="b", content="b\n")]
    first += [bash("seq 3 > new; touch tmp"), bash("rm tmp"), say("One.")]
    model.script(*first, say("Two."), bash("echo 3 >> a"), say("Three."), say("Four."))
    await run(mode="auto")
    (project / "mine").write_text("the user's\n")
    await run()
    await run()
    await runner.session("s").fork(id="f")
    await run(session="f")
    await runner.session("s").undo()
    found = await completed(runner)
    sizes = [ChangeSize(3, 4, 1), ChangeSize(), ChangeSize(1, 1, 0), ChangeSize()]
    assert [each.size for each in found] == sizes
    assert [each.marks for each in found] == [[], [], ["undone"], ["fork of s"]]
    assert [each.state for each in found] == ["unchecked"] * 3 + ["empty"]
    assert found[0].next_command == "treadle diff s"
    assert [each.superseded for each in found] == [True, True, False, False]
    assert found[0].details[0].startswith("after a later run: unchecked")
    assert "Three." in (await report(runner._runtime, 0)).sections()["Undone"][0]
    await runner.session("s").undo(redo=True)
    assert not any(each.undone for each in await completed(runner))
    shutil.rmtree(home / "snapshots")
    async with treadle.Runner() as later:
        assert (await completed(later))[0].size is None


@pytest.mark.slow
async def test_an_outage_and_a_compaction_are_counted(run, model, runner, shorten):
    shorten("runtime.outages.QUICK_SECONDS", 0)
    shorten("runtime.outages.SHORTEST_DELAY_SECONDS", 0.01)
    model.script(fail(500), fail(500), fail(500), *[say("Long. " * 400)] * 2, say("A summary."))
    await run()
    await run()
    assert (await runner.session("s").compact()).status == "compacted"
    found = await completed(runner)
    assert [(each.retries, each.compactions) for each in found] == [(3, 0), (0, 1)]


async def test_a_log_that_has_not_grown_is_not_read_again(run, model, runner, monkeypatch):
    model.script(say("Done."))
    await run()
    before = await completed(runner)
    monkeypatch.delattr("treadle.inbox.runs.select_events")
    assert await completed(runner) == before


@pytest.mark.slow
async def test_an_entry_has_the_answer_and_why_to_look_before_merging(run, model, project, runner):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a; touch a.orig"), say("Raised.\n\n```commit\nRaise a\n```"))
    await run(worktree=True, mode="auto")
    commit(project, {"a": "3\n"})
    first, _, *rest = (await report(runner._runtime, 0)).sections()["Completed, with no check"]
    assert first.endswith(" · Raised.")
    assert rest == [
        "  a merge would conflict in: a",
        "  new, and perhaps stray: a.orig",
        "  next: treadle diff s",
    ]
    await runner.session("s").discard()
    assert (await completed(runner))[0].cautions == []


@pytest.mark.slow
@pytest.mark.parametrize("discards", [True, False])
async def test_a_failure_waits_no_longer_once_its_work_is_settled(
    run, model, project, runner, discards
):
    commit(project, {"a": "1\n"})
    model.script(bash("echo 2 > a"), call("give_up", reason="Too hard"))
    assert (await run(worktree=True, mode="auto", until="false")).status == "failed"
    await runner._runtime.db.write(alerts.file, "s", "failed", "The run has failed")
    assert len((await report(runner._runtime, 0)).waiting) == 1
    session = runner.session("s")
    await (session.discard() if discards else session.merge(force=True))
    assert (await report(runner._runtime, 0)).waiting == []
