"""The commands that plug-ins add."""

import os
from pathlib import Path

import click

from treadle.cli.common import warn
from treadle.core.errors import UsageError
from treadle.settings import config, plugins
from treadle.settings.home import home_path


def plugin_commands() -> dict[str, click.Command]:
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
