"""`--detach` stays until the run is ready to be left."""

import socket

import pytest

from tests.harness import until
from tests.workspace.support import commit, write
from treadle.daemon.discovery import address_of
from treadle.testing import bash, say

pytestmark = pytest.mark.slow
FOR_EVER = bash("sleep 600")


@pytest.fixture
def detach(agent, model, project, home):
    commit(project, {".gitignore": "deps/\n"})
    write(project, {"deps/a": ""})
    agent.spawn("serve", "--port=0").when(lambda: address_of(home))
    usual = ["--model", model.name, "--base-url", model.url, "--session", "s", "--detach"]
    return lambda *flags: agent.cli("run", *usual, "--worktree", *flags, "go")


def test_it_shows_the_first_check_and_leaves_the_run_at_work(detach, model):
    model.script(FOR_EVER)
    done = detach("--until", "test -e deps/a && echo not yet && false")
    assert (done.code, done.out) == (0, "s\n")
    assert "copied to the worktree: deps" in done.err and "    not yet\n" in done.err


def test_a_failed_setup_is_its_failure(detach, model, configure):
    configure('[workspace]\nsetup = "sleep 1; echo no such package; false"')
    done = detach()
    assert (done.code, done.out) == (1, "s\n")
    assert "no such package" in done.err and not model.requests


def test_a_question_of_the_first_check_is_put_before_it_returns(detach, agent, model):
    model.script(say("done"))
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        done = detach("--until", f"exec 3<>/dev/tcp/127.0.0.1/{port}")
        assert done.code == 3 and f"localhost:{port}" in done.err and not model.requests
        agent.cli("answer", "s", "allow")
        until(lambda: agent.cli("sessions", "--json").json[0]["status"] == "completed")
