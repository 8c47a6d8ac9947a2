import asyncio
import os
import resource
import shlex
import signal
import stat
import subprocess
import sys

import pytest

from tests.jobs.support import GATE, linux_only, pid_in, ps, runs, shell, until
from treadle.core.errors import StoreError, ToolError
from treadle.jobs import wakeup_reader
from treadle.jobs.client import JobClient
from treadle.jobs.job import Exit, JobState, Launch, settle


@pytest.fixture(autouse=True)
def no_recheck(monkeypatch):
    """Every wait in this file has to be woken by the bell."""
    monkeypatch.setattr(wakeup_reader, "RECHECK_SECONDS", 3600)


@pytest.mark.parametrize(
    ("facts", "settlement"),
    [
        (JobState(reserved=True), "start"),
        (JobState(), "ask"),
        (JobState(claimed=True), "ask"),
        (JobState(claimed=True, alive=True), "watch"),
        (JobState(claimed=True, held=True), "watch"),
        (JobState(claimed=True, alive=True, exit=Exit("exited", 0)), "collect"),
    ],
)
def test_the_recovery_table(facts, settlement):
    assert settle(facts) == settlement


@pytest.mark.parametrize(
    ("command", "said", "printed"),
    [
        ("echo a; echo b >&2; echo c", "exit status 0", "a\nb\nc\n"),
        ("exit 3", "exit status 3", ""),
        ("kill -TERM $$", "killed by SIGTERM", ""),
        ("kill -KILL 0", "killed by SIGKILL", ""),
        ("yes | head -1", "exit status 0", "y\n"),
        ("kill -TERM $PPID; kill -HUP $PPID; echo on", "exit status 0", "on\n"),
        ("exec >&- 2>&-; exit 4", "exit status 4", ""),
    ],
)
async def test_the_real_ending_and_output_are_recorded(start, command, said, printed):
    job = await start(command)
    ending = await job.wait()
    assert (str(ending), ending.ok) == (said, said == "exit status 0")
    assert job.tail(100).text == printed


async def test_what_cannot_start_says_why(job_client, project):
    gone, missing = job_client.job("gone"), job_client.job("missing")
    await gone.start(shell("true", project / "gone"))
    await missing.start(Launch(["no-such-program"], project, {}))
    assert str(await gone.wait()) == f"never started: No such file or directory: {project}/gone"
    assert "no-such-program" in str(await missing.wait())


async def test_output_is_shown_as_it_comes_in_whole_characters(start, project):
    shown = []
    job = await start(rf"printf 'a\303'; {GATE}; printf '\251\303'")
    waiting = asyncio.create_task(job.wait(shown.append))
    await until(lambda: shown == ["a"])
    assert job.read(0, 100) == ("a", 0, 1)
    (project / "go").touch()
    await waiting
    assert "".join(shown) == "aé\ufffd"
    assert job.read(0, 2) == ("a", 0, 1)
    assert job.tail(2) == ("\ufffd", 3, 4)


async def test_cancelling_a_wait_and_closing_leave_the_command_running(start, job_client, project):
    job = await start(f"{GATE}; echo done")
    waiting = asyncio.create_task(job.wait())
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    await job_client.close()
    assert waiting.cancelled()
    assert job.state() == JobState(claimed=True, alive=True, held=True)
    (project / "go").touch()
    assert (await job.wait()).ok


@pytest.mark.slow
@pytest.mark.parametrize(
    "child",
    [
        "sleep 300",
        pytest.param("setsid sleep 300", marks=linux_only),
        pytest.param("setsid sleep 300 199>&- >&- 2>&-", marks=linux_only),
    ],
)
async def test_a_timeout_leaves_no_survivors(start, project, child):
    job = await start(f"{child} & echo $! > pid; wait", timeout=0.5)
    assert str(await job.wait()) == "timed out after 0.5 s"
    assert not runs(await pid_in(project / "pid"))


@pytest.mark.slow
async def test_a_stop_asks_first_and_then_kills(start, project):
    job = await start("trap 'echo asked' TERM; echo $$ > pid; while :; do sleep 0.05; done")
    pid = await pid_in(project / "pid")
    await asyncio.gather(job.stop(), job.stop())
    assert not runs(pid)
    assert str(await job.wait()) == "stopped"
    assert job.tail(1000).text.count("asked") == 1


@pytest.mark.slow
async def test_leftovers_run_past_the_status_and_the_deadline_until_stopped(start, project):
    job = await start(f"({GATE}; echo late; sleep 300) & echo $! > pid; exit 2", timeout=0.5)
    assert await job.wait() == Exit("exited", 2, leftovers=True)
    await until(lambda: job.age() > 0.7)
    (project / "go").touch()
    assert await job.wait_printed("late")
    await job.stop()
    await job.wait_gone()
    assert not runs(await pid_in(project / "pid"))
    assert str(await job.wait()) == "exit status 2"


async def test_a_stop_before_the_start_wins_for_good(job_client, start, project):
    job_client.job("one").reserve()
    await job_client.job("one").stop()
    job = await start("touch effect")
    assert str(await job.wait()) == "never started: it was stopped first"
    assert not (project / "effect").exists()


async def test_input_reaches_only_a_job_that_asked_for_it(start):
    deaf = await start("cat; sleep 300", key="deaf")
    with pytest.raises(ToolError, match="takes no input"):
        deaf.send("x")
    job = await start('read a; echo "got $a"; read b; echo "got $b"', stdin=True)
    job.send("één\n")
    assert await job.wait_printed("got één")
    job.send("two\n")
    assert (await job.wait()).ok
    assert job.tail(100).text == "got één\ngot two\n"


async def test_input_that_nobody_reads_never_blocks(start):
    job = await start("sleep 300", stdin=True)
    with pytest.raises(ToolError, match=r"only the first \d+ of 5000000 bytes"):
        job.send("x" * 5_000_000)


async def test_files_are_private_and_hold_no_environment(job_client, start, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    job = await start('echo "${#TOKEN}"; sleep 300', stdin=True)
    assert await job.wait_printed("7")
    paths = [path for path in job_client.folder.rglob("*") if not path.is_symlink()]
    assert job.output_path in paths
    for path in [job_client.folder, *paths]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        assert not path.is_file() or b"hunter2" not in path.read_bytes()


@linux_only
async def test_nothing_of_the_runner_reaches_the_keeper(start, project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    with open(project / "private", "w") as private:
        os.set_inheritable(private.fileno(), True)
        job = await start("cat /proc/$PPID/environ; ls -l /proc/$PPID/fd; ls -m /proc/$$/fd; true")
        await job.wait()
    printed = job.tail(10_000).text
    assert "keeper.lock" in printed
    assert "hunter2" not in printed and "private\n" not in printed
    assert printed.endswith("\n0, 1, 199, 2\n")


async def test_many_jobs_cost_no_descriptors_and_large_requests_arrive_whole(start, monkeypatch):
    await (await start("true")).wait()
    before = len(os.listdir("/dev/fd"))
    monkeypatch.setenv("LARGE", "x" * 70_000)
    command = "read; echo ${#LARGE}"
    jobs = await asyncio.gather(*(start(command, f"j{n}", stdin=True) for n in range(30)))
    waits = asyncio.gather(*(job.wait() for job in jobs))
    await asyncio.sleep(0)
    assert len(os.listdir("/dev/fd")) <= before
    for job in jobs:
        job.send("\n")
    await waits
    assert {job.tail(100).text for job in jobs} == {"70000\n"}


async def test_a_dead_helper_is_replaced(start, project):
    first = await start(f"echo $PPID > keeper; {GATE}")
    helper = int(ps("ppid", await pid_in(project / "keeper")))
    os.kill(helper, signal.SIGKILL)
    await until(lambda: not runs(helper))
    await start("touch go", key="two")
    assert (await first.wait()).ok


async def test_closing_leaves_no_process_of_the_helper(start, job_client, project):
    job = await start(f"echo $PPID > keeper; {GATE}")
    helper = ps("ppid", await pid_in(project / "keeper"))

    def children():
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
        return [pid for pid, parent in map(str.split, listing.splitlines()) if parent == helper]

    # The job's keeper, and the one that waits for the next request.
    await until(lambda: len(children()) == 2)
    processes = [helper, *children()]
    await job.stop()
    await job_client.close()
    await until(lambda: not any(map(runs, processes)))


async def test_a_home_keeps_its_name_until_its_claims_are_lost(job_client, tmp_path):
    name = job_client.home
    assert JobClient(job_client.folder).home == name
    job_client.folder.rename(tmp_path / "elsewhere")
    assert job_client.home != name


@pytest.mark.parametrize("key", ["", "..", "../x", "a/b", ".home", "a b"])
async def test_a_key_cannot_name_another_path(job_client, key):
    with pytest.raises(StoreError, match="not the key of a job"):
        job_client.job(key)


async def test_a_home_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot write to"):
        JobClient(tmp_path / "file" / "jobs").job("one")


@linux_only
async def test_a_command_goes_on_when_its_output_cannot_be_stored(start):
    limit = "import resource as r, sys; r.prlimit(int(sys.argv[1]), r.RLIMIT_FSIZE, (999, 999))"
    job = await start(f"{shlex.join([sys.executable, '-c', limit])} $PPID; seq 100000")
    assert str(await job.wait()) == "exit status 0 (the output is cut short: File too large)"


@linux_only
async def test_output_that_found_no_room_is_stored_once_there_is_some(start, project):
    """The sandbox's proxy answers through its output, so a loss there stalls every command."""
    job = await start(
        "echo $PPID > keeper; until test -e go; do sleep 0.01; done; "
        "echo an answer; until test -e end; do sleep 0.01; done"
    )
    keeper = await pid_in(project / "keeper")
    before = resource.prlimit(keeper, resource.RLIMIT_FSIZE)
    resource.prlimit(keeper, resource.RLIMIT_FSIZE, (3, before[1]))
    (project / "go").touch()
    await until(lambda: job.tail(100).text == "an ")
    resource.prlimit(keeper, resource.RLIMIT_FSIZE, before)
    await until(lambda: job.tail(100).text == "an answer\n")
    (project / "end").touch()
    assert str(await job.wait()) == "exit status 0"


async def test_what_a_command_uses_counts_among_the_runners_children(job_client, start, project):
    """`time` and the benchmark see only the processes that somebody has waited for."""
    touched = 40_000_000
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    # In small pieces, which no system serves with huge pages.
    filling = f"[b'x' * 400 + b'%d' % each for each in range({touched // 400})]"
    job = await start(f'echo $PPID > keeper; {sys.executable} -ISc "{filling}"')
    assert (await job.wait()).ok
    keeper = await pid_in(project / "keeper")
    await until(lambda: not ps("stat", keeper))
    await job_client.close()
    faults = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before
    assert faults > touched / resource.getpagesize()
