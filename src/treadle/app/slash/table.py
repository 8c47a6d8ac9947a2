"""Every slash command. To add one, add a row here and an `async def (desk, arguments)`."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from treadle.app.slash.desk import Desk, Outcome
from treadle.core.errors import UsageError
from treadle.settings.reading import suggestion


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


def one_of(typed: str, choices: Iterable[str]) -> Any:
    """The choice that was typed, in any letter case."""
    if (word := typed.casefold().replace("_", "-")) in (choices := list(choices)):
        return word
    raise UsageError(f"{typed[:80]!r} is not one of the choices", suggestion(word[:80], choices))


_ROWS = (
    Command("help", "", "List the commands", "moving.help"),
    Command("model", "[PROVIDER/NAME [URL]]", "Show or change the model", "choosing.model"),
    Command("think", "[LEVEL]", "Show or change how much the model reasons", "choosing.think"),
    Command("tier", "[TIER]", "Show or change the provider's service tier", "choosing.tier"),
    Command("mode", "[MODE]", "Show or change what runs without asking", "choosing.mode"),
    Command("plan", "[off | TASK]", "Stay read-only until you accept a plan", "choosing.plan"),
    Command(
        "goal", "[TEXT | !COMMAND | off]", "Work until a judge or a check agrees", "working.goal"
    ),
    Command("compact", "[FOCUS]", "Replace older turns with a summary", "working.compact"),
    Command("btw", "QUESTION", "Ask a side question, off the record", "working.btw"),
    Command("diff", "[last]", "Show what the session changed", "history.diff"),
    Command("undo", "[redo]", "Take back the last run and its changes", "history.undo"),
    Command("rewind", "[RUN | to EVENT]", "List the steps, or go back to one", "history.rewind"),
    Command("fork", "[ID]", "Go on in a copy of this session", "records.fork"),
    Command("tree", "", "Show this session's forks and sub-agents", "records.tree"),
    Command("new", "", "Start a new session", "moving.new"),
    Command("resume", "[SESSION]", "Go to another session", "moving.resume"),
    Command("name", "[TITLE]", "Show or change the session's title", "records.name"),
    Command("delete", "SESSION", "Delete another session, after asking", "records.delete"),
    Command("jobs", "", "List background commands and sub-agents", "looking.jobs"),
    Command("team", "[GOAL]", "Start a team, or show its steps and room", "teams.team"),
    Command("loop", "[ACTION NAME …]", "List, add, edit, pause or run loops", "loops.loop"),
    Command("inbox", "[ACTION ID …]", "List or settle questions and findings", "loops.inbox"),
    Command("tools", "", "List the tools that the model has", "looking.tools"),
    Command("mcp", "", "List the MCP servers, and whether each works", "looking.mcp"),
    Command("skills", "", "List the skills and the prompt templates", "looking.skills"),
    Command("create-skill", "NAME [PURPOSE]", "Draft a skill", "learning.create_skill"),
    Command("learn", "[FOCUS | undo]", "Propose lessons from this session", "learning.learn"),
    Command("reload", "", "Read instructions, skills and config again", "project.reload"),
    Command("trust", "[revoke]", "Let the project's config take effect", "project.trust"),
    Command("system", "", "Show the system prompt and its changes", "looking.system"),
    Command("stats", "", "Show tokens, cache hits and cost", "records.stats"),
    Command("export", "[FILE]", "Write the session to a file", "records.export"),
    Command("share", "", "Upload the session as a secret gist", "records.share"),
    Command("doctor", "", "Check this machine and the set-up", "looking.doctor"),
    Command("quit", "[detach]", "Leave; with detach, the daemon carries on", "moving.quit"),
)
COMMANDS: Mapping[str, Command] = {command.name: command for command in _ROWS}
