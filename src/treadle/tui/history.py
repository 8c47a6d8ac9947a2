"""What was typed before, in any session."""

import json
from contextlib import suppress
from pathlib import Path

MAX_ENTRIES = 500
MAX_ENTRY_CHARS = 20_000


class History:
    """A file of one JSON string a line, to which several terminals may append at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[str] | None = None
        # How far back the user has gone.
        self._back = 0

    def add(self, text: str, *, sent: bool) -> None:
        """A long text that was sent is in the store already."""
        entries, self._back = self._read(), 0
        if (sent and len(text) > MAX_ENTRY_CHARS) or entries[-1:] == [text]:
            return
        entries.append(text)
        overgrown = len(entries) > 2 * MAX_ENTRIES
        if overgrown:
            del entries[:-MAX_ENTRIES]
        # A full disk is no reason to hold a message back.
        with suppress(OSError), self._path.open("w" if overgrown else "a") as file:
            file.writelines(json.dumps(each) + "\n" for each in (entries if overgrown else [text]))

    def shows(self, text: str) -> bool:
        return self._back > 0 and self._read()[-self._back] == text

    def step(self, back: int, shown: str) -> str | None:
        """The entry that replaces `shown`. None for a draft of the user's own, which stays."""
        entries = [*self._read(), ""]
        if not shown:
            self._back = 0
        if shown != entries[-1 - self._back] or not 0 <= self._back + back < len(entries):
            return None
        self._back += back
        return entries[-1 - self._back]

    def _read(self) -> list[str]:
        if self._entries is None:
            self._entries = []
            with suppress(OSError):
                for line in self._path.read_bytes().splitlines():
                    with suppress(ValueError):
                        self._entries.append(str(json.loads(line)))
        return self._entries
