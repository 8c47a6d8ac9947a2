"""Tells the model that it was the sandbox that refused something, and what to do instead.

The kernel gives a command only an error number, so this goes by what the command printed.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from treadle.jobs.sandbox import temp_folders
from treadle.jobs.sandbox.layout import Layout, access
from treadle.util.files import under

# As C, Go, Node and Rust word them. Seatbelt says "not permitted" whatever it refuses.
UNWRITABLE = re.compile(r"read-only file system|\bEROFS\b|resource busy|\bEBUSY\b", re.IGNORECASE)
FORBIDDEN = re.compile(r"operation not permitted|\bEPERM\b", re.IGNORECASE)
UNREADABLE = re.compile(
    r"permission denied|no such file|not found|does not exist|can't open|\bE(ACCES|NOENT)\b"
    # As git says of a commit in the user's hidden checkout.
    r"|/\.git/index\.lock': File exists",
    re.IGNORECASE,
)
# Git says this of a hidden folder and does its work, so the command has no need to leave.
PASSED_OVER = "warning: could not open directory"
_WORD = re.compile(r"""[^\s'"`\u2018\u2019:;,=()<>|&\[\]]+""")
MAX_WORDS = 200

CHECKOUT = (
    "The sandbox hides {path}, the user's checkout, so nothing there was read or run. "
    "Use this worktree's copy: {worktree}"
)
SOCKET = (
    "The sandbox reaches none of the machine's Unix sockets, such as {path}. "
    "Connect to the server's port on localhost, which the user can allow."
)
HIDDEN = "The sandbox hides {path} from commands."
MACHINES = (
    "The sandbox has a /tmp of its own, and {path} is in the machine's. The read tool can read it."
)
PROTECTED = "The sandbox keeps {path} from being changed."
OUTSIDE = "The sandbox refused a write{to}. Write in {folders} instead."
IN_HOME = "A tool that insists on the home can be run with HOME=$TMPDIR."
LEAVE = "If the task needs it, run the command again with `unsandboxed`, which asks the user."
WRITABLE = "The user can open a folder for good with `writable` under [sandbox] in the config."
DENIED = "The user has denied that, so do not look for another way to it."
STAY = "No command may leave the sandbox in this run, so do without it or tell the user."


def complaints(output: str) -> list[str]:
    """The lines that may tell of a refusal."""
    patterns = (UNWRITABLE, FORBIDDEN, UNREADABLE)
    if not any(pattern.search(output) for pattern in patterns):
        return []
    lines = (line for line in output.splitlines() if not line.startswith(PASSED_OVER))
    return [line for line in lines if any(each.search(line) for each in patterns)]


def explain(
    layout: Layout,
    cwd: Path,
    worktree: Path,
    command: str,
    lines: list[str],
    denied: tuple[Path, ...],
    *,
    may_leave: bool,
) -> str:
    """A remark for under the output, or nothing if the complaints are not about the sandbox.

    What the user's rules have `denied` has no way round it.
    """
    grants = layout.grants()
    way_out = LEAVE if may_leave else STAY
    for path in _paths("\n".join([*lines, command]), cwd):
        if os.path.exists(path) and path.is_socket() and access(path, grants) != "write":
            return f"[{SOCKET.format(path=path)} {way_out}]"
        if access(path, grants) == "hide" and not under(path, (layout.temp,)):
            top = next(each for each in (path, *path.parents) if each in layout.hidden)
            if tops := [each for each in layout.checkouts if top in (each, each / ".git/index")]:
                return f"[{CHECKOUT.format(path=tops[0], worktree=worktree)}]"
            if os.path.lexists(path):
                return f"[{HIDDEN.format(path=top)} {DENIED if top in denied else way_out}]"
    for name in map(str, _paths("\n".join(lines), cwd)):
        is_replaced = temp_folders.is_replaced(layout.temp, name) and os.path.exists(name)
        if is_replaced and not os.path.lexists(temp_folders.locate(layout.temp, name)):
            return f"[{MACHINES.format(path=name)}]"
    seatbelt = os.uname().sysname == "Darwin"
    lines = [each for each in lines if (FORBIDDEN if seatbelt else UNWRITABLE).search(each)]
    named = list(_paths("\n".join(lines), cwd))
    if protected := [each for each in layout.protected for path in named if under(path, (each,))]:
        advice = DENIED if under(protected[0], denied) else way_out
        return f"[{PROTECTED.format(path=protected[0])} {advice}]"
    closed = [path for path in named if access(path, grants) == "read"]
    if not (closed or any("read-only" in each.lower() or "EROFS" in each for each in lines)):
        return ""
    writes_here = access(cwd, grants) == "write"
    folders = "the working directory or $TMPDIR" if writes_here else "$TMPDIR"
    said = OUTSIDE.format(to=f" to {closed[0]}" if closed else "", folders=folders)
    if closed and closed[0].parent == Path.home().resolve() and closed[0].name.startswith("."):
        said += f" {IN_HOME}"
    return f"[{said} {way_out}{f' {WRITABLE}' if writes_here else ''}]"


def _paths(text: str, cwd: Path) -> Iterator[Path]:
    """The words that look like paths, or that name something in `cwd`."""
    for word in list(dict.fromkeys(_WORD.findall(text.replace("\0", " "))))[:MAX_WORDS]:
        word = os.path.expanduser(re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", word))
        path = os.path.join(cwd, word)
        # A program's own path begins many a complaint.
        is_program = os.path.isfile(path) and os.access(path, os.X_OK)
        if ("/" in word or os.path.lexists(path)) and not is_program:
            yield Path(os.path.realpath(path))
