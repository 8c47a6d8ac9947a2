"""What the recorded files of one git folder mean: its refs, stash, reflogs and indexes."""

import os
import re
import stat
from functools import cached_property
from typing import Any, Literal

from treadle.workspace.git import HASHES
from treadle.workspace.git_state import index, objects, refs
from treadle.workspace.git_state.archive import Archive, File, Repository
from treadle.workspace.git_state.index import Index, Staged
from treadle.workspace.git_state.refs import STASH, LogEntry

Kind = Literal[
    "repository", "objects", "damage", "file", "reftable", "ref", "stash", "reflog", "index"
]
REFTABLE = re.compile(r"((?:worktrees/[^/]+/)?reftable)/.+")
# Nearly every command rewrites these, and nobody means to keep them.
PASSING = re.compile(r"(worktrees/[^/]+/)?(ORIG_HEAD|AUTO_MERGE)")
SHA256 = re.compile(r"^\s*objectformat\s*=\s*\"?sha256", re.IGNORECASE | re.MULTILINE)


class Contents:
    """One git folder in one record. Each part is parsed when it is first asked for."""

    def __init__(self, archive: Archive, folder: str, repository: Repository | None) -> None:
        self.archive, self.folder, self.pool = archive, folder, archive.pool(folder)
        self.exists = repository is not None and "" not in repository.files
        self.files = repository.files if repository else {}
        self.objects = repository.objects if repository else []
        self.damaged = repository.damaged if repository else []
        self._indexes: dict[str, Index | None] = {}

    def _is_readable(self, name: str) -> bool:
        file = self.files.get(name)
        return bool(file and file.digest and stat.S_ISREG(file.mode) and not name.endswith(".lock"))

    def text(self, name: str) -> str:
        content = self.archive.content(self.files[name]) if self._is_readable(name) else b""
        return os.fsdecode(content)

    @cached_property
    def ids(self) -> set[str]:
        return objects.ids_in(self.pool, self.objects)

    @cached_property
    def digits(self) -> int:
        return 64 if SHA256.search(self.text("config")) else 40

    @cached_property
    def packed(self) -> tuple[dict[str, str], bool]:
        return refs.packed_in(self.text("packed-refs"))

    def _loose(self, name: str) -> str | None:
        match = refs.REF_NAME.fullmatch(name) and refs.LOOSE.fullmatch(self.text(name))
        return match[1] if match else None

    def ref(self, name: str) -> str | None:
        """Returns an id, or "ref: " and a name. A loose ref, even broken, hides a packed one."""
        return self._loose(name) if name in self.files else self.packed[0].get(name)

    @cached_property
    def ref_names(self) -> set[str]:
        return {*self.packed[0], *filter(refs.REF_NAME.fullmatch, self.files)}

    @cached_property
    def checked_out(self) -> set[str]:
        heads = (self.ref(name) or "" for name in self.ref_names if "refs/" not in name)
        return {head.removeprefix("ref: ") for head in heads}

    def log(self, ref: str) -> list[LogEntry]:
        return refs.log_in(self.text(refs.log_name(ref)))

    @cached_property
    def stash(self) -> list[LogEntry]:
        """The stash's entries. Git lists the reflog, and only while the ref is there."""
        return self.log(STASH) if self.ref(STASH) else []

    def index(self, name: str) -> Index | None:
        if name not in self._indexes:
            self._indexes[name] = self._read_index(name) if self._is_readable(name) else None
        return self._indexes[name]

    def staged(self, name: str) -> dict[str, tuple[Staged, ...]]:
        return (self.index(name) or Index()).entries

    def _read_index(self, name: str) -> Index | None:
        above = name.removesuffix("index")
        shared = [each for each in self.files if each.startswith(f"{above}sharedindex.")]
        parts = filter(self._is_readable, [name, *shared])
        files = {each.removeprefix(above): self.archive.content(self.files[each]) for each in parts}
        # The config that names the hash may be what a command has destroyed.
        for digits in sorted(HASHES, key=lambda digits: digits != self.digits):
            if (found := index.read(files, digits, self.pool / "objects")) is not None:
                return found
        return None

    def tables(self, name: str) -> tuple[tuple[str, File], ...] | None:
        """Returns a folder of reftables, which make sense only together."""
        inside = (each for each in self.files if each.startswith(f"{name}/"))
        return tuple((n, self.files[n]) for n in inside if not n.endswith(".lock")) or None

    def plain(self, name: str) -> File | None:
        """Returns the file, unless it counts by its meaning. One that git cannot read has none."""
        if not self._is_readable(name):
            return self.files.get(name)
        has_meaning = (
            self._loose(name)
            or (PASSING.fullmatch(name) and refs.LOOSE.fullmatch(self.text(name)))
            or refs.LOG_NAME.fullmatch(name)
            or REFTABLE.fullmatch(name)
            or index.SHARED.fullmatch(name)
            or (name == "packed-refs" and self.packed[1])
            or (index.NAME.fullmatch(name) and self.index(name) is not None)
        )
        return None if has_meaning else self.files[name]

    def value(self, kind: Kind, name: str, part: Any = None) -> Any:
        """Returns one item's value here, or None if it is absent."""
        match kind:
            case "repository":
                return self.exists or None
            case "file":
                return self.plain(name)
            case "reftable":
                return self.tables(name)
            case "ref":
                return self.ref(name)
            case "stash":
                return next((entry for entry in self.stash if entry == part), None)
            case "index":
                return self.staged(name).get(part)
        return None
