"""Finds the secrets among the variables and in a project's `.env` files, for them to be masked."""

import io
import logging
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from treadle.core.credentials import is_env_file
from treadle.core.masks import Masks
from treadle.core.regex import lazy_compile
from treadle.policy.paths import NOT_SEARCHED
from treadle.util.encodings import for_finding_secrets

MAX_FILE_BYTES = 1_000_000
# A deeper file is found when a call names it.
MAX_ENTRIES_SEARCHED = 3000
SEARCH_SECONDS = 60
# Whatever its name, such a value in one of these files is a key: long, with no word in it.
_RANDOM = lazy_compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{20})[\w+=-]{24,}", re.ASCII)


class Secrets(Masks):
    """Masks that look at the `.env` files again for each text, and so know a new value at once."""

    def __init__(self, env: Mapping[str, str], folders: Iterable[Path] = ()) -> None:
        super().__init__()
        folders = list(folders)
        self.add_variables(env, (part for folder in folders for part in folder.parts))
        # Each file with the size and time that it had when it was read.
        self.files: dict[str, tuple[int, int] | None] = {}
        self._searched: dict[Path, float] = {}
        for folder in folders:
            self.watch([f"{folder}/.env", *(entry.path for entry in _entries(str(folder)))])

    def watch(self, paths: Iterable[str]) -> None:
        """Watches those of the paths that are `.env` files by their names."""
        self.files = dict.fromkeys(filter(is_env_file, paths)) | self.files

    def search_is_due(self, top: Path) -> bool:
        return time.monotonic() >= self._searched.get(top, -SEARCH_SECONDS) + SEARCH_SECONDS

    def search(self, top: Path) -> None:
        """Looks for `.env` files level by level, so what it misses lies deep in a large tree."""
        folders, left = deque([str(top)]), MAX_ENTRIES_SEARCHED
        while folders and left > 0:
            entries = list(_entries(folders.popleft()))
            left -= len(entries)
            self.watch(entry.path for entry in entries)
            inner = (entry for entry in entries if entry.name not in NOT_SEARCHED)
            folders.extend(entry.path for entry in inner if entry.is_dir(follow_symlinks=False))
        self._searched[top] = time.monotonic()

    def apply(self, text: str, also: Iterable[str] = ()) -> str:
        self.refresh()
        return super().apply(text, also)

    def refresh(self) -> None:
        for path, known in self.files.items():
            # Most projects have no `.env`, and an exception costs more than the look.
            if known is None and not os.access(path, os.F_OK):
                continue
            with suppress(OSError):
                status = os.stat(path)
                stamp = (status.st_size, status.st_ctime_ns)
                if stamp != known and stat.S_ISREG(status.st_mode):
                    self._read(path)
                    self.files[path] = stamp

    def _read(self, path: str) -> None:
        from dotenv import dotenv_values

        # It would report each line that is not an assignment, as most of an .envrc's are.
        logging.getLogger("dotenv.main").disabled = True
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES)
        text, known = for_finding_secrets(data), self.distinct
        variables = {
            name: value
            for name, value in dotenv_values(
                stream=io.StringIO(text, newline=None), interpolate=False
            ).items()
            if value and not re.fullmatch(r"\$[{(]?\w.*", value)
        }
        beside = (entry.name for entry in _entries(os.path.dirname(path)))
        self.add_variables(variables, [*path.split("/"), *beside])
        for value in filter(_RANDOM.fullmatch, variables.values()):
            self.add(value)
        if b"\0" in data:
            # As a command prints UTF-16, with a NUL after each letter.
            for secret in self.distinct - known:
                self.add("\ufffd".join(secret))
                self.add("\0".join(secret))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from islice(entries, MAX_ENTRIES_SEARCHED)
