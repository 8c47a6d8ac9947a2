import subprocess

import pytest

from treadle.core import events as ev
from treadle.core.errors import UsageError
from treadle.core.state import NOT_INHERITED
from treadle.sessions import fork as branches
from treadle.sessions.change import rename
from treadle.sessions.queries import search_sessions
from treadle.store import jobs, log, questions, sessions
from treadle.testing import bash, call, say
from treadle.undo import operations
from treadle.undo.intervals import UndoRequest


async def test_a_fork_at_any_event_goes_on_and_repeats_no_effect(runtime, run, model, project):
    replies = iter([bash("echo x >> effects") + call("ls"), say("done")])
    model.respond(lambda request: next(replies, say("again")))
    await run("first")
    before = await runtime.db.read(log.read, "s")
    for record in before:
        fork = await branches.fork(runtime, "s", record.seq)
        assert (await run("more", session=fork.id)).text == "again"
        texts = [message.text for message in model.requests[-1].messages]
        assert ("done" in texts) == (record.seq >= _seq_of_answer(before))
    assert (project / "effects").read_text() == "x\n"
    assert await runtime.db.read(log.read, "s") == before
    assert not model.refusals


def _seq_of_answer(records):
    return next(r.seq for r in records if isinstance(r.event, ev.Reply) and r.event.text == "done")


async def test_a_fork_inherits_no_question_and_only_the_conversations_notes(
    runtime, run, model, state
):
    model.script(call("todo", items=[{"text": "one"}]), call("ask", question="which?"))
    assert (await run()).status == "waiting"
    allowed = ev.Noted("fetch.private.intranet", True)
    await runtime.db.write(lambda tx: log.append(tx, sessions.acquire(tx, "s", None), [allowed]))
    row = await branches.fork(runtime, "s", id="f")
    forked = await state("f")
    assert (row.status, row.origin, list(forked.notes)) == ("stopped", "s", ["todo"])
    assert forked.history[-1].text == NOT_INHERITED
    assert not await runtime.db.read(questions.open_under, "f")
    assert not await runtime.db.read(jobs.under, "f")
    assert await runtime.db.read(questions.open_under, "s")


async def test_a_fork_cannot_undo_its_origins_runs(runtime, run, model, project):
    model.script(call("write", path="made", content="x"), say("done"))
    await run()
    await branches.fork(runtime, "s", id="f")
    with pytest.raises(UsageError, match="no runs to undo"):
        await operations.undo(runtime, "f", UndoRequest())
    assert (project / "made").exists()


@pytest.mark.slow
async def test_a_fork_of_a_worktree_gets_its_own(runtime, run, model, project):
    subprocess.run("git init -q; git commit -qm a --allow-empty", shell=True, cwd=project)
    write = [call("write", path=name, content="x") for name in "ab"]
    model.script(write[0], say("done"), write[1], say("done"))
    await run(worktree=True)
    await branches.fork(runtime, "s", id="f")
    assert (await run(session="f", cwd=None)).status == "completed"
    trees = runtime.home / "worktrees"
    files = {str(path.relative_to(trees)) for path in trees.glob("*/work/[ab]")}
    assert files == {"s/work/a", "f/work/a", "f/work/b"}
    assert not list(project.glob("[ab]"))


@pytest.mark.parametrize(("at", "id"), [(0, None), (99, None), (1, "s"), (1, "a b")])
async def test_a_refused_fork_stores_nothing(runtime, run, model, at, id):
    model.script(say("done"))
    await run()
    with pytest.raises(UsageError):
        await branches.fork(runtime, "s", at, id)
    assert len(await runtime.db.read(sessions.roots)) == 1


async def test_a_name_finds_and_continues_its_session_and_is_unique(runtime, run, model):
    model.respond(lambda request: say("ok"))
    await run()
    await run(session="other")
    await rename(runtime, "s", "Old name")
    await rename(runtime, "old NAME", "Größe  fix")
    assert (await run(session="grösse fix")).session == "s"
    assert [hit.excerpt for hit in await search_sessions(runtime, "GRÖSSE")] == ["Größe fix"]
    assert not await search_sessions(runtime, "old name")
    for title in ("größe FIX", "s", " ", "a\x1bb", "x" * 81):
        with pytest.raises(UsageError):
            await rename(runtime, "other", title)


async def test_search_reads_turns_calls_children_and_forks(runtime, run, model):
    model.script(call("agent", task="dig"), say("It is 100% Über_done"), when="start")
    model.script(call("read", path="src/lexer.py"), say("词法分析器"), when="dig")
    await run("start")
    await branches.fork(runtime, "s", 2, "early")

    async def found(text):
        return [(hit.row.id, hit.session) for hit in await search_sessions(runtime, text)]

    assert await found("über_DONE 100%") == [("s", "s")]
    assert await found("lexer.py") == await found("分析") == [("s", "s~c1")]
    assert await found("start") == [("early", "early"), ("s", "s")]
    assert await found("i_ 1%0") == await found("'; --") == []
    with pytest.raises(UsageError):
        await found("  ")


async def test_the_tree_puts_each_fork_under_its_origin(runtime, run, model):
    model.respond(lambda request: say("ok"))
    await run()
    await run(session="alone")
    for origin, id in (("s", "a"), ("a", "b"), ("s", "c")):
        await branches.fork(runtime, origin, id=id)
    placed = branches.lineage(await runtime.db.read(sessions.roots))
    expected = [(0, "alone"), (0, "s"), (1, "c"), (1, "a"), (2, "b")]
    assert [(depth, row.id) for depth, row in placed] == expected


@pytest.mark.slow
async def test_a_sessions_name_and_what_a_search_sees(results_of, runner):
    frame = len('{"path": "')
    await results_of(call("ls", path="x" * (200 - frame - 7) + " inside" + " beyond"))
    here = runner._runtime
    assert await search_sessions(here, "inside") and not await search_sessions(here, "beyond")
    assert (await rename(here, "s", "é" * 80)).title == "é" * 80
    with pytest.raises(UsageError, match="1 to 80"):
        await rename(here, "s", "é" * 81)
