"""Checks on what any front end is given: arguments, a text, a session's name or a directory."""

import inspect
import os
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import msgspec

from treadle.core.errors import UsageError
from treadle.core.regex import lazy_compile
from treadle.store.sessions import EVAL, EVAL_PROOF, EVAL_RUN, SessionRow

MAX_TEXT_BYTES = 2_000_000
# What follows this in a prompt was piped in, so no `@path` or `/name` applies to it.
PIPED = "\n\n<stdin>\n"
NAME = lazy_compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,63}")
Seq = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Operation = TypeVar("Operation", bound=Callable[..., Awaitable[Any]])
# msgspec cannot describe a path or a tool, so each of these is checked where it is read.
_CHECKED_LATER = ("self", "cwd", "images", "extra_tools")


def checks_arguments(operation: Operation) -> Operation:
    """Makes a method raise `UsageError` for an argument that does not fit its annotation."""
    signature = inspect.signature(operation)

    @wraps(operation)
    async def checking(*args: Any, **kwargs: Any) -> Any:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            parameter = signature.parameters[name]
            if name not in _CHECKED_LATER and parameter.kind is not parameter.VAR_KEYWORD:
                check_argument(name, value, parameter.annotation)
        return await operation(*args, **kwargs)

    return cast(Operation, checking)


def refuse_evaluation(row: SessionRow, done: str) -> None:
    """Refuses what is only `done` to a user's own work, such as "merged"."""
    if row.kind == EVAL:
        hint = f"`treadle eval {row.id}` shows its results."
        raise UsageError(f"{row.id} is an evaluation, which cannot be {done}", hint)
    if row.kind in (EVAL_PROOF, EVAL_RUN):
        raise UsageError(
            f"{row.id} is part of an evaluation, and cannot be {done}",
            f"It works in a copy that is thrown away. `treadle diff '{row.id}'` shows its changes.",
        )


def check_argument(name: str, value: object, kind: Any) -> None:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"cannot use `{name}`: {error}") from None


def text_fault(text: str) -> str | None:
    """Why this cannot be a prompt or a message."""
    if not text.strip():
        return "the text is empty"
    if len(text) > MAX_TEXT_BYTES or len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        return f"the text is over {MAX_TEXT_BYTES:,} bytes; put it in a file and name that"
    return None


def check_text(text: str, what: str) -> None:
    if fault := text_fault(text):
        raise UsageError(f"cannot use this {what}: {fault}")


def new_id() -> str:
    return os.urandom(4).hex()


def checked_id(wanted: str | None) -> str:
    """The id of a new session."""
    if wanted is not None and not NAME.fullmatch(wanted):
        raise UsageError(
            f"{wanted[:80]!r} cannot name a session", "Use up to 64 letters, digits, dots, - and _."
        )
    return wanted or new_id()


def working_directory(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"cannot work in {path!r}: it is not a path")
    try:
        directory = Path(path).expanduser().resolve(strict=True)
        str(directory).encode()
    except (OSError, ValueError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "its name cannot be used"
        raise UsageError(f"cannot work in {os.fspath(path)!r}: {reason}") from None
    if not directory.is_dir():
        raise UsageError(f"cannot work in {os.fspath(path)!r}: it is not a directory")
    return directory
