"""Keeps the user's credentials from confined commands, says so, and has their values masked.

The file tools are kept from them by the policy, in `policy/closed.py`.
"""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from treadle.core.events import Noted
from treadle.core.grant import Action, Verdict
from treadle.runtime import permissions
from treadle.runtime.feature import Feature
from treadle.runtime.secrets import Secrets
from treadle.runtime.session import Session
from treadle.sandbox import closed_variables
from treadle.sandbox.closed_variables import listed
from treadle.tools.base import Outcome

if TYPE_CHECKING:
    from treadle.jobs.job import Launch
    from treadle.jobs.sandbox.layout import Layout

WITHHELD = "credentials.withheld"
# A file that the user writes is masked this much later.
LOOK_SECONDS = 5
MAX_MASKED_BYTES = 128_000
CLOSED = (
    "Commands do not get these variables, which hold credentials: {}. If the task needs one, "
    "tell the user to name it in `env` under [sandbox] in the config."
)
UNSIGNED = (
    "Signing keys are closed to commands, so git makes unsigned commits and tags in the sandbox. "
    "One that must be signed has to be made outside it."
)
_REFUSED = re.compile(r"(?i)permission denied|not permitted|no such file|EACCES|sandbox hides")


class _Reading:
    """What has been read for one set of masks."""

    def __init__(self) -> None:
        self.due = 0.0
        self.stamps: dict[str, tuple[int, int]] = {}
        self.lock = asyncio.Lock()


_readings: WeakKeyDictionary[Secrets, _Reading] = WeakKeyDictionary()


class Credentials(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._reading = _readings.setdefault(session.place.secrets, _Reading())
        self._signs: bool | None = None

    async def open(self) -> None:
        """Output can come with no call before it: from before a crash, or from the set-up."""
        state = self.session.state
        if state.calls or state.open_jobs or self.session.place.config.workspace.setup:
            await self._learn()

    def prompt(self) -> str:
        session = self.session
        if session.temp is None:
            return ""
        if self._signs is None:
            from treadle.sandbox import mixed_files

            env = session.place.command_env
            self._signs = mixed_files.signs(env, mixed_files.git_configs(env, [session.cwd]))
        names = closed_variables.withheld(session)
        parts = (CLOSED.format(listed(names)) if names else "", UNSIGNED if self._signs else "")
        return " ".join(filter(None, parts))

    async def before_request(self) -> None:
        """The sandbox may have been found only now, after a change of mode."""
        if (prompt := self.prompt()) and prompt not in self.session.equipment.sections:
            self.session.equipment.rebuild()

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        if action.reads or action.changes:
            await self._learn(*action.reads, *(change.path for change in action.changes))
        return None

    async def before_effect(self, call: str, action: Action) -> None:
        await self._learn()
        session = self.session
        # A check that lacks a variable may skip its tests, and never say which it missed.
        if action.tool == "check" and session.temp:
            names = closed_variables.withheld(session)
            if names and names != session.state.notes.get(WITHHELD):
                text = (
                    f"checks and commands do not get {listed(names)}. "
                    f"To give one: {closed_variables.remedy(['NAME'])}"
                )
                await session.commit(Noted(WITHHELD, names, text))

    async def after_call(self, call: str, action: Action, outcome: Outcome) -> Outcome:
        """A command outside the sandbox can log in, and print what it was given."""
        if not (action.read_only or action.changes or action.confined):
            await self._learn()
        return outcome

    def restrict(self, launch: "Launch", layout: "Layout") -> tuple["Launch", "Layout"]:
        from treadle.jobs.sandbox.layout import under

        hidden, opened = permissions.closed_for(self.session).for_commands()
        readable = [path for path in opened if not under(path, layout.hidden)]
        return launch, replace(
            layout, hidden=(*layout.hidden, *hidden), readable=(*layout.readable, *readable)
        )

    async def _learn(self, *named: str) -> None:
        from treadle.jobs.network.managers import PROJECT_FILES

        reading, settings = self._reading, [path for path in named if path.endswith(PROJECT_FILES)]
        async with reading.lock:
            if settings or time.monotonic() >= reading.due:
                await asyncio.to_thread(self._read_all, settings)
                reading.due = time.monotonic() + LOOK_SECONDS

    def _read_all(self, named: list[str]) -> None:
        from treadle.jobs.network import managers
        from treadle.policy.closed import files_in
        from treadle.sandbox import mixed_files, registry_tokens

        session, env = self.session, self.session.place.env
        for top, kind in permissions.closed_for(session).existing.items():
            for path in files_in(top) if kind.masks != "none" else ():
                self._read(path, only_random=kind.masks == "random")
        folders = [session.cwd, Path(session.state.settings.project)]
        mixed = [*mixed_files.git_configs(env, folders), *mixed_files.shell_files(env)]
        for each in (*named, *managers.user_files(env), *registry_tokens.found_in(folders), *mixed):
            self._read(str(each))

    def _read(self, path: str, *, only_random: bool = False) -> None:
        from treadle.policy import secret_values

        secrets, stamps = self.session.place.secrets, self._reading.stamps
        with suppress(OSError):
            status = os.stat(path)
            stamp = (status.st_size, status.st_ctime_ns)
            if stamps.get(path) == stamp or not os.path.isfile(path):
                return
            stamps[path] = stamp
            with open(path, "rb") as file:
                # A history grows at its end.
                file.seek(max(0, status.st_size - MAX_MASKED_BYTES))
                data = file.read(MAX_MASKED_BYTES)
            text = "" if b"\0" in data else data.decode("utf-8-sig", "replace")
            for found in secret_values.find(os.path.basename(path), text):
                if found.looks_random or not only_random:
                    line = text.rfind("\n", 0, found.start) + 1
                    secrets.add_after(text[line : found.start].lstrip(), found.value)


def remark(session: Session, output: str, *, failed: bool) -> str:
    """For under a confined command's output, if that tells of a credential that it did not get."""
    from treadle.policy.closed import remedy

    words = set(re.findall(r"\w+", output.upper())) if failed else set()
    if names := [name for name in closed_variables.withheld(session) if name.upper() in words]:
        return (
            f"[The sandbox keeps {listed(names)} from commands, as a credential. "
            f"The user can give it with {closed_variables.remedy(names)}.]"
        )
    if lines := "\n".join(filter(_REFUSED.search, output.splitlines())):
        closed = permissions.closed_for(session)
        for path, kind in closed.existing.items():
            if path in lines and closed.why(path):
                opening = remedy(path, session.cwd)
                return f"[The sandbox keeps {path} closed, since it holds {kind.what}. {opening}.]"
    return ""


def features(session: Session) -> list[Feature]:
    return [Credentials(session)]
