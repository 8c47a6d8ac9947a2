"""What Treadle finds and does not use. A run names each thing once, and `doctor` lists them all."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path

import msgspec

from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.settings.config import claude_problems
from treadle.settings.instructions import Instructions, read_instructions
from treadle.settings.mcp import mcp_problems
from treadle.settings.other_agents import unused_files
from treadle.settings.project import project_root, repository
from treadle.settings.roles import role_problems
from treadle.settings.skills import skill_problems
from treadle.settings.templates import template_problems
from treadle.util.files import digest, write_whole

MAX_NAMED = 5
MAX_NAMED_CHARS = 300


def record_for_fleet(home: Path, cwd: Path, problem: str) -> None:
    """Records what the project's latest fleet run lacks, which may be nothing."""
    if problem:
        write_whole(_fleet_record(home, cwd), problem, sync=False)
    else:
        _fleet_record(home, cwd).unlink(missing_ok=True)


def _fleet_problems(home: Path, cwd: Path) -> list[str]:
    with suppress(OSError):
        return [_fleet_record(home, cwd).read_text(errors="replace")]
    return []


def _fleet_record(home: Path, cwd: Path) -> Path:
    return home / "told" / f"{digest(repository(project_root(cwd)))}.fleet"


# Given the home and the working directory, each returns a sentence for everything that it does not
# use, with the file and why. A notice has room for few, so each puts its weightiest first.
READERS: tuple[Callable[[Path, Path], Iterable[str]], ...] = (
    _fleet_problems,
    claude_problems,
    mcp_problems,
    role_problems,
    skill_problems,
    template_problems,
    unused_files,
)


def list_left_out(home: Path, cwd: Path, instructions: Instructions | None = None) -> list[str]:
    """Takes from the readers in turn, so that one with much to say does not hide the others."""
    found = [(instructions or read_instructions(home, cwd)).problems]
    for read in READERS:
        try:
            found.append([*read(home, cwd)])
        except UsageError as error:
            found.append([error.as_line])
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*found)))))


def take_notice(home: Path, cwd: Path) -> str:
    """What the user has not yet been told in this project. From now on, it counts as told."""
    # Each submission to the fleet says these itself.
    repeated = _fleet_problems(home, cwd)
    new = _take_new(home, cwd, [each for each in list_left_out(home, cwd) if each not in repeated])
    return _brief([each.replace(f"{project_root(cwd)}/", "") for each in new]) if new else ""


def _brief(problems: list[str]) -> str:
    lines = [f"Left out: {one_line(each, MAX_NAMED_CHARS)}" for each in problems[:MAX_NAMED]]
    more = f"And {len(problems) - MAX_NAMED:,} more. " if len(problems) > MAX_NAMED else ""
    return "\n".join([*lines, f"{more}This is said once. `treadle doctor` lists it all."])


def _take_new(home: Path, cwd: Path, sentences: list[str]) -> list[str]:
    """Keeps what was told by directory, so that a fault which is mended and returns is new."""
    root = project_root(cwd)
    record = home / "told" / f"{digest(repository(root))}.json"
    told: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        told = msgspec.json.decode(record.read_bytes(), type=dict[str, list[str]])
    # Without the root, a sentence is the same in each of the repository's worktrees.
    now = {digest(each.replace(str(root), "").encode(errors="replace")): each for each in sentences}
    known = {key for keys in told.values() for key in keys}
    new = [sentence for key, sentence in now.items() if key not in known]
    if new or told.get(digest(cwd), [*now]) != [*now]:
        # At worst it is said again.
        with suppress(OSError):
            write_whole(record, msgspec.json.encode(told | {digest(cwd): [*now]}), sync=False)
    return new
