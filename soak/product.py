"""The real `treadle`, forked from a server that has imported it: daemon, API and commands."""

import ctypes
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import treadle
from soak.clock import speed_up
from soak.sabotage import SAFEGUARDS
from treadle.cli.main import main
from treadle.daemon.discovery import address_of, token_of

# Importing these anew after each kill would take most of the night.
PRELOADED = """
    app attempts cleanup cli client export goals inbox jobs kernel loops models policy runtime
    sandbox server sessions subagents teams tools transcript undo work workspace worktrees
"""
PR_SET_CHILD_SUBREAPER = 36
PAUSE_SECONDS = 0.05
PATIENCE_SECONDS = 180

_forks = multiprocessing.get_context("forkserver")
# Starting a process collects the exit codes of all the others, so threads take turns.
_turn = threading.Lock()


class Abandoned(Exception):
    """The night is over, and whoever still waits gives up."""


class Output(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def killed(self) -> bool:
        return self.code == -signal.SIGKILL


class Process:
    def __init__(self, arguments: tuple[str, ...], without: Collection[str], *logs: Path) -> None:
        self._process = _forks.Process(target=_become, args=(arguments, without, logs))
        with _turn:
            self._process.start()
        self.pid = self._process.pid

    def wait(self, seconds: float = PATIENCE_SECONDS) -> int | None:
        """Returns the exit code, or None if it still runs."""
        multiprocessing.connection.wait([self._process.sentinel], seconds)
        with _turn:
            return self._process.exitcode

    def end(self, how: signal.Signals = signal.SIGKILL) -> int | None:
        if self.wait(0) is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, how)
        return self.wait()


class Product:
    def __init__(self, home: Path, logs: Path, without: Collection[str]) -> None:
        self.home, self._logs, self._without = home, logs, without
        self.over = threading.Event()
        self._token, self._commands = token_of(home), count()
        _forks.set_forkserver_preload([__name__, "genai_prices", *_modules()])
        # Keepers detach, and this makes them ours again, so none can hide from `strays`.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.run("--version")

    def run(self, *arguments: str, life: float = PATIENCE_SECONDS) -> Output:
        """Runs a command, and kills it if it outlasts its life."""
        name = "-".join([f"{next(self._commands):05}", *arguments[:2]])
        logs = self._logs / f"{name}.out", self._logs / f"{name}.err"
        for log in logs:
            log.touch()
        process = Process(arguments, self._without, *logs)
        process.wait(life)
        return Output(process.end(), *(log.read_text(errors="replace") for log in logs))

    def start_daemon(self) -> None:
        log = self._logs / "daemon.log"
        self.daemon = Process(("serve", "--port=0"), self._without, log, log)

    def listens(self) -> bool:
        return address_of(self.home) is not None

    def strays(self) -> dict[int, str]:
        """The command lines of the processes that have outlived the `treadle` that started them."""
        found = {}
        for pid in _orphans():
            if not os.waitpid(pid, os.WNOHANG)[0]:
                found[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")[:200]
        return found

    def end_all(self) -> None:
        with _turn:
            for process in multiprocessing.active_children():
                process.kill()
                process.join()
        while strays := self.strays():
            for pid in strays:
                os.kill(pid, signal.SIGKILL)

    def descriptors(self) -> list[str]:
        targets = []
        for link in Path(f"/proc/{self.daemon.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                targets.append(os.readlink(link))
        return targets

    def pause(self, seconds: float = PAUSE_SECONDS) -> None:
        if self.over.wait(seconds):
            raise Abandoned

    def attempt(
        self, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, Any] | None:
        """A GET, or with a body a POST. None means that it may or may not have taken effect."""
        address = address_of(self.home)
        said = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        if address:
            line = HTTPConnection(address.host, address.port, timeout=PATIENCE_SECONDS)
            with suppress(OSError, HTTPException), closing(line):
                line.connect()
                # Another program may have taken the port of a daemon that has just been killed.
                if address_of(self.home) == address:
                    line.request(method, path, content, {**said, **(headers or {})})
                    reply = line.getresponse()
                    text = reply.read().decode()
                    if reply.status < 500 and text:
                        is_json = "json" in reply.getheader("Content-Type", "")
                        return reply.status, json.loads(text) if is_json else text
        self.pause()
        return None

    def ask(self, path: str, body: object = None, headers: Mapping[str, str] | None = None) -> Any:
        """For a request that is safe to repeat: sends it until a daemon accepts it."""
        while not (reply := self.attempt(path, body, headers)):
            pass
        assert reply[0] < 400, f"{path}: {reply}"
        return reply[1]


def _modules() -> Iterator[str]:
    source = Path(treadle.__file__).parents[1]
    for package in PRELOADED.split():
        for file in sorted((source / "treadle" / package).rglob("[a-z]*.py")):
            # These are programs of their own, or import libraries that a night does not use.
            if not {"program", "clouds", "fleet"} & set(file.relative_to(source).parts):
                yield ".".join(file.relative_to(source).with_suffix("").parts)


def _become(arguments: tuple[str, ...], without: Collection[str], logs: tuple[Path, ...]) -> None:
    os.setsid()
    os.chdir(Path.home())
    for descriptor, log in enumerate(logs, 1):
        with log.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    speed_up()
    for name in without:
        SAFEGUARDS[name]()
    sys.argv = ["treadle", *arguments]
    main()


def _orphans() -> Iterator[int]:
    """Our children from another session. The soak's own, such as git, are waited for elsewhere."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            _, parent, _, session, *_ = (folder / "stat").read_text().rpartition(")")[2].split()
            if int(parent) == os.getpid() and int(session) != os.getsid(0):
                yield int(folder.name)
