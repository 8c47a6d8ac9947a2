"""Runs the named measures, or all of them, and prints their table as it grows."""

import argparse
import asyncio
import importlib
import os
import pkgutil
import sys
import time
import traceback

from bench import contestants, machine, measures, table
from bench.install import BenchError

MEASURES = [found.name for found in pkgutil.iter_modules(measures.__path__)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description=__doc__, epilog="docs/performance.md has the methods."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it all runs")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in MEASURES:
            parser.error(f"no measure is named {name!r}: choose from {', '.join(MEASURES)}")
    return arguments


def report(name: str, quick: bool) -> bool:
    """Prints a measure's rows, or else why it broke, and says whether it worked."""
    began = time.monotonic()
    try:
        module = importlib.import_module(f"{measures.__name__}.{name}")
        for row in asyncio.run(module.measure(quick)):
            print(table.line(row.cells()), flush=True)
    except Exception as error:
        why = error if isinstance(error, BenchError) else traceback.format_exc()
        print(f"error: {name}: {why}", file=sys.stderr)
        return False
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


def main() -> int:
    """A measure that breaks costs the others nothing, and makes the exit status 1."""
    arguments = parse_arguments()
    load = os.getloadavg()[0]
    print(table.HEAD, flush=True)
    broken = [name for name in arguments.names or MEASURES if not report(name, arguments.quick)]
    print(f"\n{machine.describe()}. The load average was {load:.1f} at the start.")
    print(", ".join(f"{name} {number}" for name, number in contestants.versions.items()) + ".")
    if arguments.quick:
        print("\nThese are the quick sizes. The targets are set for the full ones.")
    if broken:
        print(f"\nThese measures broke, and have no rows: {', '.join(broken)}.")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
