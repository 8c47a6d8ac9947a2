"""A session and its children as one file, with secrets redacted, and that file as a gist."""

import asyncio
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from treadle.app.records import jsonl
from treadle.app.records.jsonl import Log
from treadle.app.records.redaction import Redactor
from treadle.core import events as ev
from treadle.core.errors import TreadleError, UsageError
from treadle.runtime.runtime import Runtime
from treadle.settings.project import project_root
from treadle.store import log, sessions
from treadle.store.database import Tx

Format = Literal["jsonl", "md", "html"]
GIST_SECONDS = 120


class Export(NamedTuple):
    filename: str
    content: bytes
    redactions: int


async def export(runtime: Runtime, session: str, format: Format = "jsonl") -> Export:
    def read(tx: Tx) -> tuple[str, list[Log]]:
        top = sessions.find(tx, session)
        rows = sorted(sessions.tree(tx, top.id), key=lambda row: row.depth)
        logs = [Log(row.id, row.title, log.read(tx, row.id, limit=row.seq)) for row in rows]
        return top.settings.project, logs

    cwd, logs = await runtime.db.read(read)
    redactor = Redactor(await asyncio.to_thread(_mask_for, runtime, Path(cwd)))
    content = await asyncio.to_thread(
        lambda: _write([_redacted(x, redactor) for x in logs], format)
    )
    return Export(f"{logs[0].id}.{format}", content, redactor.count)


def _mask_for(runtime: Runtime, cwd: Path) -> Callable[[str], str]:
    """A log can be older than the masking of a secret, so the project is searched again."""
    try:
        place = runtime.place(cwd)
    except (UsageError, OSError):
        # The project may be gone, or its config broken. The home's providers still count.
        place = runtime.place(runtime.home)
    place.secrets.search(project_root(cwd))
    return place.clean_text


def _redacted(found: Log, redactor: Redactor) -> Log:
    title, before = found.title, redactor.count
    records = [
        replace(record, event=redactor.event(_shared(record.event))) for record in found.records
    ]
    if redactor.count > before and len(title) == sessions.TITLE_LENGTH:
        # A title that was cut short may end in the first half of a key, which has no shape.
        title = title.rpartition(" ")[0]
    return Log(found.id, redactor.text(title), records)


def _shared(event: ev.Event) -> ev.Event:
    """The system prompt holds the user's own instructions, and an import has no use for it."""
    if isinstance(event, ev.ContextStarted):
        return replace(event, system="", tools=())
    return replace(event, context=None) if isinstance(event, ev.Rewound) else event


def _write(logs: list[Log], format: Format) -> bytes:
    if format == "jsonl":
        return b"".join(jsonl.write(logs))
    from treadle.app.records import documents

    return (documents.page if format == "html" else documents.markdown)(logs).encode()


async def share(runtime: Runtime, made: Export) -> str:
    """Uploads a secret gist, and returns its address. The caller has asked the user."""
    argv = ["gh", "gist", "create", "--filename", made.filename, "-"]
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            argv,
            input=made.content,
            capture_output=True,
            env=runtime.env,
            timeout=GIST_SECONDS,
        )
    except FileNotFoundError:
        raise UsageError(
            "a gist needs GitHub's `gh`, which is not on the PATH",
            "Install it and run `gh auth login`, or write a file with --output.",
        ) from None
    except subprocess.TimeoutExpired:
        raise TreadleError(
            f"`gh` did not finish in {GIST_SECONDS} s",
            "See with `gh gist list` if the gist exists.",
        ) from None
    if done.returncode:
        raise TreadleError(f"`gh` failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace").strip()
