"""Runs the named measures, or all of them, and prints each one's table as it ends."""

import argparse
import multiprocessing
import os
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor

from bench import machine, measures
from bench.runner import run

MEASURES = [found.name for found in pkgutil.iter_modules(measures.__path__)]
# These count tokens or bytes, which load does not change, so they run side by side at the end.
UNTIMED = ("cache", "cost", "images")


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


def main() -> int:
    """A measure that breaks costs the others nothing, and makes the exit status 1."""
    arguments = parse_arguments()
    names, load = arguments.names or MEASURES, os.getloadavg()[0]
    results = {name: run(name, arguments.quick) for name in names if name not in UNTIMED}
    with ProcessPoolExecutor(len(UNTIMED), multiprocessing.get_context("spawn")) as pool:
        started = {it: pool.submit(run, it, arguments.quick) for it in names if it in UNTIMED}
        results |= {name: future.result() for name, future in started.items()}
    broken = [name for name, (worked, _) in results.items() if not worked]
    versions = sorted({pair for _, used in results.values() for pair in used.items()})
    print(f"{machine.describe()}. The load average was {load:.1f} at the start.")
    print(", ".join(f"{name} {number}" for name, number in versions) + ".")
    if arguments.quick:
        print("\nThese are the quick sizes. The targets are set for the full ones.")
    if broken:
        print(f"\nThese measures broke, and have no rows: {', '.join(broken)}.")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
