"""A runner's client for the jobs of one home: it reserves keys, and gives the `Job` for each."""

import os
import re
from contextlib import suppress
from pathlib import Path

from treadle.core.errors import StoreError
from treadle.core.regex import lazy_compile
from treadle.jobs.folder import sync
from treadle.jobs.job import Job
from treadle.jobs.launcher import Launcher
from treadle.jobs.wakeup_reader import Bell

HOME_ID = ".home"
KEY = lazy_compile(r"\w[\w.-]{0,127}", re.ASCII)


def copy_key(key: str) -> str:
    """Names the copy of another machine's output. The job's own key would say that it ran here."""
    return f"copy-{key}"


class JobClient:
    """The jobs of one home. It holds two descriptors and one helper process, however many."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._launcher = Launcher()
        self._bell = Bell(self.folder)

    @property
    def home(self) -> str:
        """A random name for this folder. A job's record is to be found only under it.

        It is read each time, because a folder that was deleted has lost its claims too.
        """
        link = self.folder / HOME_ID
        with suppress(OSError):
            return os.readlink(link)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A link is made whole in one step, and only the first maker succeeds.
            with suppress(FileExistsError):
                os.symlink(os.urandom(16).hex(), link)
            sync(str(self.folder))
            sync(str(self.folder.parent))
        except OSError as error:
            raise StoreError(
                f"cannot write to {self.folder}: {error.strerror}",
                "Check its permissions and the disk's free space.",
            ) from None
        return os.readlink(link)

    def job(self, key: str) -> Job:
        if not KEY.fullmatch(key):
            raise StoreError(f"{key!r} is not the key of a job", "The session's log is damaged.")
        # Asking for the name makes the folder.
        _ = self.home
        return Job(self.folder / key, self._launcher, self._bell)

    def linked_job(self, link: Path) -> Job | None:
        """Returns the job whose key a symbolic link holds, or None if there is no link."""
        with suppress(FileNotFoundError):
            return self.job(os.readlink(link))
        return None

    def reserve(self) -> str:
        """Returns the key of a new job, which may start once the log has the key."""
        key = os.urandom(16).hex()
        self.job(key).reserve()
        return key

    async def close(self) -> None:
        """Lets the fork helper go. Running commands go on."""
        self._launcher.close()
        self._bell.close()
