"""The entry point. A command's module is imported only when that command is wanted."""

import atexit
import gc
import os
import sys
from importlib import import_module
from keyword import iskeyword
from pathlib import Path

import click

from treadle.cli.command_groups import COMMANDS
from treadle.cli.loading import uncollected
from treadle.core.errors import TreadleError, UsageError
from treadle.core.text import visible
from treadle.util.collector import GC_THRESHOLDS

NO_SUCH_COMMAND = 'For a prompt, write `treadle run "PROMPT"`. `treadle --help` lists the commands.'
# What other agents' users type first.
HABITS = {
    **dict.fromkeys(("-p", "--print"), 'For one prompt, write `treadle run "PROMPT"`.'),
    **dict.fromkeys(
        ("-r", "--resume"), "Write `treadle attach SESSION`, or pick one with /resume in `treadle`."
    ),
}


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Gives the arguments to `tui` when they name no command."""
        own = {name for option in self.get_params(ctx) for name in option.opts}
        commandless = not args or (args[0].startswith("-") and args[0] not in own)
        wanted = commandless and not ctx.resilient_parsing
        if wanted and args and args[0] in HABITS:
            raise UsageError(f"there is no option {args[0]}", HABITS[args[0]])
        return super().parse_args(ctx, ["tui", *args] if wanted else args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from treadle.cli.help import write_overview

        write_overview(self, ctx, formatter)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and self.get_command(ctx, args[0]) is None:
            from difflib import get_close_matches

            near = get_close_matches(args[0][:80].lower(), self.list_commands(ctx), n=1, cutoff=0.7)
            hint = f"Did you mean `treadle {near[0]}`?" if near else NO_SUCH_COMMAND
            raise UsageError(f"there is no command {args[0][:80]!r}", hint)
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*COMMANDS, *_from_plugins(ctx)]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return _from_plugins(ctx).get(cmd_name)
        with uncollected():
            module = import_module(f"treadle.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name + "_" * iskeyword(cmd_name))
        if ctx.resilient_parsing:
            from treadle.cli.completion import offer_sessions

            offer_sessions(command)
        return command


def _from_plugins(ctx: click.Context) -> dict[str, click.Command]:
    if "plugins" not in ctx.meta:
        ctx.meta["plugins"] = _load_plugin_commands()
    return dict(ctx.meta["plugins"])


def _load_plugin_commands() -> dict[str, click.Command]:
    from treadle.cli.common import warn
    from treadle.settings import config, plugins
    from treadle.settings.home import home_path

    commands = {}
    try:
        loaded = plugins.load(config.load(home_path(os.environ), Path.cwd()).plugins)
    except (UsageError, OSError) as error:
        # `--help` has to work with a broken config.
        warn(f"No plug-in was loaded: {error}")
        return {}
    for warning in loaded.warnings:
        warn(warning)
    for command in loaded.commands:
        if isinstance(command, click.Command) and command.name:
            commands[command.name] = command
        else:
            warn(f"A plug-in's command, {command!r}, was left out: it is not a click command.")
    return commands


@click.group("treadle", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="treadle", message="treadle %(version)s")
def treadle() -> None:
    """A coding agent you can walk away from. With no command, it opens the terminal UI, and with -c
    goes on with the latest session. `treadle demo` needs no key.
    """


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    # The last collection would only free memory that the exit frees anyway.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        treadle(prog_name="treadle")
    except TreadleError as error:
        said = "\n  ".join(filter(None, [error.message, error.hint]))
        click.echo(f"error: {visible(said)}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        click.echo("error: out of memory\n  Give Treadle more, or a smaller input.", err=True)
        sys.exit(1)
    except OSError as error:
        click.echo(f"error: {visible(str(error))}", err=True)
        # If it was standard output that failed, Python would try it again on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(1)
