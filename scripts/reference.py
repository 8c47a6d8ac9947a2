"""Prints most of docs/commands.md from the commands themselves. `make docs` runs it."""

from collections.abc import Iterator

import click

from treadle.cli.main import treadle

HEAD = """\
# Commands

`make docs` generates this page from `--help` and the code. It ends with a table of
[what each front end offers](#what-each-front-end-offers).

A session is named by its id or any unique beginning of it, except in `--session`. Durations read
`90s`, `15m`, `2h` or `1d`.

| Exit code | Status | Meaning |
|---|---|---|
| 0 | `completed` | |
| 1 | `failed` | After a provider's failure, `resume` goes on |
| 2 | | Wrong usage or configuration, or another runner holds the session |
| 3 | `waiting` | Parked on a question: `answer` it, then `resume` |
| 4 | `limit` | Parked on a limit: `resume` with a higher one |
| 130 | `stopped` | By `treadle stop` or Ctrl-C |
| 129, 143 | `interrupted` | On SIGHUP or SIGTERM. Commands go on, for `resume` to collect |
"""


def sections(command: click.Command, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, command.name, terminal_width=100)
    yield f"## {context.command_path}\n\n```\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            child = command.get_command(context, name)
            if child and not child.hidden:
                yield from sections(child, context)


if __name__ == "__main__":
    print(HEAD, *sections(treadle, None), sep="\n", end="")
