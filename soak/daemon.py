"""The real `treadle serve`, forked from a server that has imported it, and a client of its API."""

import ctypes
import json
import multiprocessing
import os
import pkgutil
import sys
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import treadle
from soak.clock import speed_up
from treadle.cli.main import main
from treadle.daemon.discovery import address_of, token_of
from treadle.jobs import folder as job_folder

PRELOADED = ("app", "agents", "goals", "kernel", "loops", "models", "runtime", "server", "teams")
PR_SET_CHILD_SUBREAPER = 36
# Set for a night that has to fail: a missing claim is then taken for proof that nothing ran.
FORGED_TICKETS = "SOAK_FORGED_TICKETS"
PAUSE_SECONDS = 0.05
REPLY_SECONDS = 120


class Abandoned(Exception):
    """The night is over, and whoever still waits gives up."""


class Daemon:
    def __init__(self, home: Path, log: Path) -> None:
        self.home, self.log = home, log
        self.over = threading.Event()
        self._token = token_of(home)
        self._forks = multiprocessing.get_context("forkserver")
        self._forks.set_forkserver_preload([__name__, "genai_prices", *_modules()])
        # Keepers detach, and this makes them ours again, so none can hide from `strays`.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.command("--version").join()
        self._own = set(_children())

    def command(self, *arguments: str) -> Any:
        process = self._forks.Process(target=_become, args=(arguments, self.log))
        process.start()
        return process

    def start(self) -> None:
        self.process = self.command("serve", "--port=0")

    def listens(self) -> bool:
        return address_of(self.home) is not None

    def strays(self) -> dict[int, str]:
        """The command lines of the processes that have outlived the daemon that started them."""
        found = {}
        for pid in set(_children()) - self._own:
            if not os.waitpid(pid, os.WNOHANG)[0]:
                found[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")[:200]
        return found

    def descriptors(self) -> list[str]:
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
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
            line = HTTPConnection(address.host, address.port, timeout=REPLY_SECONDS)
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


def _modules() -> list[str]:
    folder = Path(treadle.__file__).parent
    return [
        module.name
        for name in PRELOADED
        for module in pkgutil.iter_modules([str(folder / name)], f"treadle.{name}.")
    ] + ["treadle.cli.daemon", "treadle.models.apis.chat"]


def _become(arguments: tuple[str, ...], log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    speed_up()
    if os.environ.get(FORGED_TICKETS):
        job_folder.has_valid_ticket = lambda folder: True
    sys.argv = ["treadle", *arguments]
    main()


def _children() -> list[int]:
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int((folder / "stat").read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found.append(int(folder.name))
    return found
