"""A fork server for the real command line, which can make a process kill itself at a boundary.

It imports Treadle once, and answers each JSON line on its input with one on its output. A boundary
is the instant before or after a commit, a request for a keeper, or a step of changing a file.
"""

import itertools
import json
import os
import runpy
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module

from treadle.cli.main import COMMANDS, main
from treadle.jobs.launcher import Launcher
from treadle.store.sqlite import Sqlite

BOUNDARIES = [
    (Sqlite, "_commit"),
    (Launcher, "request"),
    *((os, name) for name in ("pwrite", "ftruncate", "replace")),
]
# A run imports these on first use, which each fork would pay for again.
PRELOADED = ("genai_prices", "treadle.util.http")


def die_at(fatal):
    passed = itertools.count()

    def boundary(name):
        if next(passed) == fatal:
            os.write(2, f"killed {name}\n".encode())
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(function, name):
        def call(*args, **kwargs):
            boundary(f"before {name}")
            result = function(*args, **kwargs)
            boundary(f"after {name}")
            return result

        return call

    for owner, name in BOUNDARIES:
        setattr(owner, name, counted(getattr(owner, name), name))


def become(arguments, cwd, env, files):
    os.setsid()
    os.chdir(cwd)
    for number, path in enumerate(files):
        os.dup2(descriptor := os.open(path, os.O_RDWR), number)
        os.close(descriptor)
    sys.stdin = os.fdopen(0)
    if fatal := env.pop("DIE_AT", None):
        die_at(int(fatal))
    os.environ.clear()
    os.environ.update(env)
    if arguments and arguments[0].endswith(".py"):
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.argv = ["treadle", *arguments]
        main()


def fork(request):
    if pid := os.fork():
        return pid
    code = 0
    try:
        become(**request)
    except SystemExit as exit:
        code = exit.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)


def poll(pid):
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


if __name__ == "__main__":
    for module in (*PRELOADED, *(f"treadle.cli.{name}" for name in COMMANDS.values())):
        import_module(module)
    requests = os.fdopen(0, closefd=False)
    for request in map(json.loads, requests):
        print(json.dumps(poll(request) if isinstance(request, int) else fork(request)), flush=True)
