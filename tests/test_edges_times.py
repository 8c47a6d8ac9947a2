"""The manual's times: each equals its constant, and those that no other test lets expire do so."""

import asyncio
import pkgutil
from types import SimpleNamespace

import pytest

from tests.external_agents.test_feature import OTHER, other  # noqa: F401
from tests.harness import until
from tests.kernel.support import cell, kernels
from tests.loops.conftest import add, fire, runtime  # noqa: F401
from tests.runtime.compaction.support import sql
from tests.slash.conftest import user  # noqa: F401
from tests.teams.conftest import begin, task, team  # noqa: F401
from tests.teams.scene import step
from tests.teams.test_room import cast
from tests.test_edges import results  # noqa: F401
from tests.undo.support import Held, after, eventually, next_event
from treadle.core.errors import ModelError
from treadle.export import replay
from treadle.models.profiles import PROFILES
from treadle.models.retries import Retries
from treadle.settings import config
from treadle.store import checksums, events
from treadle.store.posts import Post
from treadle.teams import board
from treadle.testing import bash, call, fail, say
from treadle.tui import asking

pytestmark = pytest.mark.slow
MINUTE, HOUR, DAY = 60, 3600, 86_400

STATED = {
    "agents.job:WAIT_SECONDS": 10 * MINUTE,
    "app.daemon.waking:FIRST_RETRY_SECONDS": 1,
    "app.daemon.waking:LAST_RETRY_SECONDS": MINUTE,
    "app.records.replaying:LONGEST_PAUSE_SECONDS": 2,
    "app.slash.shell:MAX_SECONDS": HOUR,
    "core.next_action:GATHER_SECONDS": 1,
    "extensions.acp.link:GRACE_SECONDS": 2,
    "extensions.mcp.pool:IDLE_SECONDS": 5 * MINUTE,
    "extensions.mcp.server:HUNG_REST_SECONDS": 2 * MINUTE,
    "jobs.sandbox.quarters:IDLE_SECONDS": 5 * MINUTE,
    "jobs.sandbox.quarters:KEPT_SECONDS": 7 * DAY,
    "kernel.cells:INTERRUPT_SECONDS": 5,
    "kernel.feature:USUAL_SECONDS": 600,
    "kernel.program.clock:GRACE_SECONDS": 5,
    "kernel.program.main:SLOW_SECONDS": 1,
    "models.keys:COMMAND_SECONDS": 60,
    "runtime.recorder:SLOW_SECONDS": 1,
    "runtime.outages:ALERT_SECONDS": 10 * MINUTE,
    "runtime.outages:FOREGROUND_SECONDS": 10 * MINUTE,
    "runtime.outages:LONGEST_DELAY_SECONDS": 5 * MINUTE,
    "runtime.outages:QUICK_SECONDS": 4,
    "runtime.outages:UNATTENDED_SECONDS": DAY,
    "runtime.fallbacks:FALLBACK_AFTER_SECONDS": 30,
    "runtime.fallbacks:FALLBACK_PATIENCE_SECONDS": 5 * MINUTE,
    "server.chat.bridge:CONFIG_SECONDS": 5,
    "server.chat.bridge:FIRST_RETRY_SECONDS": 1,
    "server.chat.bridge:LAST_RETRY_SECONDS": 60,
    "server.chat.lark:Lark.pace_seconds": 1 / 4,
    "server.chat.telegram:Telegram.pace_seconds": 1,
    "settings.options:DEFAULT_CHECK_SECONDS": 30 * MINUTE,
    "store.batching:WATCH_SECONDS": 1 / 25,
    "store.devices:CODE_SECONDS": 5 * MINUTE,
    "store.postgres:PATIENCE_SECONDS": 60,
    "store.postgres_presence:BEAT_SECONDS": 1,
    "store.postgres_presence:FROZEN_SECONDS": 10,
    "store.postgres_presence:KILLED_SECONDS": 3,
    "store.postgres_presence:LOOK_SECONDS": 5,
    "store.postgres_presence:RETURN_SECONDS": 10,
    "teams.room:ANSWER_SECONDS": 5 * MINUTE,
    "tools.bash:FOREGROUND_SECONDS": 2 * MINUTE,
    "tools.bash:READY_SECONDS": 60,
    "tools.bash:STEER_AFTER_SECONDS": 2,
    "tools.web:MAX_SECONDS": 30,
    "tui.asking:READING_SECONDS": 0.4,
    "workspace.search:MAX_SECONDS": 30,
    "workspace.snapshot_cache:PATIENCE_SECONDS": 2,
    "workspace.snapshot_limits:QUIET_SECONDS": 10 * MINUTE,
}


@pytest.fixture
def shorten(monkeypatch):
    return lambda name, seconds=0.05: monkeypatch.setattr(f"treadle.{name}", seconds)


def test_each_time_is_the_manuals():
    assert {name: pkgutil.resolve_name(f"treadle.{name}") for name in STATED} == STATED


def test_each_default_time_is_the_manuals(configure, home):
    configure('mcp.m.command = "c"\nacp.a.command = "c"\nhooks = [{on = "run_end", command = "c"}]')
    loaded = config.load(home, home)
    assert (loaded.mcp["m"].start_timeout, loaded.mcp["m"].call_timeout) == (30, 600)
    assert (loaded.acp["a"].start_timeout, loaded.hooks[0].timeout) == (60, 30)
    assert loaded.kernel.idle_timeout == 300
    stalls = {name: each.stall_timeout for name, each in PROFILES.items()}
    assert [stalls.pop(name) for name in ("ollama", "vllm", "llama.cpp")] == [1800] * 3
    assert {*stalls.values()} == {300}


def test_the_wait_between_retries_doubles_to_a_minute(monkeypatch):
    monkeypatch.setattr("random.uniform", max)
    retries, error = Retries(9), ModelError("transient", "down")
    waits = [retries.delay(error, reached=True) for _ in range(10)]
    assert waits == [0.5, 1, 2, 4, 8, 16, 32, 60, 60, None]


@pytest.mark.parametrize(("seconds", "event"), [(300, "retrying"), (301, "settings_changed")])
async def test_a_fallback_takes_over_past_five_minutes(start, model, seconds, event):
    model.script(fail(429, headers={"Retry-After": str(seconds)}), say("done"))
    going = await start(fallbacks=["openai-chat/other"])
    await next_event(going, event)
    await going.stop()


async def test_a_wait_for_a_job_ends(results, shorten):  # noqa: F811
    shorten("agents.job.WAIT_SECONDS")
    job = bash(after("never"), background=True)
    _, waited, _ = await results(job, call("job", action="wait"), call("job", action="stop"))
    assert "running" in waited


async def test_a_cell_is_interrupted_and_one_that_goes_on_is_killed(results, shorten):  # noqa: F811
    shorten("kernel.feature.USUAL_SECONDS")
    slow = cell("import time\nkept = 1\ntime.sleep(1)", timeout=60)
    deafen = (
        "import signal, sys\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "next(m for n, m in sys.modules.items() if n.endswith('.clock')).GRACE_SECONDS = 0.05"
    )
    endless = cell("time.sleep(600)")
    _, timed_out, _, killed, kept = await results(
        slow, endless, cell(deafen, timeout=60), endless, cell("kept", timeout=60)
    )
    assert "Timed out after 0.05 s" in timed_out
    assert "died" in killed and kept == "1", killed


async def test_a_stop_kills_a_cell_that_ignores_it(start, model, project, home, shorten):
    shorten("kernel.cells.INTERRUPT_SECONDS")
    deaf = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    model.script(cell(deaf + "open('began', 'w')\ntime.sleep(600)"))
    going = await start()
    await eventually((project / "began").exists)
    await going.stop()
    assert (await going.wait()).status == "stopped" and not kernels(home)


async def test_a_users_command_ends(user, shorten):  # noqa: F811
    shorten("app.slash.shell.MAX_SECONDS")
    assert "timed out" in (await user.type("!sleep 600")).text


async def test_a_loops_command_ends_as_a_failure(add, fire, shorten):  # noqa: F811
    shorten("loops.commands.DEFAULT_CHECK_SECONDS")
    await add(when="sleep 600")
    fired = await fire()
    assert fired.outcome == "failed" and "timed out" in fired.text


async def test_a_seat_stops_waiting_for_an_answer(team, task, model, shorten):  # noqa: F811
    shorten("teams.room.ANSWER_SECONDS", 0)
    busy = Held(say("done"))

    def ask(request):
        until(lambda: busy.arrivals)
        return call("room", action="ask", to="worker.b", text="Tabs?")

    steps = [step(id, review=False) for id in "ab"]
    cast(model, steps, a=[ask, lambda request: busy.release() or say("done")], b=[busy])
    assert (await task()).status == "completed"
    assert "No answer yet" in team.requests("a")[1].tool_results[0]


def test_a_seat_posts_again_after_a_minute():
    post = Post("a", None, "x", at=0)
    assert board.objection([post] * 6, post, 59.9) and not board.objection([post] * 6, post, 60)


async def test_a_server_that_hung_is_tried_again(run, model, configure, project, shorten):
    shorten("extensions.mcp.server.HUNG_REST_SECONDS", 0)
    starts = project / "starts"
    configure(
        f'[mcp.s]\ncommand = "sh"\nargs = ["-c", "echo >> {starts}; exec cat >/dev/null"]\n'
        "start_timeout = 0.3"
    )
    model.script(say("done"))
    for number in range(20):
        await run(session=f"s{number}")
        if starts.exists() and len(starts.read_text()) > 1:
            return
    pytest.fail("it was started only once")


async def test_an_agent_that_ignores_a_stop_is_ended(other, start, project, shorten):  # noqa: F811
    shorten("extensions.acp.turn.GRACE_SECONDS")
    other.script([{"run": "touch began; sleep 600"}])
    going = await start(**OTHER)
    await eventually((project / "began").exists)
    await going.stop()
    assert (await going.wait()).status == "stopped"
    await eventually(lambda: not other.alive)


async def test_a_slow_snapshot_is_told_of(start, model, shorten):
    shorten("runtime.recorder.SLOW_SECONDS", 0)
    model.script(bash("touch a"), say("done"))
    going = await start()
    await next_event(going, "notice", text="taking a snapshot of the files, for undo")
    await going.wait()


async def test_a_replay_shortens_a_long_pause(results, runner, home, monkeypatch):  # noqa: F811
    await results(call("ls"))
    for seq, body in sql(home, "SELECT seq, body FROM events"):
        checksum = checksums.of_row("s", events.place(seq, seq * 3600), body)
        sql(home, f"UPDATE events SET at = seq * 3600, checksum = {checksum} WHERE seq = {seq}")
    pauses = []
    clock = SimpleNamespace(
        get_running_loop=asyncio.get_running_loop,
        sleep=lambda n: asyncio.sleep(0, pauses.append(n)),
    )
    monkeypatch.setattr(replay, "asyncio", clock)
    assert [each async for each in replay.replay(runner._runtime, "s")] and {*pauses} == {2}


def test_enter_answers_only_once_the_question_could_be_read(monkeypatch):
    now = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(asking, "time", now)
    asked = asking.Asking(SimpleNamespace(kind="ask", text="?", options=["yes"]), None, "", "")
    now.monotonic = lambda: 0.399
    assert asked.answer_for("") is None
    now.monotonic = lambda: 0.4
    assert asked.answer_for("") == "yes"
