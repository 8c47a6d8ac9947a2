"""Kills the real process at every commit and effect boundary.

    for agent in crashes(model, tmp_path, lambda agent: agent.run("go")):
        assert agent.finish("go").status == "completed"
        assert agent.read("effects") == "once\\n"

`Forked` is also a cheap `Agent` for any test that needs many processes.
"""

import asyncio
import atexit
import functools
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import Agent, Process, until
from treadle.jobs.client import JobClient


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("launcher.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="/",
        text=True,
    )
    atexit.register(server.communicate)
    return server


def _ask(request):
    print(json.dumps(request), file=_server().stdin, flush=True)
    return json.loads(_server().stdout.readline())


class _Child:
    """As much of `Popen` as `Process` uses."""

    def __init__(self, **request):
        self.pid = _ask(request)
        self.returncode = None
        until(lambda: self.poll() is not None or self._leads_its_group(), "a fork")

    def _leads_its_group(self):
        try:
            return os.getpgid(self.pid) == self.pid
        except ProcessLookupError:
            return False

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(self.pid)
        return self.returncode

    def wait(self, patience=None):
        until(lambda: self.poll() is not None, "the process to end")
        return self.returncode


class _Fork(Process):
    def __init__(self, arguments, cwd, folder, env, stdin):
        self.cwd = cwd
        name = folder / os.urandom(4).hex()
        self._out, self._err = name.with_suffix(".out"), name.with_suffix(".err")
        files = {name: stdin or b"", self._out: b"", self._err: b""}
        for path, content in files.items():
            path.write_bytes(content)
        self.popen = _Child(arguments=arguments, cwd=str(cwd), env=env, files=[*map(str, files)])


class Forked(Agent):
    """An `Agent` with a home and a project of its own, whose processes start in milliseconds.

    Set `die_at`, and its next process kills itself at that boundary, counted from 0.
    A first argument that ends in `.py` is run as a program, in place of the command line.
    """

    def __init__(self, model, parent):
        folder = Path(tempfile.mkdtemp(dir=parent)).resolve()
        (folder / "project").mkdir()
        super().__init__(model, folder / "project", folder)
        self.home = folder / "home"
        self.die_at = None

    def spawn(self, *arguments, env=None, stdin=None):
        env = os.environ | {"TREADLE_HOME": str(self.home)} | (env or {})
        if self.die_at is not None:
            env["DIE_AT"], self.die_at = str(self.die_at), None
        self._processes.append(
            _Fork([*map(str, arguments)], self.project, self._folder, env, stdin)
        )
        return self._processes[-1]

    @property
    def latest(self):
        return self._processes[-1]

    @property
    def killed(self):
        """Whether any of its processes has died of SIGKILL."""
        return any(process.popen.poll() == -signal.SIGKILL for process in self._processes)

    def finish(self, prompt, *flags):
        """Resumes the run, or starts it again if the crash came before it was stored."""
        resumed = self.resume()
        return self.run(prompt, *flags) if "there is no session" in resumed.err else resumed

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
        if keys := [path.name for path in self.home.glob("jobs/[!.]*")]:
            asyncio.run(self._stop_jobs(keys))

    async def _stop_jobs(self, keys):
        job_client = JobClient(self.home / "jobs")
        await asyncio.gather(*(job_client.job(key).stop() for key in keys))
        await job_client.close()


def crashes(model, parent, act, *, prepare=None, first=0, stride=1):
    """Yields a fresh agent for each boundary, killed there by `act`, which returns its process.

    `prepare` brings the agent to where `act` begins. The last agent passed every boundary alive.
    """
    for boundary in itertools.count(first, stride):
        with Forked(model, parent) as agent:
            if prepare:
                prepare(agent)
            agent.die_at = boundary
            process = act(agent).wait()
            # Pytest shows this when a trial fails.
            print(f"boundary {boundary}: {process.err.strip()}")
            assert process.code == -signal.SIGKILL or boundary > first, "nothing was killed"
            yield agent
            assert model.refusals == []
        if process.code != -signal.SIGKILL:
            return
