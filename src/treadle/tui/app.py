"""The application: its look, and its life from the first frame to letting go."""

import asyncio
import dataclasses
import os
import signal

from textual.app import App
from textual.theme import BUILTIN_THEMES

from treadle import slash
from treadle.tui.chat import Chat
from treadle.tui.driver import Driver

# Nobody is left to end a process that is slow to let go, and dying loses nothing.
HANG_UP_SECONDS = 10


class Terminal(App[int]):
    """Its result is the process's exit code."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Composer, Input"

    def __init__(self, desk: slash.Desk) -> None:
        # Without `ansi_color`, NO_COLOR turns the terminal's own colours into black on black.
        super().__init__(Driver, ansi_color=True)
        self.chat = Chat(desk)
        # The terminal's own colours, which suit it whether it is light or dark.
        self.register_theme(dataclasses.replace(BUILTIN_THEMES["ansi-dark"], name="treadle"))
        self.theme = "treadle"
        self.animation_level = "none"

    def get_default_screen(self) -> Chat:
        return self.chat


async def run(desk: slash.Desk) -> int:
    """Returns the exit code. Closing the runtime afterwards lets go of unfinished runs."""
    app = Terminal(desk)

    def leave(number: signal.Signals) -> None:
        if number == signal.SIGHUP:
            signal.alarm(HANG_UP_SECONDS)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in (1, 2):
                os.dup2(nowhere, descriptor)
        app.exit(128 + number)

    for number in (signal.SIGHUP, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, leave, number)
    # Ctrl-C is a key here. It is a signal only while the user's editor runs, and is the editor's.
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: None)
    return await app.run_async() or app.return_code or 0
