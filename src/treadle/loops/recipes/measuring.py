"""An experiment's check. It runs what the model wrote, so it runs as a goal, in the sandbox."""

import re
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.loops.recipes.plan import Plan
from treadle.loops.recipes.work import copy_of, shell
from treadle.workspace.git import Git

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
SIGNS = {"lower": -1, "higher": 1}


def compare(plan: Plan, git: Git) -> str:
    """Passes a change that beats the baseline, and no change at all."""
    changed = git.text("diff", "--name-only", plan.start, "--")
    if not (changed or git.text("ls-files", "--others", "--exclude-standard")):
        return "Nothing is changed."
    command = plan.settings.get("measure", "")
    with copy_of(git, plan.start) as (_, baseline):
        before = _measured(command, baseline)
    after = _measured(command, Path.cwd())
    said = f"The measure went from {before:g} to {after:g}."
    if (after - before) * sign(plan) <= 0:
        raise UsageError(f"{said} That is no better.", "Revert the change, or improve it.")
    return said


def sign(plan: Plan) -> int:
    if (better := plan.settings.get("better", "lower").lower()) not in SIGNS:
        raise UsageError(f"the setting better cannot be {better!r}", "It is lower or higher.")
    return SIGNS[better]


def _measured(command: str, cwd: Path) -> float:
    last = shell(command, cwd).strip().rpartition("\n")[2]
    if len(numbers := _NUMBER.findall(last)) != 1:
        raise UsageError(f"the last line of `{command}` has to hold one number, and is {last!r}")
    return float(numbers[0])
