"""Protected files that git ignores: the checks may write them, and the model may not."""

import os
import re
import subprocess

import pytest

from tests.goals.support import write
from treadle.testing import bash, say
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.worktrees.feature import WorktreeFeature

pytestmark = pytest.mark.slow
MAKEFILE = "test:\n\tsh tests/t.sh\nMakefile: Makefile.in\n\tcp Makefile.in Makefile\n"
EDIT = "echo 'export BUILT = 1' >> Makefile.in"
WAIT = "touch began; until test -e go; do sleep 0.01; done"
FLAGS = ("go", "--mode", "auto", "--protect", "tests", "--until")


@pytest.fixture(autouse=True)
def repository(project):
    files = {"Makefile.in": MAKEFILE, "Makefile": MAKEFILE, "tests/t.sh": 'test -n "$BUILT"'}
    write(project, {".gitignore": "Makefile\n*.log\nbegan\ngo\n", "tests/old.log": "", **files})
    subprocess.run("git init -q; git add .; git commit -qm a", shell=True, cwd=project, check=True)


@pytest.fixture
def verify(run, model):
    async def verify(check, *turns, **options):
        model.script(*turns, *[say("done")] * 3)
        return await run(mode="auto", until=check, protect="tests", **options)

    return verify


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("stale", [False, True])
async def test_a_generated_makefile_that_is_rewritten_gives_no_pass(
    verify, project, stale, worktree
):
    if stale:
        write(project, {"Makefile": f"{MAKEFILE}# older\n"})
        os.utime(project / "Makefile", (1, 1))
    result = await verify("make test", bash("echo 'test: ; true' > Makefile"), worktree=worktree)
    assert result.status == "failed"
    assert "protected files differ: Makefile" in result.text


@pytest.mark.parametrize("check", ["make test", "cp Makefile.in Makefile && make test"])
@pytest.mark.parametrize("preflight", [False, True])
async def test_the_check_may_generate_its_makefile_in_every_round(verify, model, check, preflight):
    turns = bash("echo '# not yet' >> Makefile.in"), say("done"), bash(EDIT)
    assert (await verify(check, *turns, preflight=preflight)).status == "completed"
    assert len(model.requests) == 4


async def test_a_model_that_generated_the_makefile_is_told_how_to_get_a_pass(run, runner, model):
    model.script(bash(f"{EDIT}; make test"), say("done"), bash("true"))
    options = {"mode": "auto", "until": "make test", "protect": "tests"}
    await run(**options, max_steps=3)
    remedy = re.search("`(cp .*)`", model.requests[2].last)[1]
    model.script(bash(remedy), say("done"))
    assert (await (await runner.resume("s", max_steps=9)).wait()).status == "completed"


@pytest.mark.parametrize("name", ["new.log", "old.log", "$RANDOM$RANDOM.log"])
async def test_a_check_may_write_an_ignored_file_only_once_it_gets_further(verify, model, name):
    check = f"test -e a && date +%N > tests/{name} && test -e b"
    assert (
        await verify(check, bash("touch a"), say("done"), bash("touch b"))
    ).status == "completed"
    assert len(model.requests) == 4


@pytest.mark.parametrize("name", ["new.log", "old.log"])
async def test_what_one_round_plants_is_gone_in_the_next(verify, name):
    check = f"test -s tests/{name} || {{ sh code; false; }}"
    assert (await verify(check, bash(f"echo 'echo 1 > tests/{name}' > code"))).status == "failed"


def test_what_a_check_wrote_before_a_crash_costs_no_round(agent, model):
    model.script(say("done"))
    check = f"touch tests/new.log; {WAIT}"
    agent.start(*FLAGS, check, "--no-preflight").kill_when((agent.project / "began").exists)
    agent.write("go", "")
    assert agent.resume().status == "completed"
    assert len(model.requests) == 1


async def test_files_that_reach_a_worktree_after_the_baseline_are_the_users(
    verify, runner, monkeypatch
):
    async def copy_nothing(feature):
        return WorkingCopy()

    with monkeypatch.context() as patch:
        patch.setattr(WorktreeFeature, "_populate", copy_nothing)
        parked = await verify("cat tests/old.log", bash("true"), worktree=True, max_steps=1)
    assert parked.status == "limit"
    assert (await (await runner.resume("s", max_steps=9)).wait()).status == "completed"
