"""Hands keys and pastes on one at a time, so that fast typing does what slow typing would.

Textual gives each widget a queue. Left to that, a letter overtakes the Backspace before it, and
what follows the key that opens a dialog lands behind the dialog.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from textual import events
from textual.app import App

from treadle.tui.keys import Keymap

# Slow work holds the keyboard no longer than this.
HOLD_SECONDS = 2.0
POLL_SECONDS = 0.005

Typed = events.Key | events.Paste
# Is given a key's action, or "" for text, and says whether that has to wait.
Delays = Callable[[str], bool]


class Typeahead:
    def __init__(self, keys: Keymap) -> None:
        self._keys = keys
        self._queue: asyncio.Queue[Typed] = asyncio.Queue()
        self._holds: list[tuple[Delays, float]] = []

    def add(self, event: Typed) -> None:
        self._queue.put_nowait(event)

    @contextmanager
    def holding(self, delays: Delays) -> Iterator[None]:
        """Has what `delays` picks, and all that is typed after it, wait for the block's end."""
        self._holds.append(hold := (delays, time.monotonic() + HOLD_SECONDS))
        try:
            yield
        finally:
            self._holds.remove(hold)

    async def run(self, app: App[Any], deliver: Callable[[Typed], Awaitable[None]]) -> None:
        # What was typed while the program started waits for something to take it.
        with self.holding(lambda _: app.focused is None):
            await self._turn_of(app, "")
        while True:
            event = await self._queue.get()
            action = self._keys.actions.get(event.key, "") if isinstance(event, events.Key) else ""
            if action and isinstance(event, events.Key):
                # Alt+D comes with its letter, which a text box would insert.
                event.character = None
            is_text = isinstance(event, events.Paste) or event.is_printable
            if not is_text:
                await _handled(app)
            await self._turn_of(app, action)
            await deliver(event)
            if not is_text:
                # The key goes up to its binding, whose message then goes up to the screen.
                await _handled(app)
                await _handled(app)

    async def _turn_of(self, app: App[Any], action: str) -> None:
        while self._delays(app, action):
            await asyncio.sleep(POLL_SECONDS)

    def _delays(self, app: App[Any], action: str) -> bool:
        in_dialog = len(app.screen_stack) > 1 and app.focused is not None
        now = time.monotonic()
        return not in_dialog and any(now < end and delays(action) for delays, end in self._holds)


async def _handled(app: App[Any]) -> None:
    """Waits until the focused widget, and then each above it, has emptied its queue."""
    for node in (app.focused or app.screen).ancestors_with_self:
        reached = asyncio.get_running_loop().create_future()
        if node.is_running and node.call_later(reached.set_result, None):
            # A dialog that closes drops what is in its queues.
            either = [reached, *([] if node is app else [node.task])]
            await asyncio.wait(either, timeout=HOLD_SECONDS, return_when=asyncio.FIRST_COMPLETED)
