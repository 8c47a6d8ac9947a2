"""The command line in this process, which is far cheaper than a process for each command."""

import gc
import json
import sys
from typing import NamedTuple
from unittest.mock import patch

from click.testing import CliRunner

from treadle.cli.main import main


class Exit(NamedTuple):
    code: int
    out: str
    # Both streams, in the order in which they were written.
    shown: str


def invoke(*arguments):
    """Through `main`, which turns an error into its exit code."""
    thresholds = gc.get_threshold()
    argv = ["treadle", *map(str, arguments)]
    with CliRunner().isolation() as (out, _, both), patch.object(sys, "argv", argv):
        try:
            main()
        except SystemExit as exit:
            sys.stdout.flush()
            return Exit(exit.code or 0, out.getvalue().decode(), both.getvalue().decode())
        finally:
            gc.set_threshold(*thresholds)


def cli(*arguments, code=0):
    """Returns the standard output."""
    done = invoke(*arguments)
    assert done.code == code, f"{arguments} exited {done.code}:\n{done.shown[-2000:]}"
    return done.out


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code))


def cli_lines(*arguments, code=0):
    return [json.loads(line) for line in cli(*arguments, "--json", code=code).splitlines()]
