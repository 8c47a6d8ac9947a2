"""Runs a run's checks once before its first request, so that trouble shows while the user is there.

The results only inform. A pass here verifies nothing, and a failure ends nothing.
"""

import re
from collections.abc import Sequence
from typing import Literal

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.history import shortened
from treadle.core.keys import Note
from treadle.core.text import one_line
from treadle.goals import checks, protection
from treadle.goals.checks import PREFLIGHT_CHECKS, Check
from treadle.goals.terms import PASSED, terms_of
from treadle.runtime.feature import Feature
from treadle.sandbox import confinement
from treadle.sandbox.allowed_hosts import TOKENS

# For all of the checks together. Each has its share of what the earlier ones left.
MAX_SECONDS = 60
MAX_TOLD_CHARS = 16_000
SHOWN_LINES = 5

# How shells, make, Python and package managers say that there was nothing to run.
_NOTHING_TO_RUN = re.compile(
    r"command not found|: not found$|\bError 12[67]$|^make.*No (?:rule to make target|targets)"
    r"|python[\d.]*: No module named|Missing script|Failed to spawn",
    re.MULTILINE,
)
# The last line of the output, where the sandbox has refused a write or hidden a path.
_REFUSAL = re.compile(
    r"\[(The sandbox (?:hides|keeps|refused a write|has a /tmp|reaches none).*)\]"
)
_INTRODUCTION = (
    "The checks were run once before you began. They run again when you end your turn, and only "
    "that counts: one that passes already does not show that the task is done."
)
_UNGUARDED = "the checks were not tried first: no sandbox keeps them from writing while you plan"

TrialOutcome = Literal["passed", "failed", "cut short", "cannot run"]


class TriedCommand(Value, frozen=True):
    command: str
    outcome: TrialOutcome


class PreflightReport(Value, frozen=True):
    # The run's budget names it: unlike its number, that outlasts a provider's failure.
    run: str
    checks: tuple[TriedCommand, ...]


PREFLIGHT_REPORT = Note[PreflightReport]("preflight")


class CheckTrial(Value, frozen=True):
    check: Check
    outcome: TrialOutcome

    @property
    def headline(self) -> str:
        command = f"`{one_line(self.check.command)}`"
        return {
            "passed": f"{command} passes already",
            "failed": f"{command} fails for now: {self.check.ending}",
            "cut short": f"{command} was cut short to save time, which is no failure",
            "cannot run": f"WARNING: {command} cannot run as things are: {self.check.ending}",
        }[self.outcome]

    def for_people(self) -> str:
        lines = [] if self.outcome in ("passed", "cut short") else _last_lines(self.check)
        shown = [one_line(line, 200) for line in lines]
        if lines and (refusal := _REFUSAL.fullmatch(lines[-1])):
            shown[-1] = f"WARNING: {one_line(refusal[1], len(refusal[1]))}"
        hosts = [each for each in self.check.refused if each != TOKENS]
        if hosts and not self.check.passed:
            warning = f"WARNING: the sandbox kept it from reaching {', '.join(hosts)}"
            shown.append(one_line(warning, 200))
        return "\n    ".join([self.headline, *shown])

    def for_the_model(self, chars: int) -> str:
        output = "" if self.check.passed else shortened(self.check.output, chars)
        return f"{self.headline}\n{output}".rstrip()


def trial_of(check: Check, *, hurried: bool) -> CheckTrial:
    """Classifies a result. A check is `hurried` if it had less time than a round would give it."""
    if check.passed:
        return CheckTrial(check, "passed")
    if hurried and check.ending.startswith("timed out"):
        return CheckTrial(check, "cut short")
    unstarted = check.ending.startswith(("exit status 126", "exit status 127", "never started"))
    missing = _NOTHING_TO_RUN.search("\n".join(_last_lines(check, 2 * SHOWN_LINES)))
    return CheckTrial(check, "cannot run" if unstarted or missing else "failed")


def tells_of_preflight(event: ev.Event) -> bool:
    return isinstance(event, ev.Message) and event.text.startswith(_INTRODUCTION)


def _last_lines(check: Check, count: int = SHOWN_LINES) -> list[str]:
    return [line for line in check.output.splitlines() if line.strip()][-count:]


class Preflight(Feature):
    async def take_turn(self) -> bool:
        """Tries the checks once a run.

        True sends the driver round again, so what was said meanwhile joins the first request.
        """
        session, settings = self.session, self.session.state.settings
        if (report := PREFLIGHT_REPORT.get(session.state)) and report.run == settings.budget:
            return False
        if self._has_just_passed():
            await session.commit(self._note([], ""))
            return True
        if settings.grant.after_plan and not await confinement.applies(session):
            await session.commit(self._note([], _UNGUARDED))
            return True
        trials, warnings = await self._try()
        await self.tidy()
        lines = [*(each.for_people() for each in trials), *warnings]
        chars = MAX_TOLD_CHARS // max(1, sum(not each.check.passed for each in trials))
        told = [_INTRODUCTION, *(each.for_the_model(chars) for each in trials), *warnings]
        await session.commit(
            self._note(trials, "\n  ".join(["the checks, before any work:", *lines])),
            ev.Message("\n\n".join(told), source="runtime"),
        )
        await checks.forget(session, PREFLIGHT_CHECKS)
        return True

    def _has_just_passed(self) -> bool:
        """Whether someone who waits for the reply has seen these checks pass in this session.

        With protected files a trial is still needed, to learn what the checks write.
        """
        session = self.session
        terms, proof = terms_of(session.state.settings), PASSED.get(session.state)
        is_known = proof is not None and proof.until == terms.until and not terms.protect
        return is_known and session.environment.attended

    async def tidy(self) -> None:
        """Clears away what the checks wrote, where that is no part of the run's work."""

    async def _try(self) -> tuple[list[CheckTrial], list[str]]:
        session, state = self.session, self.session.state
        terms, trials = terms_of(state.settings), []
        # It has to be of the files as the user left them, and not as the checks do.
        before = terms.protect and await protection.baseline(session)
        # The run's own clock stands still while a question waits.
        deadline = state.run.seconds + MAX_SECONDS
        for index, command in enumerate(terms.until):
            share = max(1, round((deadline - state.run.seconds) / (len(terms.until) - index)))
            name = f"{PREFLIGHT_CHECKS}{state.settings.budget}.{index}"
            seconds = min(share, terms.seconds)
            check = await checks.run_check(session, session.cwd, command, name, seconds)
            trials.append(trial_of(check, hurried=share < terms.seconds))
        written = await protection.excuse_generated(session, before) if before else []
        if not written:
            return trials, []
        names = one_line(", ".join(each.path for each in written), 300)
        warning = (
            f"WARNING: the checks changed protected files, and no pass counts while they do: "
            f"{names}. --protect '!GLOB' exempts what they are meant to write"
        )
        return trials, [warning]

    def _note(self, trials: Sequence[CheckTrial], text: str) -> ev.Noted:
        run = self.session.state.settings.budget
        tried = tuple(TriedCommand(each.check.command, each.outcome) for each in trials)
        return PREFLIGHT_REPORT.event(PreflightReport(run, tried), text)
