"""Choosing a session, and renaming or deleting one on the way."""

import dataclasses
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from rich.text import Text
from textual.screen import Screen

from treadle import slash
from treadle.client import queries
from treadle.core.errors import TreadleError
from treadle.core.text import duration, one_line
from treadle.sessions.change import rename
from treadle.tui.browsing import badge
from treadle.tui.dialogs import InputScreen, Picker, PickerItem
from treadle.tui.keys import Keymap
from treadle.tui.status import joined

MAX_SESSIONS = 2000
RENAME, DELETE = "rename_session", "delete_session"

# Shows a dialog, and gives what was chosen in it.
Show = Callable[[Screen[str | None]], Awaitable[str | None]]


class SessionPicker(Picker):
    def __init__(self, title: str, items: list[PickerItem], search: str, keys: Keymap) -> None:
        super().__init__(title, items, search)
        # What is to be done to the chosen session, if it is not to be opened.
        self.wanted = ""
        hints = [keys.hint(RENAME, "renames"), keys.hint(DELETE, "deletes")]
        self.HINT = joined("type to search", "enter opens", *hints, "esc leaves")
        for action in (RENAME, DELETE):
            self.bind_keys(keys.of(action), f"want({action!r})")

    def action_want(self, action: str) -> None:
        if session := self.chosen():
            self.wanted = action
            self.dismiss(session)


async def pick_session(show: Show, context: slash.CommandContext, keys: Keymap) -> str | None:
    """Lets the user choose a session. This directory's come first."""
    search = said = last = ""
    while True:
        rows = await queries.roots(context.runtime, MAX_SESSIONS)
        rows.sort(key=lambda row: row.settings.project != str(context.cwd))
        items = [PickerItem(row.id, _label(row, context.cwd)) for row in rows]
        picker = SessionPicker(f"Sessions\n{said}".strip(), items, search, keys)
        picker.highlight(last)
        if not (chosen := await show(picker)) or not picker.wanted:
            return chosen
        row, search = next(row for row in rows if row.id == chosen), picker.input.value
        last = chosen
        try:
            said = await (_rename if picker.wanted == RENAME else _delete)(show, context, row)
            search = "" if said else search
        except TreadleError as error:
            said = f"✗ {error}"


async def _rename(show: Show, context: slash.CommandContext, row: queries.SessionRow) -> str:
    title, problem = row.title, ""
    while typed := await show(InputScreen(f"Rename the session {row.id}{problem}", title)):
        try:
            return f"Renamed to {(await rename(context.runtime, row.id, typed)).title}."
        except TreadleError as error:
            title, problem = typed, f"\n✗ {error}"
    return ""


async def _delete(show: Show, context: slash.CommandContext, row: queries.SessionRow) -> str:
    async def confirm(question: str, diff: str) -> bool:
        answers = [PickerItem("no", Text("No, keep it")), PickerItem("yes", Text("Yes, delete"))]
        return await show(Picker(f"{one_line(row.title)}\n{question}", answers)) == "yes"

    await slash.submit(dataclasses.replace(context, confirm=confirm), f"/delete {row.id}")
    return "" if await queries.get(context.runtime, row.id) else f"Deleted {row.id}."


def _label(row: queries.SessionRow, cwd: Path) -> Text:
    where = "" if row.settings.project == str(cwd) else f"  {one_line(row.settings.project)}"
    age = duration(time.time() - row.updated)
    return Text.assemble(
        badge(row.status, "no provider" * (row.shown_status != row.status)),
        (f"{age:>4}  ", "dim"),
        one_line(row.title),
        (f"  {row.id}{where}", "dim"),
    )
