"""Every slash command. To add one, add a row here and an `async def (desk, arguments)`."""

from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple

from treadle.app.slash.desk import Desk, Outcome
from treadle.core.errors import UsageError


class Command(NamedTuple):
    name: str
    arguments: str
    summary: str
    # `module.function` in this package. The module is imported when the command is first used.
    handler: str

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.arguments}".strip()

    async def run(self, desk: Desk, arguments: str) -> Outcome:
        needed = self.arguments and not self.arguments.startswith("[")
        if (arguments and not self.arguments) or (needed and not arguments):
            raise UsageError(f"write it as {self.usage}", f"{self.summary}.")
        module, function = self.handler.split(".")
        handler = getattr(import_module(f"{__package__}.{module}"), function)
        outcome: Outcome = await handler(desk, arguments)
        return outcome


_ROWS = (
    Command("help", "", "List the commands", "moving.help"),
    Command("new", "", "Start a new session", "moving.new"),
    Command("resume", "[SESSION]", "Go to another session", "moving.resume"),
    Command("quit", "", "Leave; the session can be resumed", "moving.quit"),
)
COMMANDS: Mapping[str, Command] = {command.name: command for command in _ROWS}
