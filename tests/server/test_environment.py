"""A run keeps its environment and its workspace, whichever process carries it on."""

import json
import os
import shutil

import pytest

from tests.server.test_supervisor import after, eventually
from treadle.daemon import supervisor
from treadle.testing import bash, call, fail, say

KEY, OTHER_KEY = "key-of-the-shell", "key-of-the-daemon"
TOKEN = "hunter2-staging"
PROVIDER = '[providers.own]\napi = "openai-chat"\nbase_url = "{}"\nkey_env = "OWN"\n'
READY = call("ask", question="Ready?")


def shell(**variables):
    return dict(os.environ) | variables


async def restarted_while_parked(daemon, submitted, **restarted):
    await daemon.start(**submitted)
    await daemon.reaches("waiting")
    await daemon.down()
    await daemon.up(**restarted)
    await daemon.post("/api/sessions/s/answer", answer="yes")


async def credentials_question(daemon, session="s"):
    def asked(result):
        return [each["text"] for each in result["questions"] if each["kind"] == "limit"]

    result = await daemon.until(
        f"/api/sessions/{session}/result", lambda r: r["status"] == "waiting" and asked(r)
    )
    return asked(result)[0]


async def test_a_run_has_its_own_values_after_the_daemon_restarts_with_others(daemon, model):
    model.script(READY, bash('echo "$AWS_PROFILE/$KUBECONFIG/$TERM/$GH_TOKEN."'), say("done"))
    submitted = {"mode": "auto", "env": shell(AWS_PROFILE="staging", TERM="old", GH_TOKEN=TOKEN)}
    await restarted_while_parked(daemon, submitted, AWS_PROFILE="prod", KUBECONFIG="p", TERM="new")
    await daemon.reaches("completed")
    assert "staging//new/." in model.last_tool_result


@pytest.mark.parametrize(
    "way_back",
    [
        "restart",
        "allow",
        *(pytest.param(way, marks=pytest.mark.slow) for way in ("resume", "offer")),
    ],
)
async def test_a_changed_credential_parks_the_run_until_it_is_back_or_accepted(
    daemon, model, project, home, way_back
):
    model.script(READY, bash('echo "$DEPLOY_TOKEN" > used'), say("done"))
    own = shell(DEPLOY_TOKEN=TOKEN)
    await restarted_while_parked(daemon, {"env": own}, DEPLOY_TOKEN="hunter2-prod")
    assert "DEPLOY_TOKEN is different" in await credentials_question(daemon)
    assert "DEPLOY_TOKEN is different" in json.dumps(await daemon.get("/api/inbox"))
    assert len(model.requests) == 1
    if way_back == "restart":
        await daemon.down()
        await daemon.up(DEPLOY_TOKEN=TOKEN)
    elif way_back == "resume":
        await daemon.post("/api/sessions/s/resume", env=own)
    elif way_back == "offer":
        await daemon.post("/api/environment", env=own)
    else:
        await daemon.post("/api/sessions/s/answer", answer="allow")
    await daemon.reaches("completed")
    used = "hunter2-prod" if way_back == "allow" else TOKEN
    assert (project / "used").read_text() == f"{used}\n"
    assert "DEPLOY_TOKEN" not in json.dumps(await daemon.get("/api/inbox"))
    assert b"hunter2" not in (home / "environments/s.json").read_bytes()


@pytest.mark.slow
async def test_a_credential_that_the_sandbox_lets_through_parks_the_run(daemon, model, configure):
    configure('[sandbox]\nenv = ["NPM_TOKEN"]\n')
    model.script(READY)
    submitted = {"mode": "auto", "env": shell(NPM_TOKEN=TOKEN, GH_TOKEN=TOKEN)}
    await restarted_while_parked(daemon, submitted)
    assert "with: NPM_TOKEN is gone." in await credentials_question(daemon)
    await daemon.post("/api/sessions/s/answer", answer="deny")
    await daemon.reaches("stopped")


@pytest.mark.slow
async def test_a_run_parks_before_a_command_leaves_the_sandbox_without_its_credentials(
    daemon, model, project
):
    model.script(bash('echo "$GH_TOKEN" > used', unsandboxed=True), say("done"))
    own = shell(GH_TOKEN=TOKEN)
    await restarted_while_parked(daemon, {"mode": "auto", "env": own})
    assert "GH_TOKEN is gone" in await credentials_question(daemon)
    await daemon.start(id="other", env=own, base_url="http://127.0.0.1:1")
    await daemon.reaches("completed")
    assert (project / "used").read_text() == f"{TOKEN}\n"


@pytest.mark.slow
@pytest.mark.parametrize(("now", "said"), [({}, "gone"), ({"OWN": OTHER_KEY}, "different")])
async def test_no_request_is_made_with_another_key(daemon, model, configure, now, said):
    configure(PROVIDER.format(model.url))
    model.script(READY, say("done"))
    submitted = {"model": "own/m", "base_url": None, "mode": "auto", "env": shell(OWN=KEY)}
    await restarted_while_parked(daemon, submitted, **now)
    assert f"OWN is {said}" in await credentials_question(daemon)
    await daemon.post("/api/sessions/s/resume", env=shell(OWN=KEY))
    await daemon.reaches("completed")
    assert {each.headers["authorization"] for each in model.requests} == {f"Bearer {KEY}"}


@pytest.mark.slow
@pytest.mark.parametrize("body", [{}, {"env": {"OWN": OTHER_KEY}}], ids=["page", "shell"])
async def test_a_refused_key_is_replaced_with_no_question(daemon, model, configure, body):
    configure(PROVIDER.format(model.url))
    await daemon.down()
    await daemon.up(**({} if body else {"OWN": OTHER_KEY}))
    model.script(fail(401), say("done"))
    await daemon.start(model="own/m", base_url=None, env=shell(OWN=KEY))
    await daemon.reaches("failed")
    await daemon.post("/api/sessions/s/resume", **body)
    await daemon.reaches("completed")
    assert model.requests[-1].headers["authorization"] == f"Bearer {OTHER_KEY}"


@pytest.mark.slow
async def test_a_run_of_the_last_release_takes_the_present_environment(daemon, model, home):
    model.script(READY, bash("echo $STAGE"), say("done"))
    await daemon.start()
    await daemon.reaches("waiting")
    await daemon.down()
    shutil.rmtree(home / "environments")
    await daemon.up(STAGE="present")
    await daemon.post("/api/sessions/s/answer", answer="yes")
    await daemon.reaches("completed")
    assert "present" in model.last_tool_result


@pytest.mark.slow
def test_resume_from_another_shell_and_children_have_the_runs_values(agent, model):
    model.script(READY, call("agent", task="look around"), say("done"), say("done"))
    model.script(bash("echo $STAGE > seen"), say("looked"), when="look around")
    assert agent.run("go", env={"STAGE": "staging-area"}).status == "waiting"
    agent.cli("answer", "s", "yes")
    assert agent.resume(env={"STAGE": "prod"}).status == "completed"
    assert agent.read("seen") == "staging-area\n"
    assert "staging-area" not in agent.cli("export", "s").out


@pytest.mark.slow
async def test_a_firing_has_the_environment_that_its_loop_was_added_with(
    daemon, model, agent, project
):
    model.script(bash("echo $STAGE > ran"), say("done"))
    flags = ["--model", model.name, "--base-url", model.url, "--when", "echo $STAGE > checked"]
    env = {"STAGE": "own", "GH_TOKEN": TOKEN}
    added = agent.spawn(
        "loop", "add", "l", "go", "--every", "1d", "--mode", "full", *flags, env=env
    )
    await eventually(lambda: added.popen.poll() is not None)
    await daemon.post("/api/loops/l/run")
    await eventually(lambda: len(model.requests) == 2)
    assert (agent.read("checked"), agent.read("ran")) == ("own\n", "own\n")


@pytest.mark.parametrize("fate", ["renamed", pytest.param("replaced", marks=pytest.mark.slow)])
async def test_a_run_parks_while_its_workspace_is_gone(daemon, model, project, monkeypatch, fate):
    monkeypatch.setattr(supervisor, "FIRST_RETRY_SECONDS", 0.01)
    wait = bash("touch began; " + after("go", "true"))
    model.script(wait, call("write", path="notes.md", content="x"), say("done"))
    await daemon.start()
    await eventually((project / "began").exists)
    moved = project.rename(project.with_name("moved"))
    if fate == "replaced":
        project.mkdir()
    (moved / "go").touch()
    await daemon.reaches("waiting")
    assert f"cannot work in {project}" in json.dumps(await daemon.get("/api/inbox"))
    assert not (project.exists() if fate == "renamed" else os.listdir(project))
    moved.rename(project)
    await daemon.reaches("completed")
    assert (project / "notes.md").read_text() == "x"
    assert "cannot work in" not in json.dumps(await daemon.get("/api/inbox"))


@pytest.mark.slow
async def test_a_child_parks_with_its_root_while_the_workspace_is_gone(daemon, model, project):
    wait = bash("touch began; " + after("go", "true"))
    model.script(call("agent", task="look around"), say("done"), say("done"))
    model.script(wait, call("write", path="a", content="x"), say("looked"), when="look around")
    await daemon.start(mode="auto")
    await eventually((project / "began").exists)
    moved = project.rename(project.with_name("moved"))
    (moved / "go").touch()
    await daemon.reaches("waiting")
    assert not project.exists()
    moved.rename(project)
    await daemon.reaches("completed")
    assert (project / "a").read_text() == "x"


@pytest.mark.slow
async def test_an_accepted_value_holds_for_a_loops_later_runs(daemon, model, agent):
    await daemon.down()
    model.script(bash("echo $DEPLOY_TOKEN >> used"), say("done"))
    flags = ["--model", model.name, "--base-url", model.url, "--mode", "full"]
    agent.cli("loop", "add", "l", "go", "--every", "1d", *flags, env={"DEPLOY_TOKEN": TOKEN})
    await daemon.up(DEPLOY_TOKEN="rotated-token")
    for asks in (True, False):
        await daemon.post("/api/loops/l/run")
        history = await daemon.until("/api/loops/l/history", lambda each: each[0]["session"])
        session = history[0]["session"]
        if asks:
            assert "DEPLOY_TOKEN is different" in await credentials_question(daemon, session)
            await daemon.post(f"/api/sessions/{session}/answer", answer="allow")
        await daemon.reaches("completed", session)
    assert agent.read("used") == "rotated-token\n" * 2
