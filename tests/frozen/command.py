"""The command line in this process, which is far cheaper than a process for each command."""

import json

from click.testing import CliRunner

from treadle.cli.main import treadle


def cli(*arguments, code=0):
    """Returns the standard output."""
    done = CliRunner().invoke(treadle, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == code, f"{arguments} exited {done.exit_code}:\n{done.output[-2000:]}"
    return done.stdout


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code))


def cli_lines(*arguments, code=0):
    return [json.loads(line) for line in cli(*arguments, "--json", code=code).splitlines()]
