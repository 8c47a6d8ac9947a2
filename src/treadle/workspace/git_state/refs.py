"""Parses and writes refs and reflogs, as git's files hold them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
REF_NAME = re.compile(r"(worktrees/[^/]+/)?(HEAD|refs/.+)")
LOG_NAME = re.compile(r"(worktrees/[^/]+/)?logs/(HEAD|refs/.+)")
LOOSE = re.compile(rf"({ID}|ref: refs/[^\x00-\x20]+)\s*")
PACKED = re.compile(rf"({ID}) (refs/[^\x00-\x20]+)\n")
BESIDE_PACKED = re.compile(rf"(# pack-refs with:.*|\^{ID})\n")
LOGGED = re.compile(rf"({ID}) ({ID}) (.*?> (\d+) [-+]\d+(?:\t.*)?)\n")
STASH = "refs/stash"


@dataclass(frozen=True)
class LogEntry:
    id: str
    # Who, when and why.
    text: str
    # Tells apart the entries of one log that are otherwise the same.
    repeat: int = 0
    # Git changes this when it drops the entry before.
    previous: str = field(default="", compare=False)
    time: int = field(default=0, compare=False)
    # The log that it was read from, which says where it belongs.
    log: list["LogEntry"] = field(default_factory=list, compare=False, repr=False)


def lines_of(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)


def packed_in(text: str) -> tuple[dict[str, str], bool]:
    """Parses `packed-refs`. Returns the refs that can be read, and whether git can read it."""
    found = [(line, PACKED.fullmatch(line)) for line in lines_of(text)]
    is_sound = all(match or BESIDE_PACKED.fullmatch(line) for line, match in found)
    return {match[2]: match[1] for _, match in found if match}, is_sound


def packed_text(refs: dict[str, str]) -> str:
    """Writes `packed-refs`. With no header, git takes it for neither sorted nor peeled."""
    return "".join(f"{id} {name}\n" for name, id in refs.items())


def log_in(text: str) -> list[LogEntry]:
    log: list[LogEntry] = []
    counts: dict[tuple[str, str], int] = {}
    for match in filter(None, map(LOGGED.fullmatch, lines_of(text))):
        previous, id, about, time = match.groups()
        counts[id, about] = repeat = counts.get((id, about), -1) + 1
        log.append(LogEntry(id, about, repeat, previous, int(time), log))
    return log


def log_text(log: Iterable[LogEntry]) -> str:
    return "".join(f"{entry.previous} {entry.id} {entry.text}\n" for entry in log)


def chained(log: list[LogEntry]) -> list[LogEntry]:
    """Makes each entry follow on from the one before it."""
    ids = ["0" * len(entry.id) for entry in log[:1]] + [entry.id for entry in log]
    return [replace(entry, previous=id) for entry, id in zip(log, ids, strict=False)]


def log_name(ref: str) -> str:
    return re.sub(r"^(worktrees/[^/]+/)?", r"\1logs/", ref)


def with_entries(log: list[LogEntry], entries: Iterable[LogEntry]) -> list[LogEntry]:
    """Inserts each entry where it stood among those that it knew, or else by its time."""
    log, present = list(log), set(log)
    positions: dict[int, dict[LogEntry, int]] = {}

    def is_older(one: LogEntry, other: LogEntry) -> bool:
        for source in (other.log, one.log):
            if id(source) not in positions:
                positions[id(source)] = {entry: at for at, entry in enumerate(source)}
            if one in (order := positions[id(source)]) and other in order:
                return order[one] < order[other]
        return one.time < other.time

    for entry in entries:
        if entry not in present:
            at = next((n for n in range(len(log), 0, -1) if is_older(log[n - 1], entry)), 0)
            log.insert(at, entry)
            present.add(entry)
    return log
