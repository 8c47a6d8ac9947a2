"""Takes a kernel's variables back with an undo, by making an earlier save the latest."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.core.events import Event
from treadle.core.state import State
from treadle.kernel import KERNEL, NOT_REWOUND, TOOL, VARIABLES, process
from treadle.kernel.program.saves import NAMES, SAVE, before_cell
from treadle.runtime.runtime import Runtime
from treadle.store.sessions import SessionRow


async def rewind(
    runtime: Runtime, row: SessionRow, then: State, calls: Sequence[tuple[str, str]], *, redo: bool
) -> list[Event]:
    """Goes back to before the first cell in `calls`, or with `redo` to before the undo that did so.

    Done again after a crash, it comes to the same. The events say whether it could.
    """
    first_cell = next((id for id, tool in calls if tool == TOOL), None)
    if first_cell is None:
        return []
    folder, replaced = process.kernel_folder(runtime.job_client, row), f"undone-{first_cell}"
    wanted = folder / (replaced if redo else before_cell(first_cell))
    if not wanted.is_file():
        return [NOT_REWOUND.event(NOT_REWOUND.get(then) if redo else True)]
    await process.dismiss_idle(runtime, row.id)
    try:
        await asyncio.to_thread(_swap, folder, wanted, None if redo else folder / replaced)
    except OSError:
        return [NOT_REWOUND.event(True)]
    had = then if KERNEL.get(then) else State()
    return [VARIABLES.event(VARIABLES.get(had)), NOT_REWOUND.event(NOT_REWOUND.get(had))]


def _swap(folder: Path, wanted: Path, replaced: Path | None) -> None:
    # A confined cell can write here, so no link is followed.
    if replaced:
        with suppress(FileExistsError, FileNotFoundError):
            os.link(folder / SAVE, replaced, follow_symlinks=False)
    for name in (SAVE, NAMES):
        (folder / name).unlink(missing_ok=True)
    os.link(wanted, folder / SAVE, follow_symlinks=False)
