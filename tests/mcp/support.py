import asyncio
import json
import os
import sys
from pathlib import Path

from tests.harness import until

SMALL = str(Path(__file__).with_name("small_server.py"))


def small(*arguments, name="s", tools=(), more=""):
    """The config of one small server."""
    return f"""
[mcp.{name}]
command = {json.dumps(sys.executable)}
args = {json.dumps(["-S", SMALL, *arguments])}
env.MORE_TOOLS = {json.dumps(json.dumps(list(tools)))}
{more}
"""


def lines(path):
    return path.read_text().split() if path.exists() else []


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


async def notices(run):
    return "\n".join([e.event.text async for e in run if type(e.event).__name__ == "Notice"])
