"""An agent that plays the turns in FOLDER/script.json, and notes in FOLDER/heard what it is sent.

It uses no library, so that it starts quickly and can misbehave.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
script = json.loads((folder / "script.json").read_text())


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit()
    with (folder / "heard").open("a") as heard:
        heard.write(line)
    return json.loads(line)


def update(kind, /, **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def text(words):
    return {"type": "text", "text": words}


def permitted(call):
    kinds = ("allow_always", "allow_once", "reject_once")
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id="p", method="session/request_permission", params=params)
    while "result" not in (answer := receive()):
        pass
    return answer["result"]["outcome"].get("optionId") == "allow_once"


def make_call(step):
    command = step.get("run")
    call = step.get("call") or {"kind": "execute", "rawInput": {"command": command}}
    update("tool_call", toolCallId="t", title="work", **call)
    if step.get("ask") and not permitted({"toolCallId": "t"}):
        return update("tool_call_update", toolCallId="t", status="failed")
    done = {"rawOutput": subprocess.getoutput(command)} if command else {}
    if not step.get("unfinished"):
        update("tool_call_update", toolCallId="t", status="completed", **done)
    return None


def play(steps):
    for step in steps:
        if "say" in step:
            update("agent_message_chunk", content=text(step["say"]))
        elif "plan" in step:
            update("plan", entries=step["plan"])
        elif "wait" in step:
            receive()
            return {"result": {"stopReason": "cancelled"}}
        elif "deaf" in step:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            Path(step["deaf"]).touch()
            time.sleep(100)
        elif "exit" in step:
            sys.exit(step["exit"])
        elif "error" in step:
            return {"error": {"code": -32000, "message": step["error"]}}
        else:
            make_call(step)
    usage = {"totalTokens": 130, "inputTokens": 20, "cachedReadTokens": 100, "outputTokens": 10}
    return {"result": {"stopReason": "end_turn", "usage": usage}}


(folder / "pid").write_text(str(os.getpid()))
while True:
    request = receive()
    method, answer = request.get("method"), {"result": {}}
    if method == "initialize":
        able = {"loadSession": script["loads"]}
        answer = {"result": {"protocolVersion": 1, "agentCapabilities": able}}
    elif method == "session/new":
        session = f"theirs-{os.getpid()}"
        answer = {"result": {"sessionId": session}}
    elif method == "session/load":
        session = request["params"]["sessionId"]
        update("agent_message_chunk", content=text("a replay"))
    elif method == "session/prompt":
        answer = play(script["turns"][(folder / "heard").read_text().count('"session/prompt"') - 1])
    if method and "id" in request:
        send(id=request["id"], **answer)
