"""What a user types at any front end: a prompt, a `/command` or a `!command`."""

from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.dispatch import command_named, completions, is_command, submit
from treadle.slash.table import COMMANDS, Command

__all__ = [
    "COMMANDS",
    "Command",
    "CommandContext",
    "SlashResult",
    "command_named",
    "completions",
    "is_command",
    "submit",
]
