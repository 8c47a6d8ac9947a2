"""Runs a recipe's fixed command: `python -m treadle.loops.recipes fetch|finish|compare PLAN`."""

import sys
from pathlib import Path

import msgspec

from treadle.core.errors import TreadleError
from treadle.loops.recipes.fixed_commands import FiringInput, FixedCommands, NoWork, compare
from treadle.loops.recipes.plan import NO_WORK, RecipePlan
from treadle.workspace.git import checkout_of, open_checkout


def perform(name: str, encoded: str) -> str:
    plan, top = msgspec.json.decode(encoded, type=RecipePlan), checkout_of(Path.cwd()) or Path.cwd()
    if name == "compare":
        return compare(plan, open_checkout(top))
    commands = FixedCommands(plan, top)
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=FiringInput)
    return {"fetch": commands.fetch, "finish": commands.finish}[name](given)


def main() -> int:
    try:
        status, said = 0, perform(*sys.argv[1:])
    except NoWork as reason:
        status, said = NO_WORK, str(reason)
    except TreadleError as error:
        status, said = 1, f"error: {error}"
    sys.stdout.buffer.write(f"{said}\n".encode(errors="replace"))
    return status


if __name__ == "__main__":
    sys.exit(main())
