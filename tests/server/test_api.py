import asyncio
import hmac
import io
import json
import sys

import pytest

from treadle.server import events
from treadle.server.application import MAX_BODY_BYTES
from treadle.testing import bash, call, say


async def test_a_run_is_started_answered_once_and_listed(daemon, model, project, runner):
    model.script(bash("echo ran >> effects"), say("done"))
    assert await daemon.start(mode="ask") == {"id": "s"}
    (question,) = (await daemon.reaches("waiting"))["questions"]
    again = daemon.usual | {"id": "s", "prompt": "more"}
    assert (await daemon.ask("POST", "/api/sessions", again))[0] == 409
    body = {"answer": "allow", "question": question["id"]}
    racing = [daemon.ask("POST", "/api/sessions/s/answer", body) for _ in range(3)]
    assert sorted(status for status, _ in await asyncio.gather(*racing)) == [200, 409, 409]
    await daemon.reaches("completed", text="done")
    assert (project / "effects").read_text() == "ran\n"
    assert await daemon.get("/api/sessions") == await runner.sessions()
    async with daemon.http.get("/metrics") as response:
        assert 'treadle_sessions{status="completed"} 1.0' in await response.text()


async def test_only_the_user_is_heard(daemon, home):
    async def status(path="/api/sessions", **headers):
        return (await daemon.ask("GET", path, headers=headers))[0]

    assert (home / "token").stat().st_mode & 0o777 == 0o600
    for wrong in ("", "Bearer", "Bearer é", f"Basic {daemon.token}", f"Bearer {daemon.token}x"):
        assert await status(Authorization=wrong) == 401
    assert await status("/metrics", Authorization="") == 401
    assert await status("/healthz", Authorization="") == 200
    for host in ("other.example", "localhost.other.example", "[", "localhost:x"):
        assert await status(Host=host) == 403
    for origin in ("null", "http://other.example", "http://127.0.0.1:1", "http://["):
        assert await status(Origin=origin) == 403
    assert await status(Origin=daemon.url) == 200
    assert await status(Host="Box.Example", Origin="https://box.example") == 200
    assert await status(Host="box.example", Origin="https://box.example:8443") == 403


async def test_bad_requests_get_an_error_in_json_and_store_nothing(daemon):
    good = daemon.usual | {"prompt": "go"}
    bodies = [{}, good | {"mdoe": "ask"}, good | {"cwd": "."}, good | {"options": {"x": 1}}]
    for data in [*map(json.dumps, bodies), b"{", b'{"prompt": "\xff"}']:
        status, reply = await daemon.ask("POST", "/api/sessions", data=data)
        assert status == 400 and reply["error"]
    huge = io.BytesIO(b" " * (MAX_BODY_BYTES + 1))
    assert (await daemon.ask("POST", "/api/sessions", data=huge))[0] == 413
    assert (await daemon.ask("PUT", "/api/sessions"))[0] == 405
    for path in ("/api/sessions/x", "/api/sessions/x/events", "/api/loops/x", "/nothing"):
        assert (await daemon.ask("GET", path))[0] == 404
    assert (await daemon.ask("POST", "/api/sessions/x/messages", {"text": "hi"}))[0] == 404
    assert await daemon.get("/api/sessions") == []


async def test_a_stream_goes_on_from_the_last_id_and_has_only_its_own(daemon, model, monkeypatch):
    monkeypatch.setattr(events, "KEEP_ALIVE_SECONDS", 0.01)
    model.script(call("agent", task="look"), say("done"))
    model.script(say("seen"), when="look")
    await daemon.start()
    seen, ids = [], []
    while not seen or seen[-1]["type"] != "run_ended":
        headers = {"Last-Event-ID": str(len(seen))}
        async with daemon.http.get("/api/sessions/s/events", headers=headers) as stream:
            while (frame := await stream.content.readuntil(b"\n\n")).startswith(b":"):
                pass
        id, data = frame.strip().split(b"\n")
        ids.append(int(id.removeprefix(b"id: ")))
        seen.append(json.loads(data.removeprefix(b"data: ")))
    assert ids == [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert {event["session"] for event in seen} == {"s"}
    async with daemon.http.get(f"/api/sessions/s/events?after={len(seen)}") as stream:
        assert await stream.content.readline() == b": keep-alive\n"


async def test_a_signed_webhook_fires_a_loop_whose_finding_is_settled_once(daemon, model, project):
    model.script(call("report", key="k", text="CI is red"), say("done"))
    options = {"model": model.name, "base_url": model.url}
    loop = {"name": "ci", "prompt": "look", "cwd": str(project), "options": options}
    added = await daemon.post("/api/loops", **loop, trigger={"type": "webhook"})
    shown = (await daemon.get("/api/loops/ci"))["loop"]
    assert (await daemon.ask("PUT", "/api/loops/ci", shown | {"prompt": "see"}))[0] == 200
    signature = hmac.new(added["trigger"]["secret"].encode(), b"red", "sha256").hexdigest()
    headers = {"Authorization": "", "X-Hub-Signature-256": f"sha256={signature}"}
    assert (await daemon.ask("POST", "/hooks/ci", data=b"other", headers=headers))[0] == 401
    for outcome in ("queued", "duplicate"):
        reply = await daemon.ask("POST", "/hooks/ci", data=b"red", headers=headers)
        assert reply == (202, {"outcome": outcome})
    (item,) = await daemon.until("/api/inbox", bool)
    assert (await daemon.get(f"/api/sessions/{item['session']}"))["detached"]
    await daemon.post(f"/api/inbox/{item['id']}/dismiss", reason="known")
    assert (await daemon.ask("POST", f"/api/inbox/{item['id']}/claim"))[0] == 409


@pytest.mark.slow
async def test_schemathesis_finds_no_fault(daemon, model, tmp_path):
    model.respond(lambda request: say("done"))
    await daemon.start()
    (tmp_path / "hooks.py").write_text(HOOKS)
    (tmp_path / "schemathesis.toml").write_text('hooks = "hooks.py"\n')
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{daemon.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {daemon.token}", "--seed=1", "--max-examples=10"),
        # A schema cannot say which directories, models and durations exist.
        *("--exclude-checks=positive_data_acceptance", "--phases=coverage,fuzzing"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()


# No generated request may name a real directory or session, so none starts a run or adds a loop.
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and isinstance(cwd := case.body.get("cwd"), str):
        case.body["cwd"] = cwd and cwd + "/no-such-directory"
    if isinstance(case.body, dict) and isinstance(case.body.get("session"), str):
        case.body["session"] = "no-such-session"
    if case.path.endswith("/events") and isinstance(case.query, dict):
        if case.query.get("follow", True) in (True, "true"):
            case.query["follow"] = "false"
"""
