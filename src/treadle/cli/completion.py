"""`completion`: Tab completes commands, flags and session ids in bash, zsh and fish."""

import asyncio
import os

import click
from click.shell_completion import CompletionItem, get_completion_class

from treadle.client.store import local_sessions
from treadle.core.errors import TreadleError
from treadle.core.text import one_line

MAX_SESSIONS = 200


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that makes Tab complete commands, flags and session ids.

    \b
    bash  In ~/.bashrc:  eval "$(treadle completion bash)"
    zsh   In ~/.zshrc, after compinit:  eval "$(treadle completion zsh)"
    fish  treadle completion fish > ~/.config/fish/completions/treadle.fish
    """
    writer = get_completion_class(shell)
    assert writer
    click.echo(writer(context.find_root().command, {}, "treadle", "_TREADLE_COMPLETE").source())


def offer_sessions(command: click.Command) -> None:
    """Makes every parameter called `session` complete, so that no command has to ask."""
    for parameter in command.params:
        if parameter.name == "session":
            parameter.type = Sessions()
    for below in getattr(command, "commands", {}).values():
        offer_sessions(below)


class Sessions(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            rows = asyncio.run(local_sessions(os.environ))
        except (TreadleError, OSError):
            # An error would land in the middle of the line that is being typed.
            return []
        rows = [row for row in rows if row.id.startswith(incomplete)][:MAX_SESSIONS]
        return [
            CompletionItem(row.id, help=one_line(f"{row.status}: {row.title}", 60)) for row in rows
        ]
