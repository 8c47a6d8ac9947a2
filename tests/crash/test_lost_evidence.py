"""Whatever becomes of a part of the home, nothing that ran is taken for not having run."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.crash.harness import Forked
from tests.harness import until
from tests.jobs.support import GATE, open_keepers, shell
from treadle.jobs.job import settle
from treadle.testing import bash, call, say

EFFECT = f"echo once >> effects; {GATE}; echo all of the output"
slow = pytest.mark.slow


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        yield agent


def let_jobs_end(agent):
    agent.write("go", "")
    until(lambda: not list(agent.home.glob("jobs/*/stop")), "the keepers to leave")


def remove_jobs(agent):
    let_jobs_end(agent)
    subprocess.run("rm -r jobs/*", shell=True, cwd=agent.home, check=True)


@slow
def test_a_command_whose_record_was_removed_is_a_question(agent, model):
    model.script(bash(EFFECT), say("done"))
    agent.start("go", "--mode", "auto").kill_when(exists="effects")
    (folder,) = (job for job in agent.home.glob("jobs/[!.]*") if "-" not in job.name)
    agent.write("go", "")
    until((folder / "status").exists)
    shutil.rmtree(folder)
    (question,) = agent.resume().questions
    assert question["kind"] == "unknown-outcome" and "record" in question["text"]
    assert agent.read("effects") == "once\n"


@slow
def test_a_stop_does_not_say_that_it_never_started(agent, model):
    model.script(bash(EFFECT))
    agent.start("go").kill_when(exists="effects")
    remove_jobs(agent)
    agent.cli("stop", "s")
    (result,) = (each for each in agent.log() if each["type"] == "tool_result")
    assert "never started" not in result["text"] and "did not run" not in result["text"]


@pytest.mark.parametrize("copying", ["cp -a", "cp -R"])
async def test_a_ticket_that_comes_back_from_a_copy_proves_nothing(home, project, copying):
    async with open_keepers(home / "jobs") as job_client:
        job = job_client.job(job_client.reserve())
        assert settle(job.state()) == "start"
        subprocess.run(f"{copying} jobs copy", shell=True, cwd=home, check=True)
        await job.start(shell("sleep 0.02", project))
        await job.wait_gone()
        subprocess.run(f"rm -r jobs; {copying} copy jobs", shell=True, cwd=home, check=True)
        assert settle(job.state()) == "ask"
        await job.stop()
        assert await job.wait() is None


@slow
def test_a_check_whose_record_was_removed_is_lost(agent, model):
    model.script(say("done"), say("again"), say("again"), say("again"))
    check = f"test -e first || {{ touch first; exit 1; }}; {EFFECT}"
    agent.start("go", "--until", check).kill_when(exists="effects")
    remove_jobs(agent)
    agent.resume()
    assert any("lost" in each.get("text", "") for each in agent.log())


@slow
def test_a_hook_whose_record_was_removed_does_not_run_again(agent, model):
    agent.home.mkdir()
    (agent.home / "config.toml").write_text(f'[[hooks]]\non = "after_call"\ncommand = "{EFFECT}"')
    model.script(call("write", path="a", content="x"), say("done"))
    agent.start("go").kill_when(exists="effects")
    remove_jobs(agent)
    assert agent.resume().status == "completed"
    assert agent.read("effects") == "once\n" and "lost" in model.last_tool_result


@slow
@pytest.mark.parametrize("removed", ["jobs/*", "kernels/*"])
def test_a_cell_whose_record_was_removed_does_not_run_again(agent, model, removed):
    agent.home.mkdir()
    (agent.home / "config.toml").write_text("[kernel]\nidle_timeout = 1")
    model.script(call("python", code=f"import os; os.system({EFFECT!r})"), say("done"))
    agent.start("go", "--tools", "python").kill_when(exists="effects")
    let_jobs_end(agent)
    subprocess.run(f"rm -r {removed}", shell=True, cwd=agent.home, check=True)
    assert agent.resume().status == "completed"
    assert agent.read("effects") == "once\n" and "not run again" in model.last_tool_result


@slow
def test_a_store_from_an_older_copy_asks_before_it_repeats_a_command(agent, model, tmp_path):
    def copy(source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)

    def back_up(request):
        if not (tmp_path / "copy.db").exists():
            copy(agent.home / "store.db", tmp_path / "copy.db")
        return bash("echo once >> effects")

    model.script(back_up, say("done"))
    assert agent.run("go").status == "completed"
    copy(tmp_path / "copy.db", agent.home / "store.db")
    (question,) = agent.resume().questions
    assert "begun once already" in question["text"] and agent.read("effects") == "once\n"


@pytest.mark.parametrize(
    ("left", "told"),
    [
        (b"", "only 0 of its 18 bytes"),
        pytest.param(b"all of the outpux\n", "was changed", marks=slow),
        pytest.param(None, "is gone", marks=slow),
    ],
)
def test_the_model_is_told_of_damage_to_the_output(agent, model, left, told):
    model.script(bash(EFFECT), say("done"))
    agent.start("go").kill_when(exists="effects")
    let_jobs_end(agent)
    (output,) = agent.home.glob("jobs/*/output")
    output.unlink() if left is None else output.write_bytes(left)
    assert agent.resume().status == "completed"
    assert told in model.last_tool_result and "[no output]" not in model.last_tool_result
