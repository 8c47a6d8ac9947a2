"""Which runners on this machine are alive. Each locks a file, and the kernel frees it at death."""

import fcntl
import os
from pathlib import Path

RUNNERS = "runners"


class Holders:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The dead runners that were cleared away when this one got its name.
        self.cleared: list[str] = []
        self._mine: str | None = None
        self._lock = -1

    @property
    def mine(self) -> str:
        if self._mine is None:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            for path in self.folder.glob("[!.]*"):
                if not self.alive(path.name):
                    path.unlink(missing_ok=True)
                    self.cleared.append(path.name)
            name = os.urandom(8).hex()
            # It is locked before it has its name, so nobody clears it away as dead.
            hidden = self.folder / f".{name}"
            self._lock = os.open(hidden, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            hidden.rename(self.folder / name)
            self._mine = name
        return self._mine

    def alive(self, holder: str) -> bool:
        if holder == self._mine:
            return True
        try:
            with open(self.folder / holder, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def close(self) -> None:
        if self._mine:
            (self.folder / self._mine).unlink(missing_ok=True)
            os.close(self._lock)
            self._mine = None
