"""The real `treadle` command, in a real process, as the tests drive it."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

PATIENCE = 60
# For the `refused` mark: each API's words for a request that is larger than the window.
OVERFLOWS = ("prompt is too long", "context window", "maximum context length", "input token count")
# Run options under which nothing is compacted.
WIDE = {"context_window": 10**8}


def until(condition, what="a condition"):
    """Waits for a condition and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def refusals_of(model):
    """Why a scripted model refused requests, or silently dropped their reasoning."""
    dropped = (each for request in model.requests for each in request.outcome.dropped.items())
    return model.refusals + [
        f"dropped {path}, signed for another {cause}" for path, cause in dropped
    ]


class Process:
    """One command. After `wait` it has `code`, `out`, `err` and, with --json, its result."""

    def __init__(self, argv, cwd, folder, env=None, stdin=None):
        self.cwd = cwd
        name = folder / os.urandom(4).hex()
        self._out, self._err = name.with_suffix(".out"), name.with_suffix(".err")
        name.write_bytes(stdin or b"")
        with name.open() as given, self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                argv,
                cwd=cwd,
                env=os.environ | (env or {}),
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def events(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def result(self):
        events = self.events
        assert events and events[-1]["type"] == "result", self.err
        return SimpleNamespace(**events[-1])

    def __getattr__(self, name):
        if name in ("status", "text", "usage", "questions", "session"):
            return getattr(self.result, name)
        raise AttributeError(name)

    def wait(self):
        self.code = self.popen.wait(PATIENCE)
        assert "Traceback" not in self.err, self.err
        return self

    def when(self, condition=None, *, exists=None):
        """Waits, while the process lives, for a condition or for a file in the project."""
        holds = condition or (self.cwd / exists).exists
        until(lambda: holds() or self.popen.poll() is not None, exists or "a condition")
        assert holds(), f"it ended first:\n{self.out}\n{self.err}"
        return self

    def signal(self, number):
        """Signals the whole process group, as a terminal does."""
        os.killpg(self.popen.pid, number)
        return self

    def kill_when(self, condition=None, *, exists=None):
        return self.when(condition, exists=exists).signal(signal.SIGKILL).wait()


class Agent:
    """Runs go to the session `s` in `full` mode, unless the test's own flags say otherwise."""

    def __init__(self, model, project, folder):
        self.model = model
        self.project = project
        self.program = [sys.executable, "-m", "treadle"]
        self._folder = folder
        self._processes = []

    def spawn(self, *arguments, env=None, stdin=None):
        argv = [*self.program, *map(str, arguments)]
        self._processes.append(Process(argv, self.project, self._folder, env, stdin))
        return self._processes[-1]

    def cli(self, *arguments, **options):
        return self.spawn(*arguments, **options).wait()

    def start(self, prompt, *flags, **options):
        model = ["--model", self.model.name, "--base-url", self.model.url]
        usual = [*model, "--session", "s", "--mode", "full", "--json"]
        return self.spawn("run", *usual, *flags, prompt, **options)

    def run(self, prompt, *flags, **options):
        return self.start(prompt, *flags, **options).wait()

    def resume(self, *flags, session="s", **options):
        return self.cli("resume", session, "--json", *flags, **options)

    def log(self, session="s"):
        return self.cli("show", session, "--json").events

    def read(self, name):
        return (self.project / name).read_text()

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def close(self):
        for process in self._processes:
            if process.popen.poll() is None:
                process.signal(signal.SIGKILL).popen.wait()


def together(calls):
    """One reply that makes all these calls."""
    first, *rest = calls
    return sum(rest, first)
