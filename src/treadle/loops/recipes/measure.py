"""An experiment's check. It runs what the model wrote, so it runs as a goal, in the sandbox."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.loops.recipes.plan import Plan
from treadle.loops.recipes.scratch import scratch_of
from treadle.loops.recipes.work import shell
from treadle.workspace.git import Git

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
SIGNS = {"lower": -1, "higher": 1}


def compare(plan: Plan, git: Git) -> str:
    """Passes a change that beats the baseline, and no change at all."""
    changed = git.text("diff", "--name-only", plan.start, "--")
    if not (changed or git.text("ls-files", "--others", "--exclude-standard")):
        return "Nothing is changed."
    command = plan.settings.get("measure", "")
    with scratch_of(git, plan.start) as baseline:
        # With this command's own environment, an editable install would import the change.
        copy = baseline.make_working_copy(os.environ)
        before = _measured(copy.translate(command), baseline.here, copy.environment(os.environ))
    after = _measured(command, Path.cwd(), os.environ)
    said = f"The measure went from {before:g} to {after:g}."
    if (after - before) * sign(plan) <= 0:
        raise UsageError(f"{said} That is no better.", "Revert the change, or improve it.")
    return said


def sign(plan: Plan) -> int:
    if (better := plan.settings.get("better", "lower").lower()) not in SIGNS:
        raise UsageError(f"the setting better cannot be {better!r}", "It is lower or higher.")
    return SIGNS[better]


def _measured(command: str, cwd: Path, env: Mapping[str, str]) -> float:
    last = shell(command, cwd, env).strip().rpartition("\n")[2]
    if len(numbers := _NUMBER.findall(last)) != 1:
        raise UsageError(f"the last line of `{command}` has to hold one number, and is {last!r}")
    return float(numbers[0])
