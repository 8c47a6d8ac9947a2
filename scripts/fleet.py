"""`make fleet`: starts both servers and two workers on loopback, and kills a worker in mid-run."""

import shlex
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.fleet.rig import Fleet, TemporalServer, git
from tests.harness import until
from tests.servers import PostgresServer
from treadle.testing import ScriptedModel, bash, say

THINKING_SECONDS = 3


def demonstrate(fleet: Fleet, model: ScriptedModel) -> None:
    model.script(
        bash("echo begun in $PWD > story"),
        bash("echo finished in $PWD >> story").with_delay(THINKING_SECONDS),
        say("The story is written."),
    )
    workers = {home: fleet.worker(home) for home in ("one", "two")}
    print("Two workers are up, each with a home of its own. The model is scripted.")
    flags = ["--model", model.name, "--base-url", model.url, "--mode", "full"]
    fleet.cli("run", "--fleet", "--session", "demo", *flags, "Write a story in two steps.")
    until(lambda: len(model.requests) > 1, "the first step")
    (home,) = (home for home, worker in workers.items() if '"demo"' in worker.err)
    workers[home].signal(signal.SIGKILL).wait()
    print(f"Worker {home} did the first step, and has been killed with kill -9.")
    until(lambda: git(fleet.remote, "branch", "--list", "treadle/demo"), "the result")
    print("The other went on from its snapshot. The branch treadle/demo has this story:\n")
    print(fleet.file("demo", "story"))
    fleet.worker(home)


def main() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="treadle-fleet-")))
        postgres = stack.enter_context(PostgresServer())
        temporal = stack.enter_context(TemporalServer(folder))
        fleet = stack.enter_context(Fleet(folder, postgres.url(), temporal))
        demonstrate(fleet, stack.enter_context(ScriptedModel()))
        if sys.stdin.isatty():
            url = shlex.quote(postgres.url())
            print(f"\nTo use this fleet from another shell:\n  export TREADLE_DATABASE_URL={url}")
            with suppress(KeyboardInterrupt, EOFError):
                input("Enter stops the servers and deletes their data. ")


if __name__ == "__main__":
    try:
        main()
    except pytest.skip.Exception as missing:
        sys.exit(f"error: {missing}")
