"""What must not reach the remote."""

import pytest

from tests.pull_requests.conftest import CHECK, commit
from tests.pull_requests.github import git
from treadle import TreadleError
from treadle.testing import bash, call

pytestmark = pytest.mark.slow

SECRET = "q8Zr4Tn0Lw7Vx2Kd9Hs5Bj3M"


@pytest.fixture
def env_file(github, project):
    commit(project, "Ignore", **{".gitignore": ".env\n"})
    git(project, "push")
    (project / ".env").write_text(f"PAYMENT_KEY={SECRET}\n")


async def test_an_ignored_file_that_the_run_committed_is_not_pushed(github, env_file, work):
    adding = "echo 42 > answer; test -s .env && git add -f .env && git commit -m Mine"
    await (await work(adding)).pull_request()
    assert SECRET not in git(github.remote, "log", "-p", "--all")


async def test_a_secret_that_the_run_copied_is_not_pushed(github, env_file, work):
    session = await work("echo 42 > answer; cp .env settings.txt")
    with pytest.raises(TreadleError, match=r"credential.*\n.*settings\.txt") as refusal:
        await session.pull_request()
    assert not github.pushes() and SECRET not in str(refusal.value)
    await work("echo PAYMENT_KEY= > settings.txt")
    await session.pull_request()
    assert SECRET not in git(github.remote, "log", "-p", "--all")


async def test_a_value_that_the_remote_has_already_is_no_secret(github, env_file, work, project):
    commit(project, "Give a default", defaults=f"{SECRET}\n")
    git(project, "push")
    await (await work("echo 42 > answer; cp .env settings.txt")).pull_request()
    assert len(github.pushes()) == 1


async def test_a_forced_push_that_did_not_arrive_needs_force_again(github, start, model):
    model.script(bash("echo 0 > answer"), call("give_up", reason="It cannot be done"))
    await (run := await start(mode="auto", worktree=True, until=CHECK)).wait()
    (github.remote / "refuse-pre").touch()
    with pytest.raises(TreadleError, match="declined"):
        await run.session.pull_request(force=True)
    (github.remote / "refuse-pre").unlink()
    with pytest.raises(TreadleError, match="the last run failed"):
        await run.session.pull_request()
    assert not github.pushes()
