"""Collects what the model sees of a cell: its output, its error and its figures, all bounded."""

from __future__ import annotations

import base64
import io
import os
import select
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

# Of the beginning, and again of the end.
KEPT_BYTES = 8000
MAX_FRAMES = 6
MAX_ERROR_CHARS = 3000
MAX_FIGURES = 4
CELL_FILE = "<cell "


class CapturedOutput:
    """Captures descriptors 1 and 2, so also what C code and subprocesses write."""

    def __init__(self) -> None:
        self._pipe, sink = os.pipe()
        os.set_blocking(self._pipe, False)
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        self._streams = [
            open(number, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115
            for number in (1, 2)
        ]
        sys.stdout, sys.stderr = self._streams
        self._lock = threading.Lock()
        self._kept, self._dropped = bytearray(), 0
        threading.Thread(target=self._follow, daemon=True).start()

    def take(self) -> str:
        for stream in self._streams:
            with suppress(OSError, ValueError):
                stream.flush()
        self._drain()
        with self._lock:
            kept, dropped, self._kept, self._dropped = self._kept, self._dropped, bytearray(), 0
        if dropped:
            kept[KEPT_BYTES:KEPT_BYTES] = f"\n[{dropped:,} bytes are left out.]\n".encode()
        return kept.decode(errors="replace")

    def _follow(self) -> None:
        while True:
            select.select([self._pipe], [], [])
            with suppress(MemoryError):
                self._drain()

    def _drain(self) -> None:
        with self._lock, suppress(BlockingIOError):
            self._kept += os.read(self._pipe, 1 << 16)
            if (excess := len(self._kept) - 2 * KEPT_BYTES) > 0:
                del self._kept[KEPT_BYTES : KEPT_BYTES + excess]
                self._dropped += excess


def short_traceback(error: BaseException) -> str:
    """Formats the frames in cells, and the one that raised unless it is the kernel's own."""
    frames = traceback.extract_tb(error.__traceback__)
    shown = [frame for frame in frames if frame.filename.startswith(CELL_FILE)]
    below = frames[frames.index(shown[-1]) :] if shown else []
    is_own = any(frame.filename.startswith(os.path.dirname(__file__)) for frame in below)
    if shown and frames[-1] is not shown[-1] and not is_own:
        shown.append(frames[-1])
    lines = [f"{each.filename}, line {each.lineno}: {(each.line or '')[:200]}\n" for each in shown]
    said = "".join(traceback.format_exception_only(type(error), error))
    return "".join(lines[-MAX_FRAMES:]) + said[:MAX_ERROR_CHARS].rstrip()


def figures(value: Any) -> list[str]:
    """Returns pyplot's open figures, and the last expression if a picture, as PNG in base 64."""
    pictures = []
    if hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
        pictures.append(png)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        try:
            for number in pyplot.get_fignums()[:MAX_FIGURES]:
                pyplot.figure(number).savefig(file := io.BytesIO(), format="png", dpi=100)
                pictures.append(file.getvalue())
        finally:
            pyplot.close("all")
    return [base64.b64encode(picture).decode() for picture in pictures[:MAX_FIGURES]]
