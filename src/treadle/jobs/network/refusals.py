"""The hosts that a session's commands were refused: an empty file each, for any runner to find."""

import os
from contextlib import suppress
from pathlib import Path

from treadle.core.hosts import Host

# Stands for the job's key where that is not known. The time then tells whose refusal it was.
ANY_JOB = "any"
MAX_RECORDED = 2000


class Refusals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recorded: set[Path] = set()

    def add(self, host: Host, job: str | None = None) -> None:
        path = self._path(host, job)
        if path in self._recorded or len(self._recorded) < MAX_RECORDED:
            self._recorded.add(path)
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()

    def withdraw(self, host: Host) -> None:
        """Forgets a refusal once an attempt gets through, as when a command awaits its server."""
        if (path := self._path(host, None)) in self._recorded:
            self._recorded.remove(path)
            path.unlink(missing_ok=True)

    def of(self, job: str, began: float) -> list[Host]:
        """Lists a job's refused hosts, oldest first. `began` is on the file system's clock."""
        found = []
        for name in (job, ANY_JOB):
            with suppress(FileNotFoundError), os.scandir(self._folder / name) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError, ValueError):
                        found.append((entry.stat().st_mtime, entry.name, Host.parse(entry.name)))
        return list(dict.fromkeys(host for at, _, host in sorted(found) if at >= began))

    def _path(self, host: Host, job: str | None) -> Path:
        return self._folder / (job or ANY_JOB) / str(host.pattern)
