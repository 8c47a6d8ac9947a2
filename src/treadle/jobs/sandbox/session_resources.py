"""What one session's confined commands share: a temporary folder, a proxy and, on Linux, a network.

All are found from the disk alone, so the next runner finds them too. The proxy is a job that no log
names, and the network's holder is its child.
"""

import asyncio
import json
import os
import re
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from treadle.core.errors import ToolError
from treadle.core.hosts import Host
from treadle.jobs.client import JobClient
from treadle.jobs.job import Job, Launch
from treadle.jobs.launcher import serving
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import SYSTEM_PATH, Backend
from treadle.util.files import digest, remove_trees

if TYPE_CHECKING:
    from treadle.jobs.network.indexes import Inquiry

FOLDER = "sandbox"
# A holder whose network has had no process for between one and two of these leaves.
IDLE_SECONDS = 300.0
# With no network of its own, it cannot tell whether a command still runs.
SHARED_IDLE_SECONDS = 12 * 3600.0
KEPT_SECONDS = 7 * 24 * 3600
# An order can include asking the package managers.
ORDER_SECONDS = 120.0
FLUSH_SECONDS = 2.0
POLL_SECONDS = 0.001


class Access(Struct, frozen=True):
    """What the proxy lets through."""

    hosts: tuple[str, ...] = ()
    indexes: "Inquiry | None" = None
    # The user's variables, for the package managers and the user's own proxy. Read at its start.
    env: Mapping[str, str] = {}
    # Those of the hosts that must not lead to this machine.
    far: tuple[str, ...] = ()

    @property
    def has_forwards(self) -> bool:
        """Whether the proxy may listen on ports for it, which each order tries again to take."""
        is_local = any(Host.parse(text).is_local for text in self.hosts)
        return is_local or bool(self.indexes and self.indexes["at_once"])


class _Granted(NamedTuple):
    """A proxy's job, the access that it was last ordered to give, and its holder's process."""

    key: str
    access: Access
    pid: int


CLOSED = Access()


class SessionResources:
    def __init__(self, home: Path, session: str, job_client: JobClient) -> None:
        self._folder = home.resolve() / FOLDER / digest(session.encode(), 16)
        self.temp = self._folder / "tmp"
        # Copies of the package managers' settings, without their tokens.
        self.settings = self._folder / "settings"
        # As commands reach the proxy, once `holder` has returned.
        self.proxy_url = ""
        self._refusals = self._folder / "refused"
        # A link to the holder's folder, which is named for its job's key.
        self._pointer = self._folder / "holder"
        self._job_client = job_client
        self._lock = asyncio.Lock()
        self._granted: _Granted | None = None

    def prepare(self) -> None:
        self.temp.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(self._folder)

    async def holder(self, backend: Backend, access: Access = CLOSED) -> int:
        """Returns a process in the session's network, which stays for at least `IDLE_SECONDS`."""
        async with self._lock:
            if (job := self._job_client.linked_job(self._pointer)) and self._is_proxy(job):
                with suppress(FileNotFoundError):
                    (self._pointer / "wanted").touch()
                    if pid := await self._allow(job, access):
                        return pid
            await self.release()
            job = await self._start(backend, access.env)
            if pid := await self._allow(job, access):
                return pid
            said = job.tail(500).text.strip() or job.state().exit
            raise ToolError(f"The sandbox could not start: {said}. Nothing ran.")

    async def refused(self, command: Job, *, flush: bool) -> list[Host]:
        """Lists the hosts that a command was refused. Without `flush`, the last may be missing."""
        began = time.time() - command.age()
        if flush and (job := self._job_client.linked_job(self._pointer)):
            await _order(job, {}, FLUSH_SECONDS)
        if not self._refusals.exists():
            return []
        from treadle.jobs.network.refusals import Refusals

        return Refusals(self._refusals).of(command.key, began)

    async def _start(self, backend: Backend, env: Mapping[str, str]) -> Job:
        job = self._job_client.job(f"sandbox-{os.urandom(12).hex()}")
        self._pointer.symlink_to(job.key)
        (folder := self._folder / job.key).mkdir()
        (folder / "wanted").touch()
        script = ("/bin/sh", "-c", Path(__file__).with_name("holder.sh").read_text(), "sh")
        if isinstance(backend, Bubblewrap):
            holder = backend.holding(*script, str(folder), str(IDLE_SECONDS))
        else:
            holder = (*script, str(folder), str(int(SHARED_IDLE_SECONDS)))
        proxy = serving("treadle.jobs.network.proxy", "pycurl")
        await job.start(Launch(proxy, "/", env, stdin=True))
        start = {"holder": holder, "path": SYSTEM_PATH, "refusals": str(self._refusals)}
        with suppress(ToolError):
            job.send(json.dumps(start | {"private": isinstance(backend, Bubblewrap)}) + "\n")
        return job

    async def _allow(self, job: Job, access: Access) -> int | None:
        """Has the proxy give that access, unless it does. Returns its holder's process."""
        last = self._granted
        if last and (last.key, last.access) == (job.key, access) and not access.has_forwards:
            with suppress(OSError):
                os.kill(last.pid, 0)
                return last.pid
        # If this is cut off, the proxy may have either order.
        self._granted = None
        order = {"hosts": access.hosts, "far": access.far, "indexes": access.indexes}
        if not (answer := await _order(job, order, ORDER_SECONDS)):
            return None
        pid, self.proxy_url = answer.split()
        self._granted = _Granted(job.key, access, int(pid))
        return int(pid)

    def _is_proxy(self, job: Job) -> bool:
        """Whether it is a running proxy. One whose start was cut off awaits its first line."""
        if not (state := job.state()).alive or state.exit:
            return False
        has_answered = self._granted and self._granted.key == job.key
        return bool(has_answered or re.search(r"(?m)^holding ", job.read(0, 4096).text))

    async def release(self) -> None:
        """Ends the holder. Commands that still run keep the network that they are in."""
        if job := self._job_client.linked_job(self._pointer):
            await job.stop()
            for folder in (self._folder / job.key, job.output_path.parent, self._refusals):
                shutil.rmtree(folder, ignore_errors=True)
            self._pointer.unlink(missing_ok=True)


def sweep(home: Path) -> None:
    """Removes the temporary folders of sessions that have long run no command."""
    for folder in (home / FOLDER).glob("*"):
        with suppress(OSError):
            idle = time.time() - folder.stat().st_mtime
            if idle > KEPT_SECONDS and not (folder / "holder").exists():
                remove_trees(folder)


async def _order(job: Job, order: Mapping[str, object], seconds: float) -> str | None:
    """Sends the proxy an order. Returns its answer, or None if it is gone."""
    id, began = os.urandom(8).hex(), time.monotonic()
    try:
        job.send(json.dumps({**order, "id": id}) + "\n")
    except ToolError:
        return None
    # A keeper tells of output only now and then, and the answer takes about a millisecond.
    while (waited := time.monotonic() - began) < seconds:
        await asyncio.sleep(max(POLL_SECONDS, waited / 10))
        if found := re.search(rf"^{id} (.*)\n", job.tail(4096).text, re.MULTILINE):
            return found[1]
        if (state := job.state()).exit or not state.alive:
            break
    return None
