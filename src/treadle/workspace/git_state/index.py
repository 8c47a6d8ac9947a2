"""Reads git's index through git, in any of its forms, and writes it in the plainest."""

import hashlib
import os
import re
import struct
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from treadle.workspace.git import HASHES, NO_USER_CONFIG, Git

NAME = re.compile(r"(worktrees/[^/]+/)?index")
SHARED = re.compile(r"(worktrees/[^/]+/)?sharedindex\.[0-9a-f]+")
# After each path come five lines: what git last saw of the file, and the entry's flags.
LISTED = re.compile(r"(\d+) (\w+) \d\t([^\0]*)\0([^\t]*\t[^\t]*\t[^\t]*)\tflags: (\w+)\n")
STAGE, ASSUME_UNCHANGED, EXTENDED, LONGEST_NAME = 0x3000, 0x8000, 0x4000, 0xFFF
INTENT_TO_ADD, SKIP_WORKTREE = 1 << 29, 1 << 30
STATUS_FIELDS = 9


class Staged(Struct, frozen=True):
    mode: int
    id: str
    flags: int


class Index(Struct, frozen=True):
    # A path that is being merged has several.
    entries: dict[str, tuple[Staged, ...]] = {}
    # The times, inode and size of each file, with which git need not read it again.
    statuses: dict[str, str] = {}


def read(files: Mapping[str, bytes], digits: int, objects: Path) -> Index | None:
    """Parses `files`, which are `index` and its shared parts. None says that git cannot."""
    # In a repository of its own, git obeys nothing that a command may have configured.
    with tempfile.TemporaryDirectory() as scratch:
        config = "[core]\nrepositoryformatversion = 1\nbare = true\n"
        config += f"[extensions]\nobjectformat = {HASHES[digits]}\n"
        own = {"HEAD": b"ref: refs/heads/main\n", "config": config.encode()}
        for name, content in {**files, **own}.items():
            Path(scratch, name).write_bytes(content)
        for name in ("refs", "objects"):
            Path(scratch, name).mkdir()
        env = {"GIT_DIR": scratch, **NO_USER_CONFIG}
        # A sparse index names trees in place of their files.
        env |= {"GIT_OBJECT_DIRECTORY": str(objects)} if objects.is_dir() else {}
        listing = ("ls-files", "-z", "--stage", "--debug")
        done = Git(Path(scratch), env).run(*listing, ok=range(-64, 256))
    if done.returncode or not _is_whole(files["index"], digits):
        return None
    index = Index()
    kept = STAGE | ASSUME_UNCHANGED | INTENT_TO_ADD | SKIP_WORKTREE
    for mode, id, path, status, flags in LISTED.findall(os.fsdecode(done.stdout)):
        entry = Staged(int(mode, 8), id, int(flags, 16) & kept)
        index.entries[path] = (*index.entries.get(path, ()), entry)
        index.statuses[path] = status
    return index


def _is_whole(content: bytes, digits: int) -> bool:
    """Checks the checksum, which git leaves to `fsck`. With `index.skipHash` it is zeros."""
    body, end = content[: -digits // 2], content[-digits // 2 :]
    return not any(end) or hashlib.new(HASHES[digits], body, usedforsecurity=False).digest() == end


def content_of(index: Index, digits: int) -> bytes:
    paths = sorted(index.entries, key=os.fsencode)
    staged = [(path, entry) for path in paths for entry in index.entries[path]]
    parts = [_entry(path, entry, index.statuses.get(path, "")) for path, entry in staged]
    is_extended = any(entry.flags >> 16 for _, entry in staged)
    body = b"".join([b"DIRC", struct.pack(">II", 3 if is_extended else 2, len(parts)), *parts])
    return body + hashlib.new(HASHES[digits], body, usedforsecurity=False).digest()


def _entry(path: str, entry: Staged, status: str) -> bytes:
    seen = [*map(int, re.findall(r"\d+", status))] or [0] * STATUS_FIELDS
    name, more = os.fsencode(path), entry.flags >> 16
    flags = entry.flags & 0xFFFF | min(len(name), LONGEST_NAME) | (EXTENDED if more else 0)
    content = struct.pack(">10I", *seen[:6], entry.mode, *seen[6:])
    content += bytes.fromhex(entry.id) + flags.to_bytes(2) + (more.to_bytes(2) if more else b"")
    content += name
    return content + b"\0" * (8 - len(content) % 8)
