"""What every command needs: an open runtime, its signals, and ways to print."""

import asyncio
import functools
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import click
import msgspec

from treadle.app.wiring import open_runtime
from treadle.core.text import one_line, visible

MAX_CELL_WIDTH = 100

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
json_events_flag = click.option("--json", "as_json", is_flag=True, help="Print one event a line.")


def choice(words: Iterable[str]) -> click.Choice[str]:
    """Makes the type of a parameter that takes one of these words, in any letter case."""
    return click.Choice(list(words), case_sensitive=False)


def with_runtime(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Calls an async command with an open runtime first. It may return an exit code."""

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        async def main() -> int | None:
            async with open_runtime() as runtime:
                return await command(runtime, **arguments)

        try:
            sys.exit(asyncio.run(main()))
        except KeyboardInterrupt:
            sys.exit(130)

    return call


def group_or(command: Callable[..., None]) -> click.Group:
    """Makes a group that is itself a command when no subcommand follows."""

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        if click.get_current_context().invoked_subcommand is None:
            command(**arguments)

    return click.group(invoke_without_command=True)(call)


def on_signals(handle: Callable[[signal.Signals], object]) -> None:
    """Has the event loop take Ctrl-C, SIGTERM and SIGHUP. Under nohup, a hang-up stays ignored."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, handle, number)


def tell(*lines: str) -> None:
    """Prints to standard error, with nothing that a terminal would obey."""
    click.echo(visible("\n".join(lines)), err=True)


def warn(text: str) -> None:
    tell(f"warning: {text}")


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_json_with_text(fields: dict[str, Any], name: str, pieces: Iterable[str]) -> None:
    """Prints JSON with one more field, whose text is never all in memory."""
    rest = iter(pieces)
    # Whatever makes the text fails, if at all, before anything is printed.
    start = msgspec.json.encode(fields | {name: next(rest, "")})
    sys.stdout.buffer.write(start.removesuffix(b'"}'))
    sys.stdout.buffer.writelines(msgspec.json.encode(piece)[1:-1] for piece in rest)
    sys.stdout.buffer.write(b'"}\n')
    sys.stdout.buffer.flush()


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], empty: str) -> None:
    if not rows:
        return click.echo(empty, err=True)
    cells = [[one_line(str(cell), MAX_CELL_WIDTH) for cell in row] for row in (header, *rows)]
    for number, line in enumerate(aligned(cells)):
        click.secho(line, dim=True if number == 0 else None)
    return None


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
