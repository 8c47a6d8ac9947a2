"""A whole fleet on loopback: Temporal, a git remote, and workers that each have a home."""

import asyncio
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.harness import Process, until
from tests.servers import CACHE, free_port
from treadle.app.wiring import open_runtime
from treadle.sessions import start
from treadle.sessions.caller import CallerResources

TREADLE = [sys.executable, "-m", "treadle"]


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def publish(project, remote):
    """Makes the project a repository whose one commit is on its `origin`."""
    git(project, "init", "--quiet", "--bare", remote)
    git(project, "init", "--quiet", "--initial-branch=main")
    (project / "README").write_text("hello\n")
    git(project, "add", "--all")
    git(project, "commit", "--message", "Begin")
    git(project, "remote", "add", "origin", remote)
    git(project, "push", "origin", "main")


class TemporalServer:
    """The development server, with no UI, which is also what would look for updates."""

    def __init__(self, folder):
        pytest.importorskip("temporalio")
        self._program = CACHE / "temporal/bin/temporal"
        if not self._program.exists():
            pytest.skip("needs Temporal, which .ci/fleet installs")
        self._folder, self._port = folder, free_port()
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self._port), "--db-filename", self._folder / "temporal.db"]
        self._process = Process(command, self._folder, self._folder)
        self._process.when(self._listens)
        return self

    def __exit__(self, *exception):
        self._process.signal(signal.SIGKILL).popen.wait()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


class Fleet:
    def __init__(self, folder, database_url, temporal):
        self.folder = folder.resolve()
        self.project, self.remote = self.folder / "project", self.folder / "remote.git"
        self.env = {"TREADLE_DATABASE_URL": database_url, "TREADLE_TEMPORAL": temporal.address}
        self._processes = []

    def __enter__(self):
        self.project.mkdir(exist_ok=True)
        publish(self.project, self.remote)
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            if process.popen.poll() is None:
                process.signal(signal.SIGKILL).popen.wait()

    def spawn(self, *arguments, home="laptop"):
        env = self.env | {"TREADLE_HOME": str(self.folder / home)}
        self._processes.append(Process([*TREADLE, *arguments], self.project, self.folder, env))
        return self._processes[-1]

    def cli(self, *arguments):
        return self.spawn(*arguments).wait()

    def worker(self, home, *flags, wait=True):
        worker = self.spawn("worker", *flags, home=home)
        return worker.when(lambda: '"working"' in worker.err) if wait else worker

    def runtime(self):
        """A submitter's, in this process."""
        return open_runtime(self.folder / "laptop", os.environ | self.env)

    async def submit(self, runtime, model, id, prompt="go", **options):
        usual = {"model": model.name, "base_url": model.url, "mode": "full", "fleet": True}
        caller = CallerResources()
        driver = await start.start(runtime, prompt, id, self.project, usual | options, caller)
        await driver.left()

    def file(self, id, path):
        """As the session's branch on the remote has it."""
        return git(self.remote, "show", f"treadle/{id}:{path}")


async def soon(condition, what="a condition"):
    return await asyncio.to_thread(until, condition, what)
