"""What a worker keeps to make clones quickly: mirrors of repositories, and environments.

Each is a folder in `mirrors/` or `prepared/` of its home. No clone depends on one once it is
made, so any can be removed at any time. Whoever writes to one holds its lock. Readers take none,
so that a frozen worker holds nobody up, and check afterwards that they got all of it.
"""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from treadle.util.files import remove_trees
from treadle.workspace.locks import LockHeld, locked

MIRRORS, PREPARED = "mirrors", "prepared"
# The file in each whose time says when a clone last drew on it.
USED = "used"


class Cache(Struct, frozen=True):
    folder: Path

    @property
    def lock(self) -> Path:
        """The lock file. It outlasts the folder beside it, so all who wait have the same one."""
        return self.folder.with_name(f"{self.folder.name}.lock")

    @property
    def last_used(self) -> float:
        """When a clone last drew on it or, if it was never finished, when work on it stopped."""
        for path in (self.folder / USED, self.folder):
            with suppress(FileNotFoundError):
                return path.stat().st_mtime
        return 0.0

    def mark_used(self) -> None:
        with suppress(FileNotFoundError):
            (self.folder / USED).touch()

    def remove(self) -> bool:
        """Removes it, unless it is being written. Says whether it did."""
        with suppress(LockHeld), locked(self.lock, seconds=0):
            self.discard()
            return True
        return False

    def discard(self) -> None:
        """Removes it, with the lock held. The content goes at once, so nobody finds half of it."""
        doomed = self.folder / "gone"
        remove_trees(doomed)
        with suppress(FileNotFoundError):
            self.content.rename(doomed)
        remove_trees(self.folder)

    @property
    def content(self) -> Path:
        """The finished content. It is renamed from the `draft`, so if it exists, it is whole."""
        return self.folder / "content"

    @property
    def draft(self) -> Path:
        return self.folder / "draft"


def all_caches(home: Path) -> list[Cache]:
    """Lists the home's mirrors and environments, whole or not."""
    folders = (at for kind in (MIRRORS, PREPARED) for at in home.resolve().glob(f"{kind}/*"))
    return [Cache(folder) for folder in sorted(folders) if folder.is_dir()]
