"""What one session's confined commands share: a temporary folder and, on Linux, a network.

Both are found from the disk alone, so the next runner finds them too. The network is held by a
job that no log names.
"""

import asyncio
import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import ToolError
from treadle.jobs.job import Job, Launch
from treadle.jobs.keepers import Keepers
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.jobs.sandbox.detection import SYSTEM_PATH

FOLDER = "sandbox"
# A holder whose network has had no process for between one and two of these leaves.
IDLE_SECONDS = 300.0
KEPT_SECONDS = 7 * 24 * 3600


class Quarters:
    def __init__(self, home: Path, session: str, keepers: Keepers) -> None:
        self._folder = home.resolve() / FOLDER / hashlib.sha256(session.encode()).hexdigest()[:16]
        self.temp = self._folder / "tmp"
        # A link to the holder's folder, which is named for its job's key.
        self._pointer = self._folder / "holder"
        self._keepers = keepers
        self._lock = asyncio.Lock()

    def prepare(self) -> None:
        self.temp.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.utime(self._folder)

    async def holder(self, backend: Bubblewrap) -> int:
        """A process in the session's network, which stays for at least `IDLE_SECONDS`."""
        async with self._lock:
            if (job := self._job()) and job.facts().alive:
                with suppress(FileNotFoundError):
                    (self._pointer / "wanted").touch()
                    if pid := await _pid(job):
                        return pid
            await self.release()
            job = self._keepers.job(f"sandbox-{os.urandom(12).hex()}")
            self._pointer.symlink_to(job.key)
            (folder := self._folder / job.key).mkdir()
            (folder / "wanted").touch()
            script = Path(__file__).with_name("holder.sh").read_text()
            argv = backend.holding("/bin/sh", "-c", script, "sh", str(folder), str(IDLE_SECONDS))
            await job.start(Launch(argv, "/", {"PATH": SYSTEM_PATH}))
            if pid := await _pid(job):
                return pid
            said = job.tail(500).text.strip() or job.facts().exit
            raise ToolError(f"The sandbox could not start: {said}. Nothing ran.")

    async def release(self) -> None:
        """Ends the holder. Commands that still run keep the network that they are in."""
        if job := self._job():
            await job.stop()
            for folder in (self._folder / job.key, job.output_path.parent):
                shutil.rmtree(folder, ignore_errors=True)
            self._pointer.unlink(missing_ok=True)

    def _job(self) -> Job | None:
        try:
            return self._keepers.job(os.readlink(self._pointer))
        except FileNotFoundError:
            return None


def sweep(home: Path) -> None:
    """Removes the temporary folders of sessions that have long run no command."""
    for folder in (home / FOLDER).glob("*"):
        with suppress(OSError):
            idle = time.time() - folder.stat().st_mtime
            if idle > KEPT_SECONDS and not (folder / "holder").exists():
                shutil.rmtree(folder, ignore_errors=True)


async def _pid(job: Job) -> int | None:
    await job.wait_printed(".\n")
    found = re.search(r"^holding (\d+)\.$", job.read(0, 4096).text, re.MULTILINE)
    return int(found[1]) if found and job.facts().exit is None else None
