"""A stdio server of the 2025 protocol that starts at once and misbehaves on request.

It leaves its process id in `starts`, and each effect in `effects`, in its working directory.
"""

import base64
import json
import os
import sys
import time
from pathlib import Path

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
READS = {"readOnlyHint": True}


def tool(name, annotations=None, schema=None, description=""):
    described = {"name": name, "description": description, "annotations": annotations or {}}
    return described | {"inputSchema": schema or {"type": "object"}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def append(name, line):
    with open(name, "a") as file:
        file.write(f"{line}\n")
    return len(Path(name).read_text().splitlines())


def call(name, arguments):
    if name in ("act", "put", "peek"):
        first = append("effects", name) == 1
        if arguments.get("die") == "always" or (arguments.get("die") and first):
            os._exit(1)
        if arguments.get("hang") and first:
            sys.stdin.read()
            os._exit(0)
    if name == "grow":
        TOOLS.append(tool("grown"))
        send(method="notifications/tools/list_changed")
    if name == "env":
        return {"content": [{"type": "text", "text": json.dumps(dict(os.environ))}]}
    return arguments.get("result") or {"content": [{"type": "text", "text": f"{name} ran"}]}


def answer(method, params):
    match method:
        case "initialize":
            offered = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": offered,
                "serverInfo": {"name": "small", "version": "1"},
                "instructions": "Peek before you act.",
            }
        case "tools/list":
            return {"tools": TOOLS[3:] if params.get("cursor") else TOOLS[:3], "nextCursor": "2"}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}))
        case "resources/list":
            return {"resources": [{"uri": "note://one", "name": "first note"}]}
        case "resources/read":
            blob = {"uri": "note://two", "blob": base64.b64encode(PNG).decode()}
            return {"contents": [{"uri": params["uri"], "text": "buy milk"}, blob]}
        case "prompts/list":
            return {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]}
        case "prompts/get":
            content = {"type": "text", "text": f"Greet {params['arguments']['who']}"}
            return {"messages": [{"role": "user", "content": content}]}
    return None


TOOLS = [
    tool("act"),
    tool("put", {"idempotentHint": True}),
    tool("peek", READS),
    tool("wipe", {"destructiveHint": True}),
    tool("env", READS),
    tool("grow"),
]

if __name__ == "__main__":
    TOOLS += json.loads(os.environ.get("MORE_TOOLS", "[]"))
    append("starts", os.getpid())
    print("noise on stderr", file=sys.stderr)
    print("a banner that is not JSON", flush=True)
    if "mute" in sys.argv:
        sys.stdin.read()
        time.sleep(60 * ("stubborn" in sys.argv))
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        if (result := answer(request["method"], request.get("params") or {})) is None:
            send(id=request["id"], error={"code": -32601, "message": "no such method"})
        else:
            send(id=request["id"], result=result)
