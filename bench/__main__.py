"""Runs the named measures, or all of them, and prints their table."""

import argparse
import asyncio
import importlib
import os
import pkgutil
import sys

from bench import contestants, machine, measures
from bench.install import BenchError
from bench.table import Row, markdown

MEASURES = {
    found.name: importlib.import_module(f"{measures.__name__}.{found.name}")
    for found in pkgutil.iter_modules(measures.__path__)
}


def parse_arguments() -> argparse.Namespace:
    listing = [
        f"  {name:<10}{(module.__doc__ or '').splitlines()[0]}" for name, module in MEASURES.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(["measures:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a measure from the list below")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it all runs")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in MEASURES:
            parser.error(f"no measure is named {name!r}: choose from {', '.join(MEASURES)}")
    return arguments


def main() -> int:
    """A measure that breaks costs the others nothing, and makes the exit status 1."""
    arguments = parse_arguments()
    load = os.getloadavg()[0]
    rows: list[Row] = []
    status = 0
    for name in arguments.names or MEASURES:
        print(f"measuring {name}", file=sys.stderr)
        try:
            rows += asyncio.run(MEASURES[name].measure(arguments.quick))
        except BenchError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            status = 1
    print(markdown(rows))
    print(f"\n{machine.describe()}. The load average was {load:.1f} at the start.")
    print(", ".join(f"{name} {number}" for name, number in contestants.versions.items()) + ".")
    if arguments.quick:
        print("\nThese are the quick sizes. The targets are set for the full ones.")
    return status


if __name__ == "__main__":
    sys.exit(main())
