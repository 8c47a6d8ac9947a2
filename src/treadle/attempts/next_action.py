"""What happens next among a run's attempts. It is a pure function of their note.

So a runner that takes over after a crash decides as the one that died would have.
"""

from collections.abc import Sequence

from treadle.attempts import Attempt, Attempts, ChosenBy
from treadle.core.content import Value

WITHOUT_ALTERED = "Those that changed what defines the checks do not count."
WITHOUT_CUTS = "Those that changed the tests or the checks come last."


class Choice(Value, frozen=True):
    """What the judge said. With no usable answer there is no number, and `why` says why not."""

    number: int | None
    why: str = ""


class Wait(Value, frozen=True):
    pass


class StopRest(Value, frozen=True):
    numbers: tuple[int, ...]


class Resume(Value, frozen=True):
    """Resume the attempts that were cut off."""

    numbers: tuple[int, ...]


class AskJudge(Value, frozen=True):
    candidates: tuple[int, ...]


class Choose(Value, frozen=True):
    number: int
    by: ChosenBy
    why: str = ""


class Adopt(Value, frozen=True):
    number: int


class Fail(Value, frozen=True):
    resumable: bool


Move = Wait | StopRest | Resume | AskJudge | Choose | Adopt | Fail


def next_action(results: Attempts, run: int, *, first_pass: bool, choice: Choice | None) -> Move:
    """Decides what the parent does next.

    `run` is the number of the parent's run, and `choice` the judge's, once it has ended.
    """
    running, passed = results.in_state("running"), results.in_state("passed")
    if results.winner is not None:
        return Adopt(results.winner)
    if running:
        has_winner = first_pass and not all(map(_is_doubtful, passed))
        return StopRest(_numbers(running)) if has_winner else Wait()
    if passed:
        return choose(passed, first_pass=first_pass, choice=choice)
    cut_off = [each for each in results.attempts if each.cut_off_in]
    if due := [each for each in cut_off if each.cut_off_in < run]:
        return Resume(_numbers(due))
    return Fail(resumable=bool(cut_off))


def choose(
    passed: Sequence[Attempt], *, first_pass: bool, choice: Choice | None
) -> Choose | AskJudge:
    """Chooses among those that passed. Only with no `choice` may it call for the judge."""
    why = ""
    # Checks that pass already are also passed by doing nothing.
    if any(each.altered for each in passed) and any(e.lines and not e.altered for e in passed):
        passed, why = [each for each in passed if not each.altered], WITHOUT_ALTERED
    if first_pass:
        first = min(passed, key=lambda each: (_is_doubtful(each), each.ended, each.number))
        is_later = any(each.ended < first.ended for each in passed)
        return Choose(first.number, "first", WITHOUT_CUTS if is_later else why)
    if len(passed) == 1:
        return Choose(passed[0].number, "only", why)
    distinct = candidates(passed)
    if len(distinct) == 1:
        return Choose(distinct[0].number, "same", why)
    if choice is None:
        return AskJudge(_numbers(distinct))
    if choice.number is not None and choice.number in _numbers(distinct):
        return Choose(choice.number, "judge", choice.why)
    smallest = min(distinct, key=lambda e: (not e.lines, _is_doubtful(e), e.lines, e.number))
    return Choose(smallest.number, "rule", choice.why)


def _is_doubtful(attempt: Attempt) -> bool:
    """Whether it may have passed by weakening the checks, which is both quick and small."""
    return bool(attempt.altered) or attempt.cuts_tests


def candidates(passed: Sequence[Attempt]) -> list[Attempt]:
    """Returns the first attempt with each tree. One whose tree is not known stands alone."""
    by_tree: dict[str | int, Attempt] = {}
    for each in passed:
        by_tree.setdefault(each.tree or each.number, each)
    return list(by_tree.values())


def _numbers(attempts: Sequence[Attempt]) -> tuple[int, ...]:
    return tuple(each.number for each in attempts)
