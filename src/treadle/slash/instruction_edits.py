"""Changes one of the user's instruction files, on approval, so that the change can be undone."""

import os
from pathlib import Path

import msgspec

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.settings.project import project_root
from treadle.slash.context import Desk
from treadle.util.files import digest
from treadle.workspace import diff, files

MAX_UNDOABLE = 20


class Amendment(Value, frozen=True):
    # Resolved. None, on either side, means that there is no file.
    path: str
    before: bytes | None
    after: bytes | None

    @property
    def diff(self) -> str:
        return diff.unified(self.path, self.before, self.after)


def read(path: str) -> bytes | None:
    with files.explained("read", path):
        return files.load(path)


async def propose(desk: Desk, amendment: Amendment, question: str) -> bool:
    path = amendment.path
    if len(amendment.diff) > diff.MAX_DIFF_CHARS:
        raise UsageError(f"the change to {path} is too large to show whole, so it is not offered")
    if not await desk.confirm(question, amendment.diff):
        return False
    if os.path.realpath(path) != path or read(path) != amendment.before:
        raise UsageError(f"{path} changed while you were asked, so nothing was written")
    # The record comes first, so that no crash leaves a change that cannot be undone.
    _keep(desk, [*_kept(desk), amendment][-MAX_UNDOABLE:])
    write(path, amendment.after)
    return True


def undo(desk: Desk) -> Amendment:
    """Takes back the project's latest amendment, and returns what that did."""
    kept = _kept(desk)
    while kept:
        last = kept.pop()
        now = read(last.path)
        # Otherwise it never landed, or has been taken back by hand.
        if now != last.before:
            if now != last.after:
                hint = "Take the lesson out by hand, or take back your own edit first."
                raise UsageError(f"{last.path} has been edited since, so it is left alone", hint)
            write(last.path, last.before)
            _keep(desk, kept)
            return Amendment(last.path, last.after, last.before)
    raise UsageError("there is no lesson to undo in this project")


def write(path: str, data: bytes | None) -> None:
    with files.explained("write", path):
        if os.path.lexists(path):
            files.inspect(path)
            files.check_writable(path)
        files.save(path, data, os.urandom(8).hex())


def _record(desk: Desk) -> Path:
    return desk.home.resolve() / "lessons" / f"{digest(bytes(project_root(desk.cwd)))}.json"


def _kept(desk: Desk) -> list[Amendment]:
    try:
        return msgspec.json.decode(read(str(_record(desk))) or b"[]", type=list[Amendment])
    except msgspec.DecodeError:
        raise UsageError(f"{_record(desk)} is damaged", "Delete it.") from None


def _keep(desk: Desk, amendments: list[Amendment]) -> None:
    write(str(_record(desk)), msgspec.json.encode(amendments))
