"""What a run's options ask it to prove."""

from collections.abc import Sequence
from pathlib import Path

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.core.grant import RunSettings
from treadle.core.keys import Note
from treadle.core.text import one_line
from treadle.goals import CHECK_TIMEOUT
from treadle.goals.scope import Scope
from treadle.settings.options import DEFAULT_CHECK_SECONDS, GOAL, PROTECT, UNTIL, seconds_in

# Every request carries the terms.
MAX_TERMS_CHARS = 30_000


class Terms(Value, frozen=True):
    until: tuple[str, ...]
    goal: str
    protect: tuple[str, ...]
    # For each check.
    seconds: float

    def conditions(self) -> str:
        """Returns the terms as the model reads them."""
        lines = [f"- This command succeeds: {command}" for command in self.until]
        if self.goal:
            lines.append(f"- A judge who examines the files finds that this is met: {self.goal}")
        if self.protect:
            lines.append(
                f"- No file matching {', '.join(self.protect)} is changed, added or removed, nor "
                "the test runner's settings for them (such as a conftest.py)."
            )
        if self.protect and self.until:
            lines.append(
                "- What defines those commands is unchanged: the Makefile, script or package "
                "scripts that they run."
            )
        return "\n".join(lines)


class Proof(Terms, frozen=True, omit_defaults=True):
    """The terms that a run has met. A team's task records its tree in its own events."""

    tree: str | None = None
    tree_before_checks: str | None = None
    # The files that define the checks, and that the run has changed.
    altered: tuple[str, ...] = ()


PASSED = Note[Proof]("goal.passed")


def but_altered(names: Sequence[str]) -> str:
    """Returns what follows any word of a pass, if the work changes what defines its checks."""
    listed = one_line(", ".join(names), 300)
    return f", but the work changes what defines the checks: {listed}" if names else ""


def terms_of(settings: RunSettings) -> Terms:
    timeout = CHECK_TIMEOUT.get(settings)
    seconds = seconds_in(DEFAULT_CHECK_SECONDS if timeout is None else timeout)
    until, protect = _listed(UNTIL.get(settings)), _listed(PROTECT.get(settings))
    return Terms(until, GOAL.get(settings) or "", protect, seconds)


def check_terms(settings: RunSettings) -> None:
    """Refuses what no run could meet, or would meet by doing nothing."""
    terms = terms_of(settings)
    given = {"until": terms.until, "goal": _listed(GOAL.get(settings)), "protect": terms.protect}
    for name, texts in given.items():
        if not all(text.strip() for text in texts):
            instead = " To have no check, give --no-until." if name == "until" else ""
            raise UsageError(f"--{name} is empty", f"Is a shell variable in it unset?{instead}")
        if any("\0" in text or text != text.encode(errors="replace").decode() for text in texts):
            raise UsageError(f"--{name} has a NUL, or is not UTF-8 text")
    if len(terms.conditions()) > MAX_TERMS_CHARS:
        raise UsageError(
            f"--until, --goal and --protect are over the limit of {MAX_TERMS_CHARS:,} characters",
            "Put the long part in a file, and name that.",
        )
    if terms.protect:
        Scope(Path(settings.cwd), terms.protect)


def _listed(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
