"""Which projects may configure Treadle. Trust is given to content, so a change takes it away."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from treadle.core.errors import UsageError
from treadle.settings.project import (
    MAX_ENTRIES,
    MCP_FILE,
    PROJECT_FOLDER,
    claude_files,
    hashes,
    repository,
)
from treadle.util.files import digest, write_whole

if TYPE_CHECKING:
    from treadle.settings.claude_trust import Accepted

COVERED = (PROJECT_FOLDER, MCP_FILE, ".claude/agents")
# Treadle only shows these to the model, and what the model then does is judged call by call.
INERT = (f"{PROJECT_FOLDER}/skills", f"{PROJECT_FOLDER}/prompts")

# The hash of each covered file, by its path from the project's root.
Fingerprint = dict[str, str]


class Shown(msgspec.Struct, frozen=True):
    """All that the user is asked to trust. It is false if that is nothing."""

    own: Fingerprint
    claude: "Accepted"

    def __bool__(self) -> bool:
        return bool(self.own or self.claude.items)


def fingerprint(home: Path, root: Path) -> Fingerprint:
    skipped = {*(root / name for name in INERT), home.resolve(), home.parent.resolve() / home.name}
    try:
        present = (root / name for name in COVERED if os.path.lexists(root / name))
        walk = (path for top in present for path in _walk(top, skipped))
        entries = list(islice(walk, MAX_ENTRIES + 1))
        if len(entries) > MAX_ENTRIES:
            raise UsageError(
                f"{root / PROJECT_FOLDER} has over {MAX_ENTRIES:,} files, too many to check",
                "Move what Treadle does not run to another folder.",
            )
        return hashes(root, entries)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None


def is_trusted(home: Path, root: Path) -> bool:
    """Whether all of the project is trusted, with its settings for Claude Code."""
    if not (trusted := trusts_own_files(home, root)) or not claude_files(root):
        return trusted
    from treadle.settings import claude

    found = claude.in_effect(home, root)
    return not (found.untrusted or found.untrusted_allows)


def trusts_own_files(home: Path, root: Path) -> bool:
    """Whether the files that are `COVERED` are as they were when they were trusted."""
    checkouts = _recorded(home, root)
    try:
        return bool(checkouts) and fingerprint(home, root) in checkouts.values()
    except UsageError:
        return False


def last_trusted(home: Path, root: Path, now: Fingerprint) -> Fingerprint:
    """The files as they were when the repository was last trusted, or `now` if it never was."""
    checkouts = _recorded(home, root)
    return checkouts.get(root.as_uri()) or next(iter(checkouts.values()), now)


def grant(home: Path, root: Path, reviewed: Fingerprint | Shown) -> None:
    """Trusts the files as they were when the user saw them, whatever they are by now."""
    from treadle.settings import claude_trust

    record = _record(home, root)
    own = reviewed.own if isinstance(reviewed, Shown) else reviewed
    try:
        record.parent.mkdir(parents=True, exist_ok=True)
        write_whole(record, msgspec.json.encode(_recorded(home, root) | {root.as_uri(): own}))
        if isinstance(reviewed, Shown):
            claude_trust.accept(home, root, reviewed.claude)
    except OSError as error:
        raise UsageError(f"cannot write {record}: {error.strerror}") from None


def revoke(home: Path, root: Path) -> bool:
    """Forgets the repository with all its worktrees. False means that it was never trusted."""
    from treadle.settings import claude_trust

    claude_trust.record_of(home, root).unlink(missing_ok=True)
    try:
        _record(home, root).unlink()
    except FileNotFoundError:
        return False
    return True


def _record(home: Path, root: Path) -> Path:
    return home / "trust" / f"{digest(repository(root), 64)}.json"


def _recorded(home: Path, root: Path) -> dict[str, Fingerprint]:
    try:
        return msgspec.json.decode(_record(home, root).read_bytes(), type=dict[str, Fingerprint])
    except (OSError, ValueError):
        return {}


def _walk(path: Path, skipped: set[Path]) -> Iterator[Path]:
    """Yields a path and all below it. It follows links, since a program would follow them."""
    if path in skipped:
        return
    yield path
    if path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _walk(child, skipped)
