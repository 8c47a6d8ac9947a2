"""A program that posts its standard input. Run as a job, a webhook is as durable as a command.

It uses only the standard library, and answers as a hook's command does.
"""

import json
import os
import shutil
import sys
from http.client import HTTPException
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

# The URL and the headers may be secret, and any user can read a process's arguments.
VARIABLE = "TREADLE_WEBHOOK"


def main() -> int:
    url, headers, proxy = json.loads(os.environ[VARIABLE])
    # With no handler for redirects, the headers reach only the host that the user named.
    opener = OpenerDirector()
    proxies = {"http": proxy, "https": proxy} if proxy else {}
    for handler in (ProxyHandler(proxies), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    try:
        response = opener.open(Request(url, sys.stdin.buffer.read(), headers))
        status = 0 if 200 <= response.status < 300 else 2 if response.status == 403 else 1
        if status == 1:
            print("HTTP", response.status, end=" ", flush=True)
        # The keeper bounds the output and the time.
        shutil.copyfileobj(response, sys.stdout.buffer)
    except (OSError, HTTPException, ValueError) as error:
        print(getattr(error, "reason", type(error).__name__))
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
