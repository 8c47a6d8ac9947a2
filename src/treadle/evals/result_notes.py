"""Turns how a proof or a run ended into the notes that its evaluation keeps."""

import shlex

from treadle.core.events import Event
from treadle.core.text import one_line
from treadle.evals import next_action as na
from treadle.evals import wording
from treadle.evals.next_action import Progress, Slot
from treadle.evals.plan import EvalPlan
from treadle.evals.proofs import TaskProof
from treadle.evals.results import (
    ACCEPTED,
    AFRESH,
    RUN,
    SKIPPED,
    STOPPED,
    AcceptedTask,
    EvalRun,
    SkippedTask,
)
from treadle.evals.task import EvalTask


def of_proof(progress: Progress, number: int, task: EvalTask, proof: TaskProof) -> list[Event]:
    if proof.outcome == "unfit":
        text = f"{task.id} is skipped: {proof.reason}"
        text += f". See: treadle show {shlex.quote(proof.session)}" * bool(proof.output)
        note = SKIPPED.about(str(number)).event(SkippedTask(task.id, proof.reason), text)
    else:
        title = one_line(task.prompt.strip().partition("\n")[0])
        accepted = AcceptedTask(task.id, title, proof.outcome == "proven")
        how = "is proven" if accepted.proven else f"is taken, though {proof.reason}"
        note = ACCEPTED.about(str(number)).event(accepted, f"{task.id} {how}: {title}")
    if progress.check_works:
        return [note]
    if proof.check_passed:
        return [na.CHECK_WORKS.event(True), note]
    so_far = progress.fruitless
    evidence = so_far.evidence or f"At {task.id}, {proof.reason}\n{proof.output}".rstrip()
    now = na.Fruitless(so_far.failed + 1, so_far.unstarted + proof.unstarted, evidence)
    return [na.FRUITLESS.event(now), note]


def of_run(
    plan: EvalPlan, progress: Progress, slot: Slot, run: EvalRun, *, halts: bool = False
) -> list[Event]:
    notes: list[Event] = [
        RUN.about(str(slot)).event(run, wording.run_result(plan, progress, slot, run))
    ]
    is_fault = run.outcome == "error" and run.reason != STOPPED and not run.reason.endswith(AFRESH)
    if halts:
        notes.append(na.HALTED.event(run.reason))
    elif is_fault and progress.errors[slot.variant] + 1 >= na.MAX_ERRORS:
        said = f"{na.MAX_ERRORS} runs of {run.variant} in a row met an error: {run.reason}"
        notes.append(na.HALTED.event(said))
    return notes


def fault_of(progress: Progress) -> str:
    """Says why an evaluation that has nothing more to do has not done its work, if it has not."""
    runs = list(progress.runs.values())
    if runs and not progress.halted and all(run.outcome == "error" for run in runs):
        return f"no run could be scored: {runs[0].reason}"
    return progress.halted
