import asyncio

import treadle
from tests.undo.support import Held, after, eventually, user_texts
from treadle.daemon import supervisor
from treadle.sessions.resume import needs_resume, resume_detached
from treadle.store import log, mailbox
from treadle.testing import bash, call, fail, say


async def quiet(daemon):
    """Returns when the daemon has dealt with all mail and holds nothing."""
    while await daemon.runtime.db.read(mailbox.unnoticed) or daemon.runtime.drivers:
        await asyncio.sleep(0.005)


def leases(tx):
    return tx.one("SELECT epoch FROM sessions WHERE id = 's'")


async def test_what_came_while_it_was_down_is_acted_on(daemon, model, runner):
    model.script(call("agent", task="look"), say("done"), when="tree")
    model.script(call("ask", question="Where?"), say("seen"), when="look")
    model.script(say("one"), say("two"))
    await daemon.start("tree", id="tree")
    await daemon.start()
    await daemon.reaches("waiting", "tree")
    await daemon.reaches("completed")
    await daemon.down()
    await runner.session("tree").answer("here")
    await runner.session("s").send("more")
    await daemon.up()
    await daemon.reaches("completed", "tree", text="done")
    await daemon.reaches("completed", text="two")


async def test_mail_that_has_to_wait_wakes_a_session_once(daemon, model):
    model.script(call("ask", question="Which?"), say("done"))
    await daemon.start()
    await daemon.reaches("waiting")
    for _ in range(2):
        await daemon.post("/api/sessions/s/messages", text="also this", key="k")
    await quiet(daemon)
    before = await daemon.runtime.db.read(leases)
    await daemon.down()
    await daemon.up()
    await daemon.start(id="other")
    await daemon.reaches("waiting", "other")
    assert await daemon.runtime.db.read(leases) == before
    await daemon.post("/api/sessions/s/answer", answer="that")
    await daemon.reaches("completed")
    assert user_texts(model.requests[-1]) == ["go", "also this"]


async def test_a_run_that_a_terminal_let_go_is_left_until_it_is_handed_over(daemon, model):
    model.script(say("first"), held := Held(say("second")))
    await daemon.start()
    await daemon.reaches("completed")
    async with treadle.Runner() as terminal:
        await terminal.start("again", session="s")
        await held.reached()
    held.release()
    await daemon.post("/api/sessions/s/messages", text="hello", after=True)
    await daemon.start(id="other")
    await daemon.reaches("completed", "other")
    assert (await daemon.get("/api/sessions/s"))["status"] == "interrupted"
    model.script(say("third"))
    assert (await daemon.post("/api/sessions/s/resume"))["detached"]
    await daemon.reaches("completed", text="third")


async def test_no_wake_undoes_a_stop_a_limit_or_a_failure(daemon, model):
    model.script(call("ls"), say("done"))
    model.script(fail(401), say("recovered"), when="failing")
    await daemon.start(options={"max_steps": 1})
    await daemon.start("failing", id="failing")
    (asked,) = (await daemon.reaches("limit"))["questions"]
    await daemon.reaches("failed", "failing")
    await daemon.post("/api/sessions/s/messages", text="hurry")
    await quiet(daemon)
    await daemon.reaches("limit", questions=[asked])
    await daemon.post("/api/sessions/s/stop")
    await daemon.down()
    await daemon.up()
    await daemon.start("failing", id="other")
    await daemon.reaches("completed", "other")
    await quiet(daemon)
    assert (len(model.requests), (await daemon.get("/api/sessions/s"))["status"]) == (3, "stopped")


async def test_a_runs_secret_lasts_across_parks_and_is_never_stored(daemon, model, home):
    model.script(call("ask", question="Ready?"), bash("echo ${#A_TOKEN}"), say("done"))
    await daemon.start(env={"PATH": "/usr/bin:/bin", "A_TOKEN": "only-in-memory"})
    await daemon.reaches("waiting")
    await daemon.post("/api/sessions/s/answer", answer="yes")
    await daemon.reaches("completed")
    assert "14" in model.last_tool_result
    assert not [p for p in home.rglob("*") if p.is_file() and b"only-in-memory" in p.read_bytes()]


async def test_a_run_that_lacks_its_directory_parks_says_why_once_and_goes_on(
    daemon, model, project, configure, monkeypatch
):
    monkeypatch.setattr(supervisor, "LAST_RETRY_SECONDS", 0.01)
    provider = f'api = "openai-chat"\nbase_url = "{model.url}"\nkey_env = "OWN_KEY"\n'
    configure(f"[providers.own]\n{provider}")
    model.script(bash("touch began; " + after("go", "echo ran >> effects")), say("done"))
    await daemon.start(model="own/m", base_url=None, env={"PATH": "/bin", "OWN_KEY": "key-12345"})
    await eventually((project / "began").exists)
    await daemon.down()
    moved = project.rename(project.with_name("moved"))
    for _ in range(2):
        await daemon.down()
        await daemon.up(OWN_KEY="key-12345")
        session = await daemon.until("/api/sessions/s", lambda session: session["obstacle"])
    assert session["status"] == "waiting"
    assert "cannot work in" in session["obstacle"]
    (moved.rename(project) / "go").touch()
    await daemon.reaches("completed")
    records = await daemon.runtime.db.read(log.read, "s")
    assert sum("cannot go on" in getattr(record.event, "text", "") for record in records) == 1
    assert (project / "effects").read_text() == "ran\n"
    assert (await daemon.get("/api/sessions/s"))["obstacle"] is None


async def test_a_run_is_not_forgotten_just_after_its_obstacle_is_lifted(daemon, model, project):
    model.script(bash("touch began; " + after("go", "true")), say("done"))
    await daemon.start()
    await eventually((project / "began").exists)
    await daemon.down()
    async with treadle.Runner() as runner:
        runtime = runner._runtime
        await runtime.db.write(supervisor._record_obstacle, "s", "the disk is full", True)
        row = await runtime.db.read(needs_resume, "s")
        (await resume_detached(runtime, row, runtime.environment(project))).let_go()
    (project / "go").touch()
    await daemon.up()
    await daemon.reaches("completed")
