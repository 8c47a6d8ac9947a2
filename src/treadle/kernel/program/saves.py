"""Saves a kernel's variables, and brings them back in the next kernel.

Each is pickled apart, so one that fails costs only itself. A module is kept as its name, and a
cell's function or class as its source. The file ends with its index and the index's offset.
"""

from __future__ import annotations

import importlib
import json
import os
import pickle
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import IO, Any

OFFSET_BYTES = 8
MAX_NAMES_SHOWN = 50
SAVE, NAMES = "variables", "names"
# For undo, the saves from before this many runs are kept.
RUNS_KEPT = 5


def before_cell(call: str) -> str:
    return f"before-{call}"


class Saves:
    def __init__(self, folder: Path, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._file, self._latest = folder / SAVE, folder / NAMES
        # Present during a load, so a save that kills its loader is tried only once.
        self._loading = folder / "loading"
        # What the kernel put in the namespace itself.
        self.given = dict(namespace)
        # By name: a function or class, and the statement that made it.
        self.definitions: dict[str, tuple[object, str]] = {}
        self._written: list[str] | None = None

    def variables(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in list(self._namespace.items())
            if not name.startswith("__") and self.given.get(name, self) is not value
        }

    def write_names(self) -> None:
        """Writes the variables' names, so that the next kernel can say which were not saved."""
        if (names := list(self.variables())) != self._written:
            with suppress(OSError):
                self._latest.write_text(json.dumps(names))
                self._written = names

    def save(self, metadata: dict[str, Any]) -> None:
        draft = self._file.with_suffix(".new")
        with draft.open("wb") as file:
            entries = {name: self._entry(name, v, file) for name, v in self.variables().items()}
            offset = file.tell()
            file.write(json.dumps({"entries": entries, **metadata}).encode())
            file.write(offset.to_bytes(OFFSET_BYTES, "big"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._file)
        folder = os.open(self._file.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    def keep(self, call: str) -> None:
        """Keeps the latest save as the one from before that cell."""
        os.link(self._file, self._file.with_name(before_cell(call)))
        for kind in (before_cell("*"), "undone-*"):
            kept = sorted(self._file.parent.glob(kind), key=lambda path: path.stat().st_mtime)
            for old in kept[:-RUNS_KEPT]:
                old.unlink()

    def load(self) -> tuple[dict[str, Any], str]:
        """Restores the latest save. Returns its metadata, and what the model should be told."""
        index: dict[str, Any] = {}
        with suppress(OSError, ValueError), self._file.open("rb") as file:
            end = file.seek(-OFFSET_BYTES, os.SEEK_END)
            start = file.seek(int.from_bytes(file.read(), "big"))
            index = json.loads(file.read(end - start))
            if not self._loading.exists():
                self._loading.touch()
                self._restore(index["entries"], file)
        self._loading.unlink(missing_ok=True)
        expected = list(index.get("entries", ()))
        with suppress(OSError, ValueError):
            expected += json.loads(self._latest.read_text())
        back = list(self.variables())
        lost = [name for name in dict.fromkeys(expected) if name not in back]
        if not (back or lost):
            return index, ""
        saved = f"Restored as they were after cell {index.get('call')}: {_listed(back)}."
        said = f"This is a new kernel. {saved if back else 'Nothing was restored.'}"
        return index, f"[{said} Not restored: {_listed(lost)}.]" if lost else f"[{said}]"

    def _entry(self, name: str, value: object, file: IO[bytes]) -> tuple[str, Any]:
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if name in self.definitions and self.definitions[name][0] is value:
            return "source", self.definitions[name][1]
        offset = file.tell()
        try:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        except Exception:
            file.truncate(file.seek(offset))
            return "unsaved", None
        return "pickle", offset

    def _restore(self, entries: dict[str, Any], file: IO[bytes]) -> None:
        """Restores entries in rounds, since a value may need a class, and a class a value."""
        left = dict(entries)
        while done := [name for name in left if self._restore_one(file, name, *left[name])]:
            left = {name: entry for name, entry in left.items() if name not in done}

    def _restore_one(self, file: IO[bytes], name: str, kind: str, detail: Any) -> bool:
        try:
            if kind == "module":
                self._namespace[name] = importlib.import_module(detail)
            elif kind == "source":
                exec(compile(detail, "<cell saved>", "exec", dont_inherit=True), self._namespace)
                self.definitions[name] = (self._namespace[name], detail)
            elif kind == "pickle":
                file.seek(detail)
                self._namespace[name] = pickle.load(file)
        except Exception:
            return False
        return True


def _listed(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
