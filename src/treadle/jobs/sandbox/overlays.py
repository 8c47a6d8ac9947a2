"""A session's overlays, mounted once for all of its commands.

Two mounts of one upper folder would see neither each other's files nor each other's locks. So a
job that no log names holds them in a mount namespace, and each command starts from there.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from treadle.jobs.job import Job, Launch
from treadle.jobs.keepers import Keepers
from treadle.jobs.sandbox.bubblewrap import Bubblewrap
from treadle.util.files import remove_trees

# A holder whose overlays have had no user for between one and two of these leaves.
IDLE_SECONDS = 300.0
# A link to the holder's folder, which is named for its job's key.
POINTER = "overlays"


class Overlays:
    def __init__(self, folder: Path, keepers: Keepers) -> None:
        self._folder = folder
        self._pointer = folder / POINTER
        self._keepers = keepers
        self._failed = False

    def merged(self, upper: Path) -> Path | None:
        """Where the holder has the overlay with this upper folder, if it has."""
        path = self._pointer.resolve() / upper.name / "merged"
        return path if path.is_dir() else None

    async def hold(
        self, backend: Bubblewrap, uppers: Mapping[Path, Path], network: int | None
    ) -> int | None:
        """The holder's process, or None if these folders take no overlay.

        `uppers` has the upper folder for each lower one. A holder that is there keeps what it has.
        `network` is the process whose network the commands join.
        """
        # A command can enter only namespaces that belong to the user namespace that it joins.
        owner = f"owner-{os.stat(f'/proc/{network}/ns/user').st_ino if network else 0}"
        if (job := self._job()) and job.facts().alive and (self._pointer / owner).exists():
            with suppress(FileNotFoundError):
                (self._pointer / "lease/wanted").touch()
                if pid := await _pid(job):
                    return pid
        if self._failed:
            return None
        await self.release()
        job = self._keepers.job(f"overlays-{os.urandom(12).hex()}")
        self._pointer.symlink_to(job.key)
        (folder := self._folder / job.key).mkdir()
        (folder / "lease").mkdir()
        (folder / "lease/wanted").touch()
        (folder / owner).touch()
        mounts = []
        for lower, upper in uppers.items():
            work, merged = folder / upper.name / "work", folder / upper.name / "merged"
            for each in (upper, work, merged):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
            mounts.append((lower, upper, work, merged))
        script = Path(__file__).with_name("overlays.sh").read_text()
        argv = ("/bin/sh", "-c", script, "sh", str(folder), str(IDLE_SECONDS))
        env = {"PATH": f"{os.defpath}:{os.path.dirname(backend.bwrap)}"}
        await job.start(Launch(backend.overlaying(mounts, network, *argv), "/", env))
        if not (pid := await _pid(job)):
            self._failed = True
            await self.release()
        return pid

    async def release(self) -> None:
        """Ends the holder. What commands have written stays in the upper folders."""
        if job := self._job():
            await job.stop()
            remove_trees(self._folder / job.key, job.output_path.parent)
            self._pointer.unlink(missing_ok=True)

    def _job(self) -> Job | None:
        with suppress(FileNotFoundError):
            return self._keepers.job(os.readlink(self._pointer))
        return None


async def _pid(job: Job) -> int | None:
    await job.wait_printed(".\n")
    found = re.match(r"mounted (\d+)\.", job.read(0, 100).text)
    return int(found[1]) if found and job.facts().exit is None else None
