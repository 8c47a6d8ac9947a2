"""What a recipe's loop has worked on. It lies in the home, out of a run's reach."""

from pathlib import Path
from typing import Literal

import msgspec

from treadle.core.errors import UsageError
from treadle.loops.recipes.plan import RecipePlan
from treadle.util.files import digest, write_whole

MAX_ENTRIES = 1000


class LedgerEntry(msgspec.Struct, kw_only=True):
    # Names the work, and its branch. With another version, the work is new again.
    key: str
    version: str
    title: str
    firing: str
    at: float
    attempts: int
    # The branch that a change is meant for, and its commit when the work began.
    branch: str
    base: str
    # "ready" has a commit and a body that the forge may not have yet.
    state: Literal["begun", "ready", "done"] = "begun"
    commit: str = ""
    body: str = ""


class Ledger:
    """The file of a loop's entries. A loop has one firing at a time, so it has one writer."""

    def __init__(self, plan: RecipePlan, top: Path) -> None:
        self._path = Path(plan.home, "ledgers", f"{plan.loop}-{digest(top, 12)}", "work.json")
        self.entries: list[LedgerEntry] = []
        try:
            self.entries = msgspec.json.decode(self._path.read_bytes(), type=list[LedgerEntry])
        except FileNotFoundError:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except msgspec.DecodeError as error:
            raise UsageError(f"{self._path} cannot be read: {error}", "Delete it.") from None

    def attempts(self, key: str, version: str) -> int | None:
        """Counts the runs that have begun this work. None means that one has finished it."""
        entry = next((e for e in self.entries if (e.key, e.version) == (key, version)), None)
        return 0 if entry is None else entry.attempts if entry.state == "begun" else None

    def last_done(self) -> LedgerEntry | None:
        return next((entry for entry in reversed(self.entries) if entry.state == "done"), None)

    def record(self, entry: LedgerEntry) -> None:
        others = [each for each in self.entries if each.key != entry.key]
        self.entries = [*others, entry][-MAX_ENTRIES:]
        write_whole(self._path, msgspec.json.encode(self.entries))
