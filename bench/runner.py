"""Runs one measure. It has a module of its own so that a new process can import it."""

import asyncio
import importlib
import sys
import time
import traceback

from bench import contestants, measures, table
from bench.install import BenchError


def run(name: str, quick: bool) -> tuple[bool, dict[str, str]]:
    """Prints a measure's table, or else why it broke. Returns whether it worked, and with whom."""
    began = time.monotonic()
    try:
        module = importlib.import_module(f"{measures.__name__}.{name}")
        if rows := asyncio.run(module.measure(quick)):
            print(f"### {name}\n\n{table.markdown(rows)}\n", flush=True)
    except Exception as error:
        why = error if isinstance(error, BenchError) else traceback.format_exc()
        print(f"error: {name}: {why}", file=sys.stderr)
        return False, {}
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return True, contestants.versions
