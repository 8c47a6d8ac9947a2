"""`--attempts`: several children try one task, and the one that is chosen becomes the work."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from treadle.core.content import Value
from treadle.core.grant import RunSettings
from treadle.core.keys import Note, Option, Survives
from treadle.core.state import State

AttemptState = Literal["running", "passed", "failed", "stopped"]
# "only" is the one that passed, and "first" the first to pass. With "same", all that passed left
# the same files. "rule" is the smallest change, where no judge has chosen.
ChosenBy = Literal["", "only", "first", "same", "judge", "rule", "user"]


class Attempt(Value, frozen=True):
    number: int
    # The child's id.
    session: str
    model: str
    state: AttemptState = "running"
    # How it failed, or why it was stopped.
    reason: str = ""
    # The tip of its branch once it had ended.
    commit: str = ""
    # The tree that passed, and the lines that it adds and removes.
    tree: str = ""
    lines: int = 0
    # When it ended.
    ended: float = 0.0
    # The number of the parent's run in which it was cut off through no fault of its own work, as
    # by its provider. If that run is resumed, it goes on.
    cut_off_in: int = 0
    # On a fleet, where no listing can ask git: its changed files, added lines and removed lines.
    size: tuple[int, int, int] | None = None
    # Of one that passed: the files that define the checks and that it has changed, and whether it
    # has taken lines out of a test.
    altered: tuple[str, ...] = ()
    cuts_tests: bool = False


class Attempts(Value, frozen=True):
    """The attempts of one run."""

    # The commit that all began from.
    base: str
    attempts: tuple[Attempt, ...]
    # The number of the one that is the session's work.
    winner: int | None = None
    chosen_by: ChosenBy = ""
    # The judge's reasons, or why no judge chose.
    why: str = ""
    # The run's budget names it: unlike its number, that outlasts a provider's failure.
    run: str = ""
    # The winner whose place the user gave to this one.
    displaced: int | None = None
    # Each has a workspace of its own on a fleet. Otherwise they have worktrees of the parent's.
    across_fleet: bool = False

    def numbered(self, number: int) -> Attempt:
        return self.attempts[number - 1]

    def in_state(self, state: AttemptState) -> list[Attempt]:
        return [each for each in self.attempts if each.state == state]

    def updated(self, *changed: Attempt) -> "Attempts":
        new = {each.number: each for each in changed}
        return replace(self, attempts=tuple(new.get(each.number, each) for each in self.attempts))


# An undo takes it back, together with the winner's files and conversation.
ATTEMPT_RESULTS = Note[Attempts]("attempts.results", Survives.NOTHING)
# The name of the step at which a session takes the winner's files.
ADOPTION = "adoption"

ATTEMPTS = Option[int]("attempts")
ATTEMPT_MODELS = Option[Sequence[str]]("attempt_models")
FIRST_PASS = Option[bool]("first_pass")
# Set for the judge: the numbers of the attempts among which it chooses.
CANDIDATES = Option[Sequence[int]]("attempts.candidates")
ATTEMPT_OPTIONS = (ATTEMPTS.name, ATTEMPT_MODELS.name, FIRST_PASS.name)


def results_of(state: State) -> Attempts | None:
    """Returns the attempts of the session's latest run, once they have begun."""
    results = ATTEMPT_RESULTS.get(state)
    return results if results and results.run == state.settings.budget else None


def asks_for_attempts(settings: RunSettings) -> bool:
    """Whether any of the options is set, even if only by the config."""
    return not settings.options.keys().isdisjoint(ATTEMPT_OPTIONS)


def runs_attempts(settings: RunSettings) -> bool:
    """Whether the run leaves its work to attempts. That ends once one of them is adopted."""
    return (ATTEMPTS.get(settings) or 0) > 1


def without_attempts(settings: RunSettings) -> RunSettings:
    options = {
        name: value for name, value in settings.options.items() if name not in ATTEMPT_OPTIONS
    }
    return replace(settings, options=options)
