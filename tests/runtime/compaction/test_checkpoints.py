import pytest

from tests.runtime.compaction.support import Worker, reads, sql
from treadle.core import state as st
from treadle.runtime.compaction import compactor
from treadle.store import log
from treadle.store.database import row_checksum
from treadle.testing import bash, call


@pytest.fixture
def load(runner):
    return lambda: runner._runtime.db.read(log.load, "s")


@pytest.fixture
async def whole(run, runner, model, project):
    """The fold over every event of a session that was compacted twice or more."""
    Worker(model, call("todo", items=[{"text": "a"}]), *reads(project, 6, size=8000))
    await run(context_window=8000)
    return st.fold(await runner._runtime.db.read(log.read, "s"))


async def test_loading_starts_at_the_checkpoint_and_equals_the_whole_fold(whole, load, home):
    sql(home, "DELETE FROM events WHERE seq < (SELECT seq FROM checkpoints)")
    assert await load() == whole


async def test_a_checkpoint_that_is_damaged_or_of_another_shape_is_ignored(whole, load, home):
    ((body,),) = sql(home, "SELECT body FROM checkpoints")
    older = body.replace(b'"notes":', b'"facts":')
    for damaged in (b"\xff", b"[]", body[:-9], body.replace(b"SUMMARY", b"GIBBERS")):
        sql(home, "UPDATE checkpoints SET body = ?", damaged)
        assert await load() == whole
    checksum = row_checksum("s", log.FOLD_VERSION, older)
    sql(home, "UPDATE checkpoints SET body = ?, checksum = ?", older, checksum)
    assert await load() == whole


async def test_a_side_question_sees_the_compacted_history(whole, runner, model, home):
    assert (await runner.session("s").consult("what now?")).status == "completed"
    assert "SUMMARY-" in model.requests[-1].text
    assert sql(home, "SELECT session FROM checkpoints") == [("s",)]


@pytest.mark.slow
async def test_old_files_and_jobs_are_forgotten(run, load, model, project, monkeypatch):
    monkeypatch.setattr(st, "REMEMBERED_FILES", 2)
    monkeypatch.setattr(compactor, "REMEMBERED_JOBS", 1)
    jobs = [
        turn
        for id in ("c1", "c3")
        for turn in (bash("sleep 0.3; echo hi", background=True), call("job", action="wait", id=id))
    ]
    Worker(model, *jobs, *reads(project, 8, size=8000))
    await run(context_window=8000)
    state = await load()
    assert list(state.jobs) == ["c3"]
    assert not [topic for topic in state.notes if topic.startswith("job.c1.")]
    assert len(state.seen) <= 4 and str(project / "f7") in state.seen
