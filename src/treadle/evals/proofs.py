"""Proves a task: its check must fail as the model will find it, and pass once it has its fix.

One sealed copy goes through what a run's would, with the fix in the place of the model's work. So
the fix meets the same protection, and whatever the first check left behind.
"""

import asyncio
import re
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from treadle.clones import on_fleet, owner_of
from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.keys import Note
from treadle.core.text import one_line
from treadle.evals.isolation.copies import TaskCopy
from treadle.evals.placements import in_clone
from treadle.evals.plan import task_of
from treadle.goals import checks, protected_files, protection
from treadle.goals.checks import Check
from treadle.goals.feature import run_until
from treadle.goals.preflight import trial_of
from treadle.goals.terms import Terms, terms_of
from treadle.runtime.feature import Feature
from treadle.store import log
from treadle.store.database import Tx
from treadle.tools.runner_output import totals_passes

SHOWN_LINES = 20
BEFORE, AFTER = "before.", "after."
# Unlike a missing script or module of the project's, which may be what the task is to write.
_LACKS_A_PROGRAM = re.compile(
    r"(?:^|: )[\w.+-]+: (?:command )?not found$|: No module named (?:pytest|tox|nox)$", re.MULTILINE
)


class TaskProof(Value, frozen=True):
    # A "plausible" task has no known fix, or no command to try it with.
    outcome: Literal["proven", "plausible", "unfit"]
    reason: str = ""
    # The end of what a failed check printed.
    output: str = ""
    # The check passed, with the fix or without, so it can work here.
    check_passed: bool = False
    # The copy could not be made, or the command was not found.
    unstarted: bool = False
    # Empty if there was no copy to try it in.
    session: str = ""
    # The commands that, with the fix, end in a test runner's total of passes.
    with_totals: tuple[str, ...] = ()


FIX_APPLIED = Note[bool]("eval_proof.fix_applied")
PROOF = Note[TaskProof]("eval_proof.outcome")
# The evaluation's record of `with_totals`, by the task's number.
WITH_TOTALS = Note[tuple[str, ...]]("eval.with_totals.{}")


class TaskProver(Feature):
    async def take_turn(self) -> bool:
        """Stops the run, since completing it would leave work to review."""
        proof = await self._prove(terms_of(self.session.state.settings))
        said = f"{proof.reason or 'the task is proven'}\n{proof.output}".rstrip()
        await self.session.commit(PROOF.event(proof, said), ev.Closing("stopped"))
        return True

    async def at_ending(self, status: ev.Ending) -> None:
        await checks.forget(self.session)
        await protection.discard_copies(self.session)

    async def _prove(self, terms: Terms) -> TaskProof:
        session = self.session
        if not terms.until:
            return TaskProof("plausible", "only a judge can check it")
        task = await session.runtime.db.read(task_of, session.row)
        if not FIX_APPLIED.get(session.state):
            failed, written = await self._check_unfixed(terms)
            if not failed:
                return TaskProof("unfit", "its check passes with no fix", check_passed=True)
            if not task.fix.strip():
                return _without_a_fix(failed, written)
            if on_fleet(session):
                task = await asyncio.to_thread(in_clone, task, owner_of(session))
            await asyncio.to_thread(TaskCopy(session.runtime.home, session.id).apply_fix, task)
            await session.commit(FIX_APPLIED.event(True, "applied the known fix"))
        if not checks.recorded(session, AFTER) and (
            found := await protection.current_changes(session)
        ):
            return TaskProof("unfit", f"it cannot pass with these protected: {_paths(found)}")
        results, written = await run_until(session, terms, AFTER)
        if failed := [each for each in results if not each.passed]:
            return _unfit("its check fails even with the fix", failed[0])
        if written:
            return TaskProof("unfit", _writes(written))
        with_totals = tuple(each.command for each in results if totals_passes(each.output))
        return TaskProof("proven", check_passed=True, with_totals=with_totals)

    async def _check_unfixed(
        self, terms: Terms
    ) -> tuple[list[Check], list[protected_files.Difference]]:
        """Tries the checks as a run's preflight does, but gives them all their time."""
        session = self.session
        before = await protection.baseline(session) if terms.protect else None
        results = [
            await checks.run_check(session, session.cwd, command, f"{BEFORE}{index}", terms.seconds)
            for index, command in enumerate(terms.until)
        ]
        written = await protection.excuse_generated(session, before) if before else []
        return [each for each in results if not each.passed], written


def _without_a_fix(
    failed: Sequence[Check], written: Sequence[protected_files.Difference]
) -> TaskProof:
    if written:
        return TaskProof("unfit", _writes(written))
    if unstarted := [each for each in failed if _LACKS_A_PROGRAM.search(each.output)]:
        return _unfit("its check cannot be run", unstarted[0])
    return TaskProof("plausible", "no fix is known that would show it can pass")


def _unfit(reason: str, check: Check) -> TaskProof:
    lines = [line for line in check.output.splitlines() if line.strip()][-SHOWN_LINES:]
    unstarted = trial_of(check, hurried=False).outcome == "cannot run"
    return TaskProof("unfit", reason, "\n".join([str(check), *lines]), unstarted=unstarted)


def _writes(written: Sequence[protected_files.Difference]) -> str:
    return f"its check changes protected files: {_paths(written)}"


def _paths(found: Sequence[protected_files.Difference]) -> str:
    return one_line(", ".join(each.path for each in found), 200)


def proof_of(tx: Tx, id: str) -> TaskProof:
    """Returns what a proof that has ended found."""
    state = log.load(tx, id)
    why = one_line(state.run.ended.text, 300) if state.run.ended else ""
    unfinished = f"its proof did not finish: {why or 'it was stopped'}"
    proof = PROOF.get(state) or TaskProof("unfit", unfinished, unstarted=bool(why))
    return replace(proof, session=id)
