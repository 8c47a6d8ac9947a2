"""A runner's way to the jobs of one home."""

import os
from functools import cached_property
from pathlib import Path

from treadle.jobs.job import Job


class Keepers:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def home(self) -> str:
        """A random name for this folder. A missing claim means "never ran" only under it."""
        name = self.folder / "home"
        if not name.is_symlink():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.symlink(os.urandom(16).hex(), name)
        return os.readlink(name)

    def job(self, key: str) -> Job:
        return Job(self.folder / key)

    async def close(self) -> None:
        """Lets the fork helper go. Running commands go on."""
