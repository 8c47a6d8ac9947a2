"""A program that posts its standard input. Run as a job, a webhook is as durable as a command.

It answers as a hook's command does.
"""

import asyncio
import json
import os
import sys

from treadle.util import http

# The URL and the headers may be secret, and any user can read a process's arguments.
VARIABLE = "TREADLE_WEBHOOK"


def serve() -> None:
    url, headers, proxy = json.loads(os.environ[VARIABLE])
    try:
        sys.exit(asyncio.run(_post(url, headers, proxy)))
    except (OSError, ValueError) as error:
        print(error if isinstance(error, OSError) else type(error).__name__)
        sys.exit(1)


async def _post(url: str, headers: dict[str, str], proxy: str | None) -> int:
    async with http.request(url, headers, sys.stdin.buffer.read(), proxy=proxy) as response:
        piece = await response.read()
        status = 0 if 200 <= response.status < 300 else 2 if response.status == 403 else 1
        if status == 1:
            print("HTTP", response.status, end=" ", flush=True)
        # The keeper bounds the output and the time.
        while piece:
            sys.stdout.buffer.write(piece)
            piece = await response.read()
    return status
