"""What a user types at any front end: a prompt, a `/command` or a `!command`."""

from treadle.app.slash.desk import Desk, Outcome
from treadle.app.slash.submitting import completions, submit
from treadle.app.slash.table import COMMANDS, Command

__all__ = ["COMMANDS", "Command", "Desk", "Outcome", "completions", "submit"]
