"""What a front end hands to a command, and what it gets back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from treadle.app.starting import Supplies
from treadle.core.errors import UsageError
from treadle.runtime.runtime import Runtime
from treadle.settings.options import Options
from treadle.store import sessions
from treadle.store.sessions import SessionRow


async def _decline(question: str, diff: str) -> bool:
    return False


@dataclass
class Desk:
    """A front end's seat. Commands change `session`, `cwd` and `options`."""

    runtime: Runtime
    cwd: Path
    # None until the first prompt.
    session: str | None = None
    # What the next run starts with.
    options: Options = field(default_factory=Options)
    supplies: Supplies = field(default_factory=Supplies)
    # Takes a question, as plain text, and a diff that may be empty.
    confirm: Callable[[str, str], Awaitable[bool]] = _decline

    async def stored(self) -> SessionRow | None:
        """A session may have its name before its first prompt."""
        return await self.runtime.db.read(sessions.get, self.session) if self.session else None

    async def row(self) -> SessionRow:
        if row := await self.stored():
            return row
        raise UsageError("there is no session yet", "Send a prompt first, or use /resume.")


@dataclass(frozen=True)
class Outcome:
    # Markdown.
    text: str = ""
    diff: str = ""
    # The key of a stored steer, by which it can be taken back.
    key: str | None = None
    # Text to put in the composer.
    draft: str = ""
    # "pick" asks for the session picker. "reload" means that the history has changed.
    action: Literal["quit", "pick", "reload"] | None = None
